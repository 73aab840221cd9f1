"""Passes on the ops of the source's own domains that no plugin can decompose."""

from graphferry.graph import Model
from graphferry.opset import OpSet
from graphferry_onnx._write.origin import Origin


def keep_foreign_ops(model: Model, ops: OpSet) -> None:
    """Count them as lowered. The unknown ops of other formats stay, and are refused."""
    unknown = [
        node
        for node in model.graph.walk()
        if node.domain
        and not (node.is_constant or ops.find("lowering", node.op) or ops.find("decomposition", node.op))
    ]
    imported = Origin(model).opsets if unknown else {}
    for node in unknown:
        if node.domain in imported:
            node.op_type, node.domain = node.op, "onnx"
