"""onnxruntime's ops on 8-bit integers. Each dequantizes, does the standard op, and may quantize again."""

from typing import Any

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, known_dim
from graphferry_onnx._ops._integers import matmul_to_float
from graphferry_onnx._read.lifting import LEGACY

rules = OpRules()

_MS = "com.microsoft."


def _qlinear(names: str) -> list[str]:
    return [f"{_MS}QLinear{name}" for name in names.split()]


def _float_op(op: Builder) -> str:
    return op.node.op_type.removeprefix("QLinear")


def _requantized(op: Builder, y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    return op.QuantizeLinear(y, scale, zero_point or op.constant(0, like.type))


def _channels_first(op: Builder, x: Value) -> Value:
    return op.Transpose(x, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


def _channels_last(op: Builder, x: Value) -> Value:
    return op.Transpose(x, perm=(0, *range(2, x.rank), 1))


@rules.decomposes(_MS + "QuantizeLinear", _MS + "DequantizeLinear")
def linear(op: Builder, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1) -> Value:
    return op.call(op.node.op_type, x, scale, zero_point, axis=axis)


@rules.decomposes(*_qlinear("AveragePool GlobalAveragePool LeakyRelu Sigmoid"))
def unary(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Value:
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        raise Unsupported("with ceil_mode and count_include_pad, onnxruntime's result is not AveragePool's")
    y = op.DequantizeLinear(x, x_scale, x_zero)
    y = op.call(_float_op(op), _channels_first(op, y) if channels_last else y, **attributes)
    return _requantized(op, _channels_last(op, y) if channels_last else y, y_scale, y_zero, x)


@rules.decomposes(*_qlinear("ReduceMean"))
def reduce_mean(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    axes: tuple[int, ...],
    keepdims: int,
) -> Value:
    mean = op.ReduceMean(op.DequantizeLinear(x, x_scale, x_zero), axes, keepdims=keepdims)
    return _requantized(op, mean, y_scale, y_zero, x)


@rules.decomposes(*_qlinear("Softmax"))
def softmax(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    kind = "Softmax" if opset >= 13 else f"{LEGACY}.Softmax"
    return op.QuantizeLinear(
        op.call(kind, op.DequantizeLinear(x, x_scale, x_zero), axis=axis), y_scale, y_zero
    )


@rules.decomposes(*_qlinear("Add Mul"))
def binary(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    operands = op.DequantizeLinear(a, a_scale, a_zero), op.DequantizeLinear(b, b_scale, b_zero)
    return _requantized(op, op.call(_float_op(op), *operands), y_scale, y_zero, a)


def _dequantized_triples(op: Builder, operands: tuple[Value, ...]) -> list[Value]:
    if not operands or len(operands) % 3:
        raise InvalidModelError("each operand must come with a scale and a zero point")
    return [op.DequantizeLinear(*operands[k : k + 3]) for k in range(0, len(operands), 3)]


@rules.decomposes(*_qlinear("Concat"))
def concat(op: Builder, y_scale: Value, y_zero: Value, *operands: Value, axis: int) -> Value:
    return op.QuantizeLinear(op.Concat(*_dequantized_triples(op, operands), axis=axis), y_scale, y_zero)


@rules.decomposes(*_qlinear("Where"))
def where(op: Builder, condition: Value, *operands: Value) -> Value:
    return op.QuantizeLinear(op.Where(condition, *_dequantized_triples(op, operands[:-2])), *operands[-2:])


@rules.decomposes(*_qlinear("Conv"))
def conv(op: Builder, x: Value, *others: Value | None, channels_last: int = 0, **window: Any) -> Value:
    y = op.QLinearConv(_channels_first(op, x) if channels_last else x, *others, **window)
    return _channels_last(op, y) if channels_last else y


@rules.decomposes(_MS + "QGemm")
def gemm(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    left = op.DequantizeLinear(a, a_scale, a_zero)
    right = op.DequantizeLinear(b, b_scale, b_zero, axis=0 if transB else 1)
    c = c and op.Mul(op.cast(c, ElementType.FLOAT), op.Mul(op.Mul(a_scale, b_scale), alpha))
    y = op.Gemm(left, right, c, alpha=alpha, transA=transA, transB=transB)
    return _requantized(op, y, y_scale, y_zero, a) if y_scale else y


rules.decomposes(_MS + "MatMulIntegerToFloat")(matmul_to_float)


@rules.decomposes(_MS + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    op: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = op.many("DynamicQuantizeLinear", 3, a)
    return matmul_to_float(op, codes, b, scale, b_scale, zero_point, b_zero, bias)


@rules.decomposes(_MS + "QEmbedLayerNormalization")
def embed_layer_normalization(
    op: Builder, tokens: Value, segments: Value | None, *others: Value | None, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    """Five tables, then the mask, then the tables' scales, then their zero points."""
    if len(others) != 16:
        raise InvalidModelError("each table must have a scale and a zero point")
    tables = [
        codes and op.DequantizeLinear(codes, scale, zero_point)
        for codes, scale, zero_point in zip(others[:5], others[6:11], others[11:], strict=True)
    ]
    return op.many(_MS + "EmbedLayerNormalization", 2, tokens, segments, *tables, others[5], epsilon=epsilon)


@rules.decomposes(_MS + "DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    op: Builder, x: Value, w: Value, r: Value, *others: Value | None, **attributes: Any
) -> tuple[Value, ...]:
    """Only the weights are quantized here. onnxruntime also rounds the input and each state to 8 bits."""
    if len(others) != 9:
        raise Unsupported("it needs a scale and a zero point for both of its weights")

    def weights(codes: Value, scale: Value | None, zero_point: Value | None) -> Value:
        per_row = [op.Reshape(parameter, [op.dim(codes, 0), -1, 1]) for parameter in (scale, zero_point)]
        by_gate = op.Transpose(codes, perm=(0, 2, 1))
        return op.DequantizeLinear(by_gate, *per_row, axis=2, block_size=known_dim(codes, 1))

    op.warn("its activations are not quantized, so results differ from onnxruntime's by that rounding")
    operands = [x, weights(w, *others[5:7]), weights(r, *others[7:9]), *others[:5]]
    return op.many("LSTM", len(op.node.outputs), *operands, **attributes)
