"""Arithmetic, comparison and logic, which work element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, broadcast

rules = OpRules()

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Clip Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Not
    Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh
"""
_BINARY = "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum Xor"
_UFUNCS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Add": np.add, "And": np.logical_and, "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor, "Ceil": np.ceil,
    "Cos": np.cos, "Equal": np.equal, "Exp": np.exp, "Floor": np.floor, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "IsNaN": np.isnan, "Less": np.less, "LessOrEqual": np.less_equal,
    "Log": np.log, "Mul": np.multiply, "Neg": np.negative, "Not": np.logical_not, "Or": np.logical_or,
    "Reciprocal": np.reciprocal, "Round": np.rint, "Sign": np.sign, "Sin": np.sin, "Sqrt": np.sqrt,
    "Sub": np.subtract, "Tanh": np.tanh, "Where": np.where, "Xor": np.logical_xor,
    "Acos": np.arccos, "Acosh": np.arccosh, "Asin": np.arcsin, "Asinh": np.arcsinh, "Atan": np.arctan,
    "Atanh": np.arctanh, "Cosh": np.cosh, "Expm1": np.expm1, "Log1p": np.log1p, "Sinh": np.sinh,
    "Tan": np.tan,
}  # fmt: skip


@rules.facts(*_UNARY.split())
def like_first(x: Value, *_: Value | None) -> Fact:
    return Fact(x.fact.type, x.fact.shape)


@rules.facts(*_BINARY.split())
def broadcasting(*operands: Value) -> Fact:
    return Fact(operands[0].type, broadcast(*[x.shape for x in operands]))


@rules.facts("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
def predicate(*operands: Value) -> Fact:
    return Fact(ElementType.BOOL, broadcast(*[x.shape for x in operands]))


@rules.facts("Where")
def where(condition: Value, a: Value, b: Value) -> Fact:
    return Fact(a.type, broadcast(condition.shape, a.shape, b.shape))


def _apply(function: Callable[..., Any], *operands: Array) -> Any:
    return function(*operands)


for _op, _function in _UFUNCS.items():
    rules.evaluates(_op, elementwise=True)(functools.partial(_apply, _function))


@rules.evaluates("Max", elementwise=True)
def maximum(*operands: Array) -> Array:
    return functools.reduce(np.maximum, operands)


@rules.evaluates("Min", elementwise=True)
def minimum(*operands: Array) -> Array:
    return functools.reduce(np.minimum, operands)


@rules.evaluates("Sum", elementwise=True)
def total(*operands: Array) -> Array:
    return functools.reduce(np.add, operands)


@rules.evaluates("Relu", elementwise=True)
def relu(x: Array) -> Any:
    return np.maximum(x, np.zeros((), x.dtype))


@rules.evaluates("Clip", elementwise=True)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    x = x if low is None else np.maximum(x, low.reshape(()) if low.size == 1 else low)
    return x if high is None else np.minimum(x, high.reshape(()) if high.size == 1 else high)


@rules.evaluates("Div", elementwise=True)
def divide(a: Array, b: Array) -> Any:
    """Integers are rounded towards zero."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


@rules.evaluates("Mod", elementwise=True)
def modulo(a: Array, b: Array, *, fmod: int) -> Any:
    return np.fmod(a, b) if fmod else np.mod(a, b)


@rules.evaluates("IsInf", elementwise=True)
def infinite(x: Array, *, detect_negative: int, detect_positive: int) -> Any:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))


@rules.evaluates("BitShift", elementwise=True)
def shift(x: Array, count: Array, *, direction: str) -> Any:
    """NumPy agrees with ONNX on counts that are negative or beyond the width."""
    if direction not in ("LEFT", "RIGHT"):
        raise Unsupported(f"{direction=} is not supported")
    return x << count if direction == "LEFT" else x >> count


@rules.evaluates("Pow", elementwise=True)
def power(a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return np.power(a, b.astype(np.float64 if a.dtype == np.float64 else np.float32))
    if b.dtype.kind not in "iu" or (b < 0).any():
        return np.power(a.astype(np.float64), b).astype(a.dtype)
    return np.power(a.astype(np.uint64), b.astype(np.uint64)).astype(a.dtype)


@rules.decomposes("Clip")
def clip_by_extremes(op: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    for extreme, bound, limit in ("Max", low, -math.inf), ("Min", high, math.inf):
        if bound is not None and (
            bound.fact.value is None or bound.fact.value.numpy().ravel().tolist() != [limit]
        ):
            x = op.call(extreme, x, op.Reshape(bound, []))
    return x


@rules.decomposes("Reciprocal")
def reciprocal(op: Builder, x: Value) -> Value:
    return op.Div(1, x)


@rules.decomposes("Mean")
def mean(op: Builder, *operands: Value) -> Value:
    return op.Div(op.Sum(*operands), len(operands))


@rules.decomposes("IsInf")
def is_inf(op: Builder, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    if detect_negative and detect_positive:
        return op.Equal(op.Abs(x), math.inf)
    if detect_negative or detect_positive:
        return op.Equal(x, math.inf if detect_positive else -math.inf)
    return op.Expand(False, op.Shape(x))


@rules.decomposes("IsNaN")
def is_nan(op: Builder, x: Value) -> Value:
    return op.Not(op.Equal(x, x))


@rules.decomposes("Expm1")
def expm1(op: Builder, x: Value) -> Value:
    """exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), in which nothing cancels near zero."""
    return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))


@rules.decomposes("Log1p")
def log1p(op: Builder, x: Value) -> Value:
    """Near zero, where 1 + x would lose the digits of x, it is 2 * atanh(x / (2 + x))."""
    near_zero = op.Mul(op.Atanh(op.Div(x, op.Add(x, 2))), 2)
    return op.Where(op.Less(op.Abs(x), 0.5), near_zero, op.Log(op.Add(x, 1)))


@rules.decomposes("Mod")
def remainder(op: Builder, a: Value, b: Value, *, fmod: int) -> Value:
    if fmod not in (0, 1):
        raise Unsupported(f"{fmod=} is not supported")
    if a.type.is_float and fmod:
        quotient = op.Div(a, b)
        whole = op.Where(op.Less(quotient, 0), op.Ceil(quotient), op.Floor(quotient))
        return op.Where(op.Less(op.Abs(a), op.Abs(b)), a, op.Sub(a, op.Mul(whole, b)))
    if fmod or a.type.is_unsigned:
        return op.Sub(a, op.Mul(op.Div(a, b), b))
    rest = op.Mod(a, b, fmod=1)
    rest = op.Where(op.Less(op.Mul(rest, op.Sign(b)), 0), op.Add(rest, b), rest)
    if not a.type.is_float:
        return rest
    zero = op.Where(op.Less(b, 0), op.constant(-0.0, a.type), 0)  # Even a zero has the divisor's sign.
    return op.Where(op.Equal(rest, 0), zero, rest)


@rules.decomposes("BitwiseNot")
def bitwise_not(op: Builder, x: Value) -> Value:
    return op.BitwiseXor(x, 2**x.type.bits - 1 if x.type.is_unsigned else -1)
