"""Faults around FakeQuantize and dequantized weights. The rules for the first are the package `_int8`."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._int8.patterns import FROM_QUANTIZER
from graphferry_ir._workarounds._neighbours import (
    LINEAR,
    REMOVABLE,
    coming_from,
    ir_ops,
    is_elementwise,
    sources,
)
from graphferry_ir._workarounds._workaround import Workaround
from graphferry_ir._workarounds.fusions.reductions import REDUCTIONS

pushed_scales = Workaround(
    "int8-propagation",
    "The int8 rewriting pushes scales through layers where that is wrong, such as `Clip` and pools.",
)
fused_quantizer = Workaround(
    "quantizer-fused-into-reduction", "A quantizer that is fused into a reduction is wrong for some axes."
)
pointwise_product = Workaround(
    "pointwise-convolution-made-product",
    "A 1x1 `Conv` of dequantized weights becomes a `MatMul`, without its strides or a `Transpose` beside it.",
)

_MOVES = REMOVABLE | ir_ops("DepthToSpace Gather")  # The device takes a quantizer up through these.
_REDUCED = coming_from(ir_ops(" ".join(REDUCTIONS)), lambda node: node.op in _MOVES or is_elementwise(node))
_WIDENED = coming_from(["ir.Convert"], LINEAR | REMOVABLE)


@fused_quantizer.separates("FakeQuantize")
def quantized_reduction(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    if _REDUCED.match(x):
        yield x


@pointwise_product.separates("Convolution")
def dequantized_kernel(y: Value, x: Value, w: Value) -> Iterator[Value]:
    """Where the input is quantized too, the int8 boundaries decide."""
    codes = (node.inputs[0] for node in sources(_WIDENED, w))
    is_dequantized = w.shape[2:][-2:] == (1, 1) and any(c and c.type.bits <= 8 for c in codes)
    if is_dequantized and not FROM_QUANTIZER.match(x):
        yield w
