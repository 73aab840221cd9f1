"""Faults around FakeQuantize and dequantized weights. The rules for the first are the package `_int8`."""

from collections.abc import Iterator

from graphferry.graph import Node, Value, bounds
from graphferry_ir._int8.patterns import FROM_QUANTIZER, operands_of
from graphferry_ir._workarounds._neighbours import (
    LINEAR,
    REMOVABLE,
    coming_from,
    ir_ops,
    is_elementwise,
    is_weight,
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
joined_layers = Workaround(
    "small-int8-layers-joined",
    "Small linear layers in a row are compiled into one kernel, which is wrong in int8 or does not load.",
    devices=("CPU",),
    only_on="VNNI",
    needs="FakeQuantize",
)
thin_image = Workaround(
    "quantizer-overruns-thin-image",
    "A quantizer on its own overruns a dynamic image with one channel and one column.",
    devices=("CPU",),
    only_on="AVX-512",
)

_MAX_ROWS, _MAX_WIDTH = 8, 256  # Of the layers that the device joins.
_MOVES = REMOVABLE | ir_ops("Concat DepthToSpace Gather")  # The device takes a quantizer up through these.
_REDUCED = coming_from(ir_ops(" ".join(REDUCTIONS)), lambda node: node.op in _MOVES or is_elementwise(node))
_EARLIER_LAYER = coming_from(["ir.MatMul"], lambda node: node.op_type != "MatMul")
_WIDENED = coming_from(["ir.Convert"], LINEAR | REMOVABLE)


@fused_quantizer.separates("FakeQuantize")
def quantized_reduction(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    if _REDUCED.match(x):
        yield x


@thin_image.separates("FakeQuantize")
def single_channel(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    """The quantizer is then fused into the barrier."""
    shape = x.fact.shape or ()
    if len(shape) > 3 and x.fact.static_shape is None and all(bounds(shape[k])[0] <= 1 for k in (1, -1)):
        yield x


@pointwise_product.separates("Convolution")
def dequantized_kernel(y: Value, x: Value, w: Value) -> Iterator[Value]:
    """Where the input is quantized too, the int8 boundaries decide."""
    codes = (node.inputs[0] for node in sources(_WIDENED, w))
    is_dequantized = w.shape[2:][-2:] == (1, 1) and any(c and c.type.bits <= 8 for c in codes)
    if is_dequantized and not FROM_QUANTIZER.match(x):
        yield w


@joined_layers.separates("MatMul")
def layer_after_layer(y: Value, a: Value, b: Value) -> Iterator[Value]:
    if y.node and _is_small_layer(y.node):
        yield from (node.outputs[0] for node in sources(_EARLIER_LAYER, a) if _is_small_layer(node))


def _is_small_layer(product: Node) -> bool:
    """Free rows count as few, since a caller may fix them before compiling."""
    a, b = operands_of(product)
    rows, size = a.fact.shape, b.fact.static_shape
    if not rows or not size or max(len(rows), len(size)) > 2 or max(size) > _MAX_WIDTH:
        return False
    return (len(rows) == 1 or bounds(rows[0])[0] <= _MAX_ROWS) and is_weight(b)
