"""Where the rewriting for int8 kernels would go wrong by computing on 8-bit codes."""

import math
from collections.abc import Iterator

from graphferry.graph import ElementType, Node, Value
from graphferry_ir._workarounds._neighbours import LINEAR, REMOVABLE, coming_from, ir_ops, is_weight, sources
from graphferry_ir._workarounds._workaround import Workaround
from graphferry_ir._workarounds.fusions.reductions import REDUCTIONS

int8_propagation = Workaround(
    "int8-propagation",
    "Reductions, broadcast sums, scalar gathers and some products of 8-bit codes get wrong scales or shapes.",
)
moved_quantizer = Workaround(
    "fake-quantize-moved", "A quantizer is moved into a reduction, a `Concat` or a negative factor."
)

_CODES = (ElementType.INT8, ElementType.UINT8)
_KEEPING_CODES = LINEAR | REMOVABLE | ir_ops("Concat Gather Interpolate MaxPool ReLU VariadicSplit")
_CONVERTED = coming_from(["ir.Convert"], _KEEPING_CODES)
_JOINED_OR_REDUCED = coming_from(ir_ops(" ".join(["Concat", *REDUCTIONS])), _KEEPING_CODES)
_SCALED = coming_from(ir_ops("BatchNormInference Divide Multiply"), _KEEPING_CODES)


def _codes_of(x: Value) -> list[Value]:
    """The 8-bit integers that a value was just made from."""
    return [v for node in sources(_CONVERTED, x) for v in node.inputs if v and v.fact.type in _CODES]


def _is_dequantized(x: Value) -> bool:
    """Whether a value was just made from quantized activations."""
    return x.type.is_float and not all(map(is_weight, _codes_of(x)))


@int8_propagation.separates(*REDUCTIONS)
def reduced_codes(y: Value, x: Value, axes: Value) -> Iterator[Value]:
    return filter(_is_dequantized, [x])


@int8_propagation.separates("Gather")
def scalar_gather(y: Value, x: Value, indices: Value, axis: Value) -> Iterator[Value]:
    return filter(_is_dequantized, [x] if indices.fact.shape == () else [])


@int8_propagation.separates("Add", "Subtract")
def broadcast_sum(y: Value, *terms: Value) -> Iterator[Value]:
    if y.fact.shape and any(x.fact.shape and x.shape != y.shape and not is_weight(x) for x in terms):
        yield from filter(_is_dequantized, terms)


@int8_propagation.separates("MatMul")
def product(y: Value, a: Value, b: Value) -> Iterator[Value]:
    if _is_dequantized(b):  # Without VNNI, the kernel overflows on two activations.
        yield from dict.fromkeys((a, b))
    elif len(a.fact.shape or ()) == 1 and _is_dequantized(a):
        yield a


@int8_propagation.separates("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def unsigned_weights(y: Value, x: Value, w: Value) -> Iterator[Value]:
    if any(codes.type is ElementType.UINT8 for codes in _codes_of(w)) and _is_dequantized(x):
        yield x


@moved_quantizer.separates("FakeQuantize")
def fake_quantize_would_move(y: Value, x: Value, *limits: Value) -> Iterator[Value]:
    if _JOINED_OR_REDUCED.match(x) or any(map(_scales_channels, sources(_SCALED, x))):
        yield x


def _scales_channels(node: Node) -> bool:
    factors = (x for x in node.inputs if x and math.prod(x.fact.static_shape or ()) > 1)
    return not is_weight(node.outputs[0]) and any(map(is_weight, factors))
