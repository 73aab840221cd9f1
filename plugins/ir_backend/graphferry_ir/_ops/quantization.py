"""Casts, and quantization. IR spells it in arithmetic, which becomes ONNX's own ops where it can."""

from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, FileRange, Tensor, Value
from graphferry.opset import Builder
from graphferry_ir._ops._rules import IrRules, before_cast, converted, made_by

rules = IrRules()

_T = ElementType
_CODES = (_T.INT4, _T.UINT4, _T.INT8, _T.UINT8)
_REALS = (_T.FLOAT, _T.FLOAT16)
_DECODERS = ("Cast", "DequantizeLinear", "Gather", "Mul", "Reshape", "Sub")
_FLOAT4 = [sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_MAX_RANGES = 1 << 20  # Limits are read whole, so more of them than this stay arithmetic.
_OFF_GRID = 1e-3  # How far, in steps, zero may lie from a level, for the limits were rounded to float32.


@rules.reads("Convert")
def convert(op: Builder, x: Value, *, destination_type: ElementType) -> Value:
    if x.fact.type is destination_type:
        return x
    if destination_type in _CODES and before_cast(x).fact.type is destination_type and x.type in _REALS:
        return before_cast(x)
    if x.fact.type is _T.FLOAT4E2M1 and (stored := x.fact.value) and isinstance(stored.storage, FileRange):
        codes = op.decompress(op.constant(Tensor(_T.UINT4, stored.shape, stored.storage)), _T.INT32)
        numbers = converted(op, op.constant(_FLOAT4), destination_type)
        return op.Gather(numbers, codes)  # onnxruntime cannot cast this type.
    if (x.fact.type, destination_type) == (_T.FLOAT16, _T.FLOAT) and not x.fact.value and _is_decoded(x):
        return _in_float32(op, x)
    if destination_type is _T.FLOAT8E5M2:
        return op.Cast(x, to=destination_type, saturate=0)
    return converted(op, x, destination_type)


def _is_decoded(x: Value, depth: int = 6) -> bool:
    """Whether a few ops of the kind that decode weights make `x` from constants."""
    if x.fact.value or x.node is None or x.node.op not in _DECODERS or not depth:
        return bool(x.fact.value)
    return all(_is_decoded(operand, depth - 1) for operand in x.node.inputs if operand)


def _in_float32(op: Builder, x: Value) -> Value:
    """Weights that are decoded in float16, with no rounding on the way, as on the CPU device."""
    if x.fact.value or x.node is None or x.node.op == "Cast":
        return op.cast(x if x.fact.value else before_cast(x), _T.FLOAT)
    if x.node.op == "DequantizeLinear":
        return op.DequantizeLinear(*x.node.inputs, **x.node.attributes | {"output_dtype": _T.FLOAT})
    operands = [_in_float32(op, v) if v and v.type is _T.FLOAT16 else v for v in x.node.inputs]
    return op.call(x.node.op, *operands, **x.node.attributes)


@rules.reads("ConvertLike")
def convert_like(op: Builder, x: Value, like: Value) -> Value:
    return convert(op, x, destination_type=like.type)


@rules.reads("Multiply")
def multiply(op: Builder, a: Value, b: Value) -> Value:
    return _dequantized(op, a, b) or op.Mul(a, b)


def _dequantized(op: Builder, x: Value, scale: Value) -> Value | None:
    """(Cast(codes) - zero) * scale  ->  DequantizeLinear, for codes that are stored or were quantized."""
    shifted = made_by(x, "Sub")
    real, zero = shifted.inputs if shifted else (x, None)
    assert real is not None
    codes = before_cast(real)
    if codes.fact.type not in _CODES or real.fact.type not in _REALS:
        return None
    if not scale.fact.value and before_cast(scale).fact.type is _T.FLOAT16:
        scale = before_cast(scale)
    if not (codes.fact.value or made_by(codes, "QuantizeLinear")) or not scale.fact.value:
        return None
    zero = zero and _as_codes(op, zero, codes.type)
    if (
        (shifted and not zero)
        or codes.fact.shape is None
        or x.fact.shape != codes.fact.shape
        or scale.rank > x.rank
    ):
        return None
    grid = (1,) * (x.rank - scale.rank) + (scale.fact.static_shape or ())
    axes = [axis for axis, size in enumerate(grid) if size != 1]
    if any(grid[axis] != x.shape[axis] for axis in axes):
        return None
    attributes: dict[str, Any] = {"axis": axes[0] if axes else 0}
    shape = tuple(grid[axis] for axis in axes)
    if len(axes) > 1:
        blocked = [axis for axis, size in enumerate(grid) if size != x.shape[axis]]
        if len(blocked) != 1 or not isinstance(size := x.shape[blocked[0]], int):
            return None
        attributes, shape = {"axis": blocked[0], "block_size": size}, grid
    if zero and (zero.rank > x.rank or (1,) * (x.rank - zero.rank) + zero.shape != grid):
        if (single := zero.fact.value) is None or single.size != 1:
            return None
        zero = op.constant(Tensor.of(np.broadcast_to(single.numpy().reshape(()), shape)))
    parameters = [op.Reshape(value, shape) for value in (scale, zero) if value]
    type = None if scale.type is real.type else real.type
    return op.DequantizeLinear(codes, *parameters, output_dtype=type, **attributes)


def _as_codes(op: Builder, zero: Value, type: ElementType) -> Value | None:
    """A constant zero point in the type of the codes, if that holds it."""
    if (stored := before_cast(zero)).fact.type is type and stored.fact.value:
        return stored
    if zero.fact.value is None or zero.fact.value.size > _MAX_RANGES:
        return None
    real = zero.fact.value.numpy().astype(np.float32)
    lowest = 0 if type.is_unsigned else -(1 << type.bits - 1)
    if not np.all((real == np.rint(real)) & (real >= lowest) & (real < lowest + (1 << type.bits))):
        return None
    return op.constant(real.astype(np.int16).astype(type.dtype))


@rules.reads("FakeQuantize")
def fake_quantize(
    op: Builder, x: Value, low: Value, high: Value, out_low: Value, out_high: Value, *, levels: int
) -> Value:
    if levels < 2:
        raise InvalidModelError("it needs two levels or more")
    if pair := _quantizer_pair(op, x, (low, high, out_low, out_high), levels):
        return pair
    span, steps = op.Sub(high, low), levels - 1
    level = op.Round(op.Mul(op.Div(op.Sub(x, low), span), steps))
    inside = op.Add(op.Mul(level, op.Div(op.Sub(out_high, out_low), steps)), out_low)
    above = op.Where(op.Greater(x, op.Max(low, high)), out_high, inside)
    return op.Where(op.LessOrEqual(x, op.Min(low, high)), out_low, above)


def _quantizer_pair(op: Builder, x: Value, limits: tuple[Value, ...], levels: int) -> Value | None:
    """QuantizeLinear and DequantizeLinear, if the ranges are constant, lie along one axis and hold zero."""
    tensors = [t for limit in limits if (t := limit.fact.value or before_cast(limit).fact.value)]
    if (
        x.fact.type is not _T.FLOAT
        or levels > 256
        or len(tensors) < 4
        or max(t.size for t in tensors) > _MAX_RANGES
    ):
        return None
    axes = {k - len(t.shape) for t in tensors for k, size in enumerate(t.shape) if size != 1}
    rank = max(len(t.shape) for t in tensors)
    if len(axes) > 1 or (rank and (x.fact.shape is None or rank > x.rank)):
        return None
    if any(t.size != 1 and t.size != x.shape[axis] for axis in axes for t in tensors):
        return None
    arrays = [t.numpy().astype(np.float64).reshape(-1 if axes else ()) for t in tensors]
    low, high, out_low, out_high = np.broadcast_arrays(*arrays)
    grids = _grid(low, high, levels), _grid(out_low, out_high, levels)
    if grids[0] is None or grids[1] is None:
        return None
    (scale, zero), (out_scale, out_zero) = grids[0], grids[1]
    # Ranges around zero take signed codes, with a zero point of 0, and so do codes that the result shows.
    is_signed = bool(np.all(out_zero == levels // 2))
    type, first = (_T.INT8, -(levels // 2)) if is_signed else (_T.UINT8, 0)
    if levels < 256:
        x = op.Min(op.Max(x, limits[0]), limits[1])
    axis = axes.pop() % x.rank if axes else None
    codes = op.QuantizeLinear(x, scale, (zero + first).astype(type.dtype), axis=axis)
    if np.all((out_scale == 1) & (out_zero == -first)):
        return op.Cast(codes, to=_T.FLOAT)
    return op.DequantizeLinear(codes, out_scale, (out_zero + first).astype(type.dtype), axis=axis)


def _grid(low: Array, high: Array, levels: int) -> tuple[Array, Array] | None:
    """The step between levels, and the level of zero, if zero is one."""
    with np.errstate(all="ignore"):
        step = (high - low) / (levels - 1)
        level = -low / step
        zero, scale = np.rint(level), step.astype(np.float32)
        holds = (
            (scale > 0) & np.isfinite(scale) & (abs(level - zero) < _OFF_GRID) & (zero >= 0) & (zero < levels)
        )
    return (np.asarray(scale), np.asarray(zero)) if np.all(holds) else None


@rules.reads("FakeConvert")
def fake_convert(
    op: Builder, x: Value, scale: Value, shift: Value | None = None, *, destination_type: ElementType
) -> Value:
    if destination_type not in (_T.FLOAT8E4M3FN, _T.FLOAT8E5M2):
        raise Unsupported(f"{destination_type=} is not supported")
    scaled = op.Mul(x, scale)
    half = op.cast(op.Sub(scaled, shift) if shift else scaled, _T.FLOAT16)  # The runtime rounds twice too.
    rounded = op.Cast(op.Cast(half, to=destination_type), to=x.type)
    return op.Div(op.Add(rounded, shift) if shift else rounded, scale)
