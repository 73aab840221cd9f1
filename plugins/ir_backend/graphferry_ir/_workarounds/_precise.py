"""The pass that marks the layers which devices must not compute in float16."""

from graphferry.graph import ElementType, Model, Node
from graphferry.plugin import PassContext
from graphferry_ir._vocabulary import KEEP_FLOAT32
from graphferry_ir._workarounds._workaround import Marker, workarounds

_WIDE = (ElementType.FLOAT, ElementType.DOUBLE)


def mark_precise(model: Model, context: PassContext) -> bool:
    """Ask each work-around about each layer that reads or makes wide floats. The graph keeps its layers."""
    rules: dict[str, list[tuple[str, Marker]]] = {}
    for workaround in workarounds("precision").values():
        for op_type, rule in workaround.markers if workaround.is_on(context.options) else ():
            rules.setdefault(op_type, []).append((workaround.name, rule))
    for node in model.graph.walk():
        for name, rule in rules[node.op_type] if node.op_type in rules and _has_wide_floats(node) else ():
            if found := [layer for layer in rule(node.outputs[0], *node.inputs) if _has_wide_floats(layer)]:
                context.count(name)
            for layer in found:
                layer.rt_info[KEEP_FLOAT32] = True
    return False


def _has_wide_floats(node: Node) -> bool:
    first = node.inputs[0]
    return node.outputs[0].fact.type in _WIDE or (first is not None and first.fact.type in _WIDE)
