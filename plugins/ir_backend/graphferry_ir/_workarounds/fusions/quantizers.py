"""Faults around FakeQuantize. The rules for the first are the package `_int8`."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._workarounds._neighbours import coming_from, ir_ops, is_elementwise
from graphferry_ir._workarounds._workaround import Workaround
from graphferry_ir._workarounds.fusions.reductions import REDUCTIONS

pushed_scales = Workaround(
    "int8-propagation",
    "The int8 rewriting pushes scales through layers where that is wrong, such as `Clip` and pools.",
)
fused_quantizer = Workaround(
    "quantizer-fused-into-reduction", "A quantizer that is fused into a reduction is wrong for some axes."
)

_REDUCED = coming_from(ir_ops(" ".join(REDUCTIONS)), is_elementwise)


@fused_quantizer.separates("FakeQuantize")
def quantized_reduction(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    if _REDUCED.match(x):
        yield x
