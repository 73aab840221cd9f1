"""Layers in the body of a Loop that work in the memory of their operand."""

from collections.abc import Iterator

from graphferry.graph import Graph, Value
from graphferry_ir._workarounds._neighbours import REMOVABLE, downstream, ir_ops
from graphferry_ir._workarounds._workaround import Workaround

spoiled_operand = Workaround(
    "loop-operand-overwritten",
    "A softmax, normalization or scatter in a `Loop` overwrites an operand that the next iteration reads.",
)

_IN_PLACE = ir_ops("GroupNormalization MVN ScatterElementsUpdate ScatterNDUpdate ScatterUpdate SoftMax")
_VIEWS = REMOVABLE | ir_ops("Concat Gather VariadicSplit")


@spoiled_operand.separates("Loop")
def operands_copied_once(y: Value, *operands: Value) -> Iterator[Value]:
    assert y.node is not None
    body: Graph = y.node.attributes["body"]
    for k, given in enumerate(body.inputs[1:], 1):
        if k > y.node.attributes["carried"] or given is body.outputs[k]:
            readers = downstream(given, lambda _, node: node.op in _VIEWS)
            yield from (x for x, node in readers if node.op in _IN_PLACE and x is node.inputs[0])
