"""What the onnx package knows of a standard op that has no rule of its own.

These rules are wildcards, so they are asked last, and only then is onnx imported.
"""

from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import Array, Fact, Graph, Node, Value
from graphferry.opset import Builder, OpRules, standard_ops

rules = OpRules()

_DOMAINS = ("*", "ai.onnx.ml.*", "ai.onnx.preview.*", "ai.onnx.preview.training.*")


def _require_standard(node: Node) -> None:
    """Declines with no reason, as these rules have nothing to add to what the user is told."""
    if node.subgraphs or node.op not in standard_ops():
        raise Unsupported


@rules.decomposes(*_DOMAINS)
def function_body(op: Builder, *operands: Value | None, **_: Any) -> list[Value]:
    _require_standard(op.node)
    from graphferry_onnx._ops._definitions import body_of

    body = body_of(op.node)
    values = dict(zip(body.inputs, filter(None, operands), strict=True))
    for node in body:
        made: tuple[Value, ...]
        if node.op == "Constant":
            made = (op.constant(node.attributes["value"].numpy()),)
        else:
            inputs = [value and values[value] for value in node.inputs]
            attributes = {k: v.copy() if isinstance(v, Graph) else v for k, v in node.attributes.items()}
            made = op.many(node.op, len(node.outputs), *inputs, captures=node.captures, **attributes)
        values.update(zip(node.outputs, made, strict=True))
    return [values[value] for value in body.outputs]


@rules.facts(*_DOMAINS)
def shape_inference(*_: Value | None, node: Node) -> list[Fact]:
    _require_standard(node)
    from graphferry_onnx._ops._definitions import facts_of

    return facts_of(node)


@rules.evaluates(*_DOMAINS)
def reference(*arrays: Array | None, node: Node, **_: Any) -> list[Array]:
    """Folding never asks a wildcard, so this serves only nodes that are marked postponed."""
    _require_standard(node)
    from graphferry_onnx._ops._definitions import values_of

    return values_of(node, arrays)
