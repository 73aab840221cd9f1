"""Faults around FakeQuantize. The rules for the first are the package `_int8`."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._workarounds._neighbours import REMOVABLE, coming_from, ir_ops, is_elementwise
from graphferry_ir._workarounds._workaround import Workaround
from graphferry_ir._workarounds.fusions.reductions import REDUCTIONS

pushed_scales = Workaround(
    "int8-propagation",
    "The int8 rewriting pushes scales through layers where that is wrong, such as `Clip` and pools.",
)
fused_quantizer = Workaround(
    "quantizer-fused-into-reduction", "A quantizer that is fused into a reduction is wrong for some axes."
)

_MOVES = REMOVABLE | ir_ops("DepthToSpace Gather")  # The device takes a quantizer up through these.
_REDUCED = coming_from(ir_ops(" ".join(REDUCTIONS)), lambda node: node.op in _MOVES or is_elementwise(node))


@fused_quantizer.separates("FakeQuantize")
def quantized_reduction(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    if _REDUCED.match(x):
        yield x
