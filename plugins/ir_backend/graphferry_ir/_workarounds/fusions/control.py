"""Layers in the body of a Loop that work in the memory of their operand."""

from collections.abc import Iterator

from graphferry.graph import Graph, Node, Value
from graphferry_ir._workarounds._neighbours import (
    CONVOLUTIONS,
    REMOVABLE,
    coming_from,
    downstream,
    ir_ops,
    is_elementwise,
)
from graphferry_ir._workarounds._workaround import Workaround

spoiled_operand = Workaround(
    "loop-operand-overwritten",
    "A softmax, normalization, scatter or fused sum overwrites a tensor that a `Loop` reads again.",
)

_IN_PLACE = ir_ops("GroupNormalization MVN ScatterElementsUpdate ScatterNDUpdate ScatterUpdate SoftMax")
_FUSED_INTO_THOSE = ir_ops("Exp ReduceMax ReduceMean")  # How they begin when they are spelt out.
_CONVOLVED = coming_from(CONVOLUTIONS, is_elementwise)
_VIEWS = REMOVABLE | ir_ops("Concat Gather VariadicSplit")


@spoiled_operand.separates("Loop")
def operands_copied_once(y: Value, *operands: Value) -> Iterator[Value]:
    assert y.node is not None
    body: Graph = y.node.attributes["body"]
    for k, given in enumerate(body.inputs[1:], 1):
        if k > y.node.attributes["carried"] or given is body.outputs[k]:
            readers = downstream(given, lambda _, node: node.op in _VIEWS)
            yield from (x for x, node in readers if _overwrites(node, x))


def _overwrites(node: Node, x: Value) -> bool:
    if node.op == "ir.Add":  # A convolution is summed straight into the other term.
        return any(other and other is not x and _CONVOLVED.match(other) for other in node.inputs)
    return x is node.inputs[0] and (node.op in _IN_PLACE or node.op in _FUSED_INTO_THOSE)
