"""Quantizers as FakeQuantize, from which the runtime makes int8 kernels. Any other form is decomposed."""

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Node, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._int8.rounding import INTEGER_PRODUCTS, rounds_freely
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._workarounds._neighbours import coming_from, ir_ops, is_weight, sources

lowers = Lowerings()

_FLOAT = ElementType.FLOAT
_LOWEST = {ElementType.UINT8: 0, ElementType.INT8: -128}
_LEVELS = 256
_STEPS = 1e-30, 1e30  # Between these, the limits and the reciprocal are normal numbers.
_RECURRENT = frozenset({"GRU", "LSTM", "RNN"})
_WHOLE = ir_ops("Clamp Convolution GroupConvolution MatMul")
_MOVED = coming_from(
    ["ir.FakeQuantize"],
    ir_ops(
        """Concat Convert DepthToSpace Gather Interpolate MaxPool Pad Reshape Slice SpaceToDepth Squeeze
        Transpose Unsqueeze VariadicSplit"""
    ),
)


@lowers("QuantizeLinear")
def quantize(
    ir: Target, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int, output_dtype: int
) -> Value:
    """Weights are not for it: the decomposition folds, and they are stored at 8 bits."""
    type = ir.node.outputs[0].type
    if not rounds_freely(ir.node) or not x.type.is_float or is_weight(x):
        raise Unsupported
    real = _real_range(type, scale, zero_point)
    if any(node.op in INTEGER_PRODUCTS for node in ir.node.outputs[0].consumers):
        raise Unsupported  # These compute in floats, so the int8 rewriting would have nothing to gain.
    op, is_given, x = ir.op, x.node is None, ir.op.cast(x, _FLOAT)
    if is_given:  # It may well lie on a tie, which FakeQuantize rounds after adding the zero point.
        step = number_in(scale)
        x = op.Mul(op.Round(op.Div(x, step)), step)
    return ir.Convert(_fake_quantize(ir, x, real, _range(type)), destination_type=type)


@lowers("DequantizeLinear")
def dequantize(
    ir: Target, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int, output_dtype: int
) -> Value:
    """One FakeQuantize stands for a quantizer and its dequantizer. Codes that were moved get their own."""
    real = _real_range(x.type, scale, zero_point)
    if (quantizer := next(sources(_MOVED, x), None)) is None:
        raise Unsupported
    source, (low, high, *made) = quantizer.inputs[0], (number_in(v) or 0 for v in quantizer.inputs[1:])
    if source and x.node and x.node.inputs == quantizer.outputs and tuple(made) == _range(x.type):
        y = _fake_quantize(ir, source, (low, high), real)
    else:
        y = _fake_quantize(ir, ir.op.cast(x, _FLOAT), _range(x.type), real)
    return ir.op.cast(y, ir.node.outputs[0].type)


@lowers("DequantizeLinear")
def dequantize_recurrent_weights(
    ir: Target, x: Value, scale: Value, zero_point: Value | None = None, **attributes: int
) -> Value:
    """A recurrent layer needs plain weights. By way of int32 the runtime expands them as it loads them."""
    users = ir.node.outputs[0].consumers
    if not x.fact.value or x.type not in _LOWEST or not any(user.op in _RECURRENT for user in users):
        raise Unsupported
    codes, zeros = (v and ir.op.decompress(v, ElementType.INT32) for v in (x, zero_point))
    return ir.op.DequantizeLinear(codes, scale, zeros, **attributes)


@lowers("DequantizeLinear")
def dequantize_number(
    ir: Target, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int
) -> Value:
    """One number is no weight to keep compressed, and as a plain factor it can join a quantizer."""
    code, step, zero = number_in(x), number_in(scale), number_in(zero_point) if zero_point else 0
    if x.fact.shape not in ((), (1,)) or code is None or step is None or zero is None:
        raise Unsupported
    return ir.op.constant(np.full(x.fact.shape, (code - zero) * step), scale.type)


@lowers("Cast")
def skip_integers(ir: Target, x: Value, *, to: int, saturate: int, round_mode: str) -> Value:
    """A quantizer's codes and an integer product's sums are whole floats before they are made integers."""
    if to != _FLOAT or not x.type.is_integer or not x.node or not rounds_freely(x.node):
        raise Unsupported
    whole = x.node.inputs[0] if x.node.op == "ir.Convert" else None
    if not whole or not whole.node or whole.node.op not in _WHOLE or whole.type is not _FLOAT:
        raise Unsupported
    return whole


def _range(type: ElementType) -> tuple[float, float]:
    return _LOWEST[type], _LOWEST[type] + _LEVELS - 1


def _real_range(type: ElementType, scale: Value, zero_point: Value | None) -> tuple[float, float]:
    """What the least and the greatest 8-bit code stand for, if the whole tensor has one constant scale."""
    step, zero = number_in(scale), number_in(zero_point) if zero_point else 0
    if type not in _LOWEST or step is None or zero is None or not _STEPS[0] < step < _STEPS[1]:
        raise Unsupported
    low, high = _range(type)
    return (low - zero) * step, (high - zero) * step


def _fake_quantize(ir: Target, x: Value, given: tuple[float, float], made: tuple[float, float]) -> Value:
    """Readers of the same codes share one layer."""
    limits = np.array([*given, *made], np.float32).tolist()

    def is_same(node: Node) -> bool:
        return node.op == "ir.FakeQuantize" and list(map(number_in, node.inputs[1:])) == limits

    if earlier := next(filter(is_same, x.consumers), None):
        return earlier.outputs[0]
    return ir.FakeQuantize(x, *limits, levels=_LEVELS, auto_broadcast="numpy", out=Fact(_FLOAT, x.fact.shape))
