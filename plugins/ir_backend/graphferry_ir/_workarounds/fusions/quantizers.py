"""Faults around FakeQuantize. The package `_int8` avoids the first."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._workarounds._neighbours import REMOVABLE, coming_from, ir_ops
from graphferry_ir._workarounds._workaround import Workaround
from graphferry_ir._workarounds.fusions.reductions import REDUCTIONS

pushed_scales = Workaround(
    "int8-propagation",
    "The int8 rewriting pushes scales through layers where that is wrong, such as `Clip` and pools.",
)
moved_quantizer = Workaround("fake-quantize-moved", "A quantizer that is fused into a reduction is wrong.")

_REDUCED = coming_from(ir_ops(" ".join(REDUCTIONS)), REMOVABLE)


@moved_quantizer.separates("FakeQuantize")
def quantized_reduction(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    if _REDUCED.match(x):
        yield x
