"""Convolutions and matrix products of shapes that the CPU device gets wrong."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Node, Value, bounds
from graphferry.opset import Lowerings, Target
from graphferry.rewrite import Pattern
from graphferry_ir._lowerings._windows import padding_exceeds_window
from graphferry_ir._workarounds._neighbours import ir_ops, sources
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

wide_padding = Workaround("window-inside-padding", "Pads as wide as the kernel give wrong sizes or values.")
empty_product = Workaround(
    "empty-product-unwritten", "A product over an empty axis leaves its result unwritten."
)
free_weights = Workaround(
    "weights-of-free-shape", "A convolution whose weights have a free dim does not load."
)
stacked_weights = Workaround(
    "rows-not-broadcast", "Dynamic rows are not broadcast against a stack of weights in a `MatMul`."
)
moved_strides = Workaround(
    "strides-moved-to-split",
    "The strides of a 1x1 `Conv` are moved up to a `MatMul` or a `Split`, and the model does not load.",
)
single_channel = Workaround(
    "one-channel-to-one-column",
    "A `Conv` of one channel that is strided along the width alone is wrong if it makes a single column.",
    devices=("CPU",),
    only_on="AVX-512",
)

_STOPS_STRIDES = ir_ops("If Loop MatMul TopK VariadicSplit")


def _keeps_image_size(node: Node) -> bool:
    size = (node.outputs[0].fact.shape or ())[2:]
    return any(x and x.fact.shape and x.shape[2:] == size for x in node.inputs)


_SAME_SIZE = Pattern(lambda p, source: p.through(_keeps_image_size, source))


@lowers("Conv")
@moved_strides.lowering
def slice_first(ir: Target, x: Value, w: Value, b: Value | None = None, **attributes: Any) -> Value | None:
    strides, count = attributes.get("strides") or (), w.rank - 2
    if max(strides, default=1) == 1 or any(attributes.get("pads") or ()) or w.shape[2:] != (1,) * count:
        return None
    if not any(node.op in _STOPS_STRIDES for node in sources(_SAME_SIZE, x)):
        return None
    sampled = ir.op.Slice(x, [0] * count, [2**31 - 1] * count, range(2, 2 + count), strides)
    return ir.op.Conv(sampled, w, b, **attributes | {"strides": None})


@lowers("Conv")
@wide_padding.lowering
def pad_apart(ir: Target, x: Value, w: Value, b: Value | None = None, **attributes: Any) -> Value | None:
    """Pad first. The work-around for merged pads then keeps the two layers apart."""
    pads, count = attributes.get("pads") or (), w.rank - 2
    dilations = attributes.get("dilations") or (1,) * count
    if attributes["auto_pad"] != "NOTSET" or len(pads) != 2 * count or len(dilations) != count:
        return None
    if not padding_exceeds_window(pads, w.shape[2:], dilations):
        return None
    padded = ir.op.Pad(x, [0, 0, *pads[:count], 0, 0, *pads[count:]])
    return ir.op.Conv(padded, w, b, **attributes | {"pads": None})


@lowers("Conv")
@single_channel.lowering
def add_channel(ir: Target, x: Value, w: Value, b: Value | None = None, **attributes: Any) -> Value | None:
    strides, made = list(attributes.get("strides") or ()), ir.node.outputs[0].fact.shape
    if len(strides) < 2 or strides[-2] > 1 or strides[-1] == 1 or attributes["group"] > 1:
        return None
    if w.shape[1] != 1 or w.shape[-1] == 1 or (made and (made[-2] == 1 or bounds(made[-1])[0] > 1)):
        return None
    return ir.op.Conv(*(ir.op.Pad(v, [0, 1], None, [1]) for v in (x, w)), b, **attributes)


@lowers("Conv", "ConvTranspose")
@free_weights.lowering
def multiply_windows(
    ir: Target, x: Value, w: Value, b: Value | None = None, **attributes: Any
) -> Sequence[Value | None] | None:
    return ir.decomposed() if w.fact.static_shape is None else None


@lowers("Gemm", "MatMul")
@empty_product.lowering
def multiply_nothing(
    ir: Target, a: Value, *others: Value | None, **attributes: Any
) -> Sequence[Value | None] | None:
    summed = (a.fact.shape or ())[-1 if ir.node.op == "MatMul" else 0 :]
    return ir.decomposed() if 0 in summed else None


@lowers("MatMul")
@stacked_weights.lowering
def expand_rows(ir: Target, a: Value, b: Value) -> Value | None:
    rows, stack = a.fact.shape, b.fact.static_shape
    if not rows or not stack or len(stack) != 3 or len(rows) not in (2, 3) or a.fact.static_shape:
        return None
    if stack[0] < 2 or rows[:-2] == stack[:1] or rows[-1] == 0:
        return None
    return ir.MatMul(ir.op.Expand(a, [stack[0], 1, 1]), b, transpose_a=False, transpose_b=False)
