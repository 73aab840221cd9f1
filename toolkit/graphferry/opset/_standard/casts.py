"""Changes of element type."""

from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_T = ElementType
_TUNED_SIZE = 1 << 14  # Below this, importing numkong costs more than it saves.
_MANTISSA_BITS = {_T.FLOAT: 23, _T.FLOAT16: 10, _T.BFLOAT16: 7}
_SATURATES_AT = {_T.FLOAT8E4M3FN: 448, _T.FLOAT8E4M3FNUZ: 240, _T.FLOAT8E5M2: 57344, _T.FLOAT8E5M2FNUZ: 57344}
_ROUNDS_UP_FROM = {"up": np.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


@rules.facts("Cast")
def cast_facts(x: Value, *, to: int) -> Fact:
    return Fact(ElementType(to), x.fact.shape)


@rules.evaluates("Cast", elementwise=True)
def cast(x: Array, *, to: int, saturate: int, round_mode: str) -> Array:
    source, target = ElementType.of(x.dtype), ElementType(to)
    if target is _T.STRING and x.dtype.kind in "biu":
        return (x.astype(np.uint8) if source is _T.BOOL else x).astype(str).astype(object)
    if target is _T.STRING:
        raise Unsupported("ONNX does not say how a float is spelt")
    if x.dtype.kind == "c":
        raise Unsupported("ONNX has no cast from complex numbers")
    if (source, target) == (_T.FLOAT, _T.FLOAT16) and x.size >= _TUNED_SIZE:
        import numkong

        result = np.empty(x.shape, np.float16)
        numkong.astype(np.ascontiguousarray(x), "float16", out=result)
        return result
    if source is _T.STRING:
        x = _parsed(x, target)
    elif source > _T.BFLOAT16:  # NumPy has no casts between two of these types.
        x = x.astype(np.float32 if source.is_float else np.int8)
    if target is _T.FLOAT8E8M0:
        return _powers_of_two(x.astype(np.float64), saturate, round_mode)
    if saturate and (most := _SATURATES_AT.get(target)):
        x = np.clip(x.astype(np.float64 if x.itemsize > 4 else np.float32), -most, most)
    elif target.is_integer and target.bits < 8:
        x = x.astype(np.int64)
    return x.astype(target.dtype)


def _parsed(texts: Array, target: ElementType) -> Array:
    try:
        return texts.astype(target.dtype if target.is_integer and target.bits == 64 else np.float64)
    except (ValueError, OverflowError) as error:
        raise InvalidModelError(f"a string is not a number of type {target}: {error}") from error


def _powers_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    if round_mode not in _ROUNDS_UP_FROM:
        raise Unsupported(f"{round_mode=} is not supported")
    held = np.clip(np.abs(x), 2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(held)
    codes = exponent + 126 + (fraction >= _ROUNDS_UP_FROM[round_mode])
    is_nan = np.isnan(x) if saturate else held != np.abs(x)
    return np.where(is_nan, 255, codes).astype(np.uint8).view(_T.FLOAT8E8M0.dtype)


@rules.decomposes("Cast")
def spell_integers(op: Builder, x: Value, *, to: int, saturate: int, round_mode: str) -> Value:
    """Digits are taken from the negative of the number, which cannot overflow."""
    if to != _T.STRING or not (x.type.is_integer or x.type is _T.BOOL):
        raise Unsupported
    is_wide = x.type.bits == 64 or x.type is _T.UINT32
    x = op.Unsqueeze(op.cast(x, _T.INT64 if is_wide else _T.INT32), [-1])
    is_negative = op.Less(x, 0)
    heads = [op.Where(is_negative, x, op.Neg(x))]
    for _ in range(19 if is_wide else 10):
        heads.insert(0, op.Div(heads[0], 10))
    longer, shorter = op.Concat(*heads[1:], axis=-1), op.Concat(*heads[:-1], axis=-1)
    digits = op.cast(op.Add(op.Sub(op.Mul(shorter, 10), longer), ord("0")), _T.INT32)
    is_shown = op.Or(op.Less(longer, 0), np.arange(len(heads) - 1) == len(heads) - 2)
    sign = op.Where(is_negative, op.constant(ord("-"), _T.INT32), -1)
    return op.call("graphferry.Strings", op.Concat(sign, op.Where(is_shown, digits, -1), axis=-1))


@rules.decomposes("CastLike")
def cast_like(op: Builder, x: Value, like: Value, *, saturate: int, round_mode: str) -> Value:
    if x.fact.type is like.type:
        return x
    return op.Cast(x, to=like.type, saturate=saturate, round_mode=round_mode)


@rules.facts("BitCast")
def bit_cast_facts(x: Value, *, to: int) -> Fact:
    if x.type.bits != ElementType(to).bits or not x.type.bits:
        raise InvalidModelError(f"the bits of {x.type} cannot be read as {ElementType(to)}")
    return Fact(ElementType(to), x.fact.shape)


@rules.evaluates("BitCast", elementwise=True)
def bit_cast_values(x: Array, *, to: int) -> Any:
    return x.view(ElementType(to).dtype)


@rules.decomposes("BitCast")
def bit_cast(op: Builder, x: Value, *, to: int) -> Value:
    """Integers wrap, and floats are taken apart or put together by arithmetic. A NaN loses its payload."""
    source, target = x.type, ElementType(to)
    if source is target:
        return x
    for type in (source, target):
        if not (type.is_integer or type is _T.BOOL or type in _MANTISSA_BITS):
            raise Unsupported(f"the bits of {type} values are out of reach at run time")
    bits = _bits_of(op, x) if source.is_float else x
    return _float_of(op, op.cast(bits, _T.INT32), target) if target.is_float else op.cast(bits, target)


def _units(type: ElementType) -> Array:
    """For each finite exponent field, the value of a significand of 1.0."""
    fields = 1 << (type.bits - 1 - _MANTISSA_BITS[type])
    exponents = np.maximum(np.arange(fields - 1), 1) - (fields // 2 - 1)
    return np.array(2.0**exponents, np.float32)


def _float_of(op: Builder, bits: Value, type: ElementType) -> Value:
    one, units = 1 << _MANTISSA_BITS[type], _units(type)
    field = op.BitwiseAnd(op.BitShift(bits, _MANTISSA_BITS[type], direction="RIGHT"), len(units))
    mantissa = op.BitwiseAnd(bits, one - 1)
    significand = op.Cast(op.Where(op.Equal(field, 0), mantissa, op.BitwiseOr(mantissa, one)), to=_T.FLOAT)
    size = op.Mul(op.Mul(significand, 1 / one), op.Gather(np.append(units, np.float32(np.inf)), field))
    size = op.Where(op.And(op.Equal(field, len(units)), op.Greater(mantissa, 0)), np.nan, size)
    is_positive = op.Equal(op.BitwiseAnd(bits, -(1 << (type.bits - 1))), 0)
    return op.cast(op.Where(is_positive, size, op.Neg(size)), type)


def _bits_of(op: Builder, x: Value) -> Value:
    """The bits as a sign-extended int32. The exponent field is found by bisection, which rounds nothing."""
    one, units = 1 << _MANTISSA_BITS[x.type], _units(x.type)
    is_negative = op.Less(op.Add(x, op.Reciprocal(x)), 0)  # The reciprocal shows the sign of -0.
    size, field = op.cast(op.Abs(x), _T.FLOAT), op.constant(0, _T.INT32)
    floors = np.append(units, np.float32(np.inf))
    for bit in reversed(range(len(units).bit_length())):
        higher = op.Add(field, 1 << bit)
        field = op.Where(op.GreaterOrEqual(size, op.Gather(floors, higher)), higher, field)
    scales = np.append(2 / units, np.float32(0))  # Doubled, so that none is subnormal.
    significand = op.Cast(op.Mul(op.Mul(size, op.Gather(scales, field)), one // 2), to=_T.INT32)
    mantissa = op.Where(op.IsInf(x), 0, op.BitwiseAnd(significand, one - 1))
    bits = op.BitwiseOr(op.Mul(field, one), mantissa)
    bits = op.Where(op.IsNaN(x), len(units) * one + one // 2, bits)
    return op.Where(is_negative, op.BitwiseOr(bits, -(1 << (x.type.bits - 1))), bits)
