"""Linear quantization, and the products that work on its integers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Dim, ElementType, Fact, Node, Value
from graphferry.opset import Builder, OpRules, known_dim, normal_axis, size_of
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard.matmul import matmul_cost, matmul_facts

rules = OpRules()

_FLOAT = ElementType.FLOAT
_WHOLE = 2**24  # float32 holds every integer up to this.
_SPAN = 256  # An 8-bit integer less its zero point is smaller than this.
_READABLE = 1 << 16  # The most elements of a zero point that are read to see whether it is needed.


def _quantized_type(zero_point: Value | None, output_dtype: int) -> ElementType:
    if zero_point is None:
        return ElementType(output_dtype or ElementType.UINT8)
    if output_dtype not in (0, zero_point.type):
        raise InvalidModelError(f"output_dtype is {ElementType(output_dtype)}, unlike the zero point")
    return zero_point.type


def _is_single(parameter: Value) -> bool:
    return size_of(parameter.shape) == 1


def _unless_zero(zero_point: Value | None) -> Value | None:
    tensor = zero_point and zero_point.fact.value
    is_readable = tensor and tensor.size <= _READABLE and not tensor.is_costly
    return None if tensor and is_readable and not tensor.numpy().any() else zero_point


def _widen(op: Builder, x: Value, type: ElementType) -> Value:
    """A cast that leaves stored weights as narrow as they are."""
    return op.decompress(x, type) if x.fact.value else op.cast(x, type)


def _spread(op: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, in a shape that broadcasts over `x`."""
    if _is_single(parameter):
        return op.Reshape(parameter, []) if parameter.rank else parameter
    axis = normal_axis(axis, x.rank)
    if block_size:
        return op.Gather(parameter, op.Div(op.Range(0, op.dim(x, axis), 1), block_size), axis=axis)
    if parameter.rank != 1:
        raise InvalidModelError(f"{parameter.name!r} must be a scalar or a vector unless block_size is set")
    return op.Reshape(parameter, [-1 if k == axis else 1 for k in range(x.rank)])


def _check_blocks(x: Value, scale: Value, axis: int, block_size: int) -> None:
    if block_size < 0:
        raise InvalidModelError(f"block_size is {block_size}")
    if block_size and not _is_single(scale):
        same_dim(x.rank, scale.rank, "the ranks of the data and of its blocks' scales")
        if isinstance(length := x.shape[normal_axis(axis, x.rank)], int):
            same_dim(-(-length // block_size), scale.shape[axis], "the numbers of blocks and of scales")


@rules.facts("QuantizeLinear")
def quantize_facts(x: Value, scale: Value, zero_point: Value | None = None, *, output_dtype: int) -> Fact:
    return Fact(_quantized_type(zero_point, output_dtype), x.fact.shape)


@rules.decomposes("QuantizeLinear")
def quantize(
    op: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Value:
    _check_blocks(x, scale, axis, block_size)
    target = _quantized_type(zero_point, output_dtype)
    if scale.fact.uniform == math.inf:
        op.warn("its scale is infinite, as after calibrating on -inf, so what follows it is undefined")
    division = ElementType(precision) if precision else _FLOAT
    x, scale = op.cast(x, division), _spread(op, op.cast(scale, division), x, axis, block_size)
    steps = op.Div(x, scale)
    steps = op.cast(op.Round(steps) if target.is_integer else steps, _FLOAT)
    if zero_point := _unless_zero(zero_point):
        steps = op.Add(steps, _spread(op, op.cast(zero_point, _FLOAT), x, axis, block_size))
    if not target.is_integer:
        return op.Cast(steps, to=target, saturate=saturate)
    low = 0 if target.is_unsigned else -(2 ** (target.bits - 1))
    return op.Cast(op.Clip(steps, low, low + 2**target.bits - 1), to=target)


@rules.facts("DequantizeLinear")
def dequantize_facts(x: Value, scale: Value, zero_point: Value | None = None, *, output_dtype: int) -> Fact:
    return Fact(ElementType(output_dtype) if output_dtype else scale.fact.type, x.fact.shape)


@rules.decomposes("DequantizeLinear")
def dequantize(
    op: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
) -> Value:
    """Cast, subtract, multiply: runtimes know this order, and keep such weights compressed."""
    _check_blocks(x, scale, axis, block_size)
    target = ElementType(output_dtype) if output_dtype else scale.type
    exact = target if x.type.bits <= 8 else _FLOAT
    stored = x.fact.value if block_size and not _is_single(scale) else None
    if stored:
        axis = normal_axis(axis, x.rank)
        x = _by_block(op, x, stored.shape, axis, block_size)

    def operand(parameter: Value) -> Value:
        if not parameter.fact.value or (block_size and not stored):
            parameter = _widen(op, parameter, exact)  # Runtimes cannot move sub-byte elements about.
        if stored and not _is_single(parameter):
            return _widen(op, op.Unsqueeze(parameter, [axis + 1]), exact)
        return _widen(op, _spread(op, parameter, x, axis, block_size), exact)

    y = _widen(op, x, exact)
    if zero_point := _unless_zero(zero_point):
        y = op.Sub(y, operand(zero_point))
    y = op.Mul(y, operand(scale))
    if stored:
        length, blocks = stored.shape[axis], known_dim(x, axis)
        y = op.Reshape(y, [*stored.shape[:axis], blocks * block_size, *stored.shape[axis + 1 :]], allowzero=1)
        y = op.Slice(y, [0], [length], [axis]) if length % block_size else y
    return op.cast(y, target)


def _by_block(op: Builder, x: Value, shape: tuple[int, ...], axis: int, size: int) -> Value:
    """Stored weights with an axis for their blocks, so that the scales need not be repeated."""
    before, after = shape[:axis], shape[axis + 1 :]
    if missing := -shape[axis] % size:
        x = op.Concat(x, np.broadcast_to(np.zeros((), x.type.dtype), (*before, missing, *after)), axis=axis)
    return op.Reshape(x, [*before, (shape[axis] + missing) // size, size, *after], allowzero=1)


@rules.facts("DynamicQuantizeLinear")
def dynamic_quantize_facts(x: Value) -> list[Fact]:
    return [Fact(ElementType.UINT8, x.fact.shape), Fact(_FLOAT, ()), Fact(ElementType.UINT8, ())]


@rules.decomposes("DynamicQuantizeLinear")
def dynamic_quantize(op: Builder, x: Value) -> list[Value]:
    zero = op.constant(0, x.type)
    low = op.Min(op.ReduceMin(x, keepdims=0), zero)
    width = op.Sub(op.Max(op.ReduceMax(x, keepdims=0), zero), low)
    # Nearly always width / 255 to the last bit, which a runtime's product with 1 / 255 seldom is.
    step = op.Add(op.Mul(width, 1 / 256), op.Mul(width, 1 / 256 / 255))
    scale = op.Where(op.Equal(width, 0), 1, step)
    zero_point = op.QuantizeLinear(op.Neg(low), scale)
    return [op.QuantizeLinear(x, scale, zero_point), scale, zero_point]


def _centered(op: Builder, x: Value, zero_point: Value | None, axis: int) -> Value:
    """Integers less their zero point, as floats. A vector of zero points runs along `axis`."""
    wide = _widen(op, x, _FLOAT)
    if not (zero_point := _unless_zero(zero_point)):
        return wide
    return op.Sub(wide, _widen(op, _along(op, zero_point, x, axis), _FLOAT))


def _along(op: Builder, parameter: Value, x: Value, axis: int) -> Value:
    return parameter if parameter.rank > 1 else _spread(op, parameter, x, axis)


def _integer_sums(op: Builder, product: Callable[[Value], Value], x: Value, depth: Dim) -> Value:
    """`product(x)` as int32, where each of its sums has `depth` terms.

    Sums that could outgrow float32 are taken a few bits of `x` at a time. That is not worth its price
    when the result is only rounded to a float again.
    """
    result = op.node.outputs[0]
    rounded = not result.is_output and all(
        user.op == "Cast" and user.attributes["to"] in (_FLOAT, ElementType.FLOAT16)
        for user in result.consumers
    )
    terms = max(depth, 1) if isinstance(depth, int) else 4096
    base = max(2, 2 ** math.floor(math.log2(_WHOLE / _SPAN / terms)))

    def sums(digits: Value, span: int) -> Value:
        if rounded or span <= base:
            return op.cast(product(digits), ElementType.INT32)
        high = op.Floor(op.Mul(digits, 1 / base))
        low = op.Sub(digits, op.Mul(high, base))
        return op.Add(op.Mul(sums(high, span // base), base), sums(low, base))

    return sums(x, _SPAN)


@rules.facts("MatMulInteger")
def matmul_integer_facts(a: Value, b: Value, *_: Value | None) -> Fact:
    return Fact(ElementType.INT32, matmul_facts(a, b).shape)


@rules.cost("MatMulInteger")
def matmul_integer_cost(a: Value, b: Value, *_: Value | None, node: Node) -> Dim:
    return matmul_cost(a, b, node=node)


@rules.decomposes("MatMulInteger")
def matmul_integer(
    op: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    right = _centered(op, b, b_zero, -1)
    depth = same_dim(a.shape[-1], b.shape[-2:][0], "the inner dims")
    return _integer_sums(op, lambda left: op.MatMul(left, right), _centered(op, a, a_zero, -2), depth)


@rules.cost("ConvInteger")
def conv_integer_cost(x: Value, w: Value, *_: Value | None, node: Node) -> Dim:
    return size_of(node.outputs[0].shape) * size_of(w.shape[1:])


@rules.decomposes("ConvInteger")
def conv_integer(
    op: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **window: Any
) -> Value:
    kernel = _centered(op, w, w_zero, 0)
    image = _centered(op, x, x_zero, 1)
    return _integer_sums(op, lambda digits: op.Conv(digits, kernel, **window), image, size_of(w.shape[1:]))


def _dequantized(op: Builder, x: Value, scale: Value, zero_point: Value, axis: int) -> Value:
    if scale.rank > 1 or zero_point.rank > 1:  # One for each row or column of each matrix in a batch.
        return op.Mul(_centered(op, x, zero_point, axis), _along(op, op.cast(scale, _FLOAT), x, axis))
    return op.DequantizeLinear(x, op.cast(scale, _FLOAT), zero_point, axis=axis)


@rules.decomposes("QLinearMatMul")
def qlinear_matmul(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    if y_scale.rank > 1 and not _is_single(y_scale):
        raise Unsupported("the result's scale must be a scalar or a vector")
    product = op.MatMul(_dequantized(op, a, a_scale, a_zero, -2), _dequantized(op, b, b_scale, b_zero, -1))
    return op.QuantizeLinear(product, y_scale, y_zero, axis=-2)


@rules.decomposes("QLinearConv")
def qlinear_conv(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    image, kernel = _dequantized(op, x, x_scale, x_zero, 1), _dequantized(op, w, w_scale, w_zero, 0)
    bias = bias and op.Mul(op.cast(bias, _FLOAT), op.Mul(x_scale, w_scale))
    return op.QuantizeLinear(op.Conv(image, kernel, bias, **window), y_scale, y_zero)
