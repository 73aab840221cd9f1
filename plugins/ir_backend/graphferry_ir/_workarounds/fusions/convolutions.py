"""Wrong fusions around convolutions and pools."""

import math
import operator
from collections.abc import Iterator

from graphferry.graph import Value
from graphferry.rewrite import Pattern
from graphferry_ir._lowerings._windows import padding_exceeds_window
from graphferry_ir._workarounds._neighbours import (
    CONVOLUTIONS,
    FACTORS,
    FROM_CONVOLUTION,
    LINEAR,
    REMOVABLE,
    coming_from,
    ir_ops,
    is_weight,
    sources,
)
from graphferry_ir._workarounds._workaround import Workaround

padded_input = Workaround(
    "pad-merged-into-convolution",
    "A `Pad` before a `Conv` is merged into it, and is lost beside automatic pads or exceeds the window.",
)
padded_strides = Workaround(
    "pad-merged-into-transposed-convolution",
    "A `Pad` before a strided `ConvTranspose` is merged as if the stride were 1.",
)
spatial_factor = Workaround(
    "factor-folded-into-kernel",
    "A factor that varies in space is folded into a kernel of its size, pads or not.",
)
pool_order = Workaround(
    "activation-moved-before-maxpool", "`Conv`, `MaxPool`, `Gelu` runs as `Conv`, `Gelu`, `MaxPool`."
)
batch_sum = Workaround(
    "broadcast-sum-fused-into-convolution",
    "Adding one image to the `Conv` of a dynamic batch, or one dynamic channel, gives an empty result.",
)

_ZERO_PADDED = Pattern(lambda p, x, before, after: p.ir.Pad(x, before, after, ..., pad_mode="constant"))
_SCALED = coming_from(FACTORS, FACTORS | REMOVABLE)
_ACTIVATIONS = ir_ops("Abs Clamp Elu FakeQuantize Gelu HSwish Mish PReLU ReLU Sigmoid Swish Tanh")
_FUSED_INTO_CONVOLUTION = coming_from(CONVOLUTIONS, LINEAR | _ACTIVATIONS)
_STAYS_BEHIND_POOL = frozenset("AvgPool Convolution FakeQuantize GroupConvolution ReLU".split())


def _zeros_around(x: Value) -> tuple[int, ...] | None:
    """The spatial amounts, before and then after, of a Pad that made a value."""
    match = _ZERO_PADDED.match(x)
    before, after = (match and match.bindings[side].ints() for side in ("before", "after"))
    return before[2:] + after[2:] if before and after else None


@padded_input.separates("Convolution", "GroupConvolution")
def merged_padding(y: Value, x: Value, w: Value) -> Iterator[Value]:
    if y.node and (zeros := _zeros_around(x)):
        window = y.node.attributes
        merged = tuple(map(operator.add, window["pads_begin"] + window["pads_end"], zeros))
        kernel = w.shape[-len(window["strides"]) :]
        if window["auto_pad"].startswith("same") or padding_exceeds_window(
            merged, kernel, window["dilations"]
        ):
            yield x


@padded_strides.separates("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def merged_strided_padding(y: Value, x: Value, w: Value) -> Iterator[Value]:
    if y.node and _zeros_around(x) and max(y.node.attributes["strides"]) > 1:
        yield x


@spatial_factor.separates("Convolution", "GroupConvolution")
def scaled_like_kernel(y: Value, x: Value, w: Value) -> Iterator[Value]:
    assert y.node is not None
    kernel = w.shape[-len(y.node.attributes["strides"]) :]
    for factor in (operand for node in sources(_SCALED, x) for operand in node.inputs if operand):
        window = (factor.fact.static_shape or ())[-len(kernel) :]
        fits = all(a in (1, b) for a, b in zip(window[::-1], kernel[::-1], strict=False))
        if math.prod(window) > 1 and fits and is_weight(factor):
            yield x
            return


@pool_order.separates("MaxPool")
def pooled_convolution(y: Value, x: Value) -> Iterator[Value]:
    if any(user.op_type not in _STAYS_BEHIND_POOL for user in y.consumers) and FROM_CONVOLUTION.match(x):
        yield y


@batch_sum.separates("Add", "Subtract")
def broadcast_sum(y: Value, *terms: Value) -> Iterator[Value]:
    if len(y.fact.shape or ()) > 2 and any(_may_spread(x, y) and not is_weight(x) for x in terms):
        yield from filter(_FUSED_INTO_CONVOLUTION.match, terms)


def _may_spread(x: Value, y: Value) -> bool:
    """Whether a term may be broadcast along a dynamic batch, or from a dynamic number of channels."""
    if not x.fact.shape:
        return False
    if x.rank == y.rank and isinstance(y.shape[1], int) and not isinstance(x.shape[1], int):
        return True
    return not isinstance(y.shape[0], int) and (x.rank < y.rank or x.shape[0] == 1)
