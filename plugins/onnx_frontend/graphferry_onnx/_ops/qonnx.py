"""QONNX's quantizers of any width, as Brevitas, QKeras and FINN write them. They compute in floats."""

import math
from collections.abc import Callable

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Builder, OpRules

rules = OpRules()


def _named(*names: str) -> list[str]:
    domains = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
    return [f"{domain}.{name}" for domain in domains for name in names]


_ROUNDINGS: dict[str, Callable[[Builder, Value], Value]] = {
    **dict.fromkeys(["HALF_EVEN", "ROUND"], lambda op, x: op.Round(x)),
    "CEIL": lambda op, x: op.Ceil(x),
    "DOWN": lambda op, x: op.Mul(op.Sign(x), op.Floor(op.Abs(x))),
    "FLOOR": lambda op, x: op.Floor(x),
    "HALF_DOWN": lambda op, x: op.Mul(op.Sign(x), op.Ceil(op.Sub(op.Abs(x), 0.5))),
    "HALF_UP": lambda op, x: op.Mul(op.Sign(x), op.Floor(op.Add(op.Abs(x), 0.5))),
    "UP": lambda op, x: op.Mul(op.Sign(x), op.Ceil(op.Abs(x))),
}


def _rounded(op: Builder, x: Value, rounding_mode: str) -> Value:
    if rounding_mode.upper() not in _ROUNDINGS:
        raise Unsupported(f"{rounding_mode=} is not one of {', '.join(_ROUNDINGS)}")
    return _ROUNDINGS[rounding_mode.upper()](op, x)


def _power_of_two(op: Builder, exponent: Value, like: Value) -> Value:
    return op.Pow(op.constant(2, like.type), op.cast(exponent, like.type))


def _clamped(op: Builder, x: Value, bits: Value, signed: int, narrow: int) -> Value:
    count = _power_of_two(op, bits, x)
    if signed:
        return op.Min(op.Max(x, op.Sub(narrow, op.Mul(count, 0.5))), op.Sub(op.Mul(count, 0.5), 1))
    return op.Min(op.Max(x, 0), op.Sub(count, 1 + narrow))


def _signs(op: Builder, x: Value) -> Value:
    return op.Where(op.Less(x, 0), op.constant(-1, x.type), 1)


@rules.decomposes(*_named("IntQuant", "Quant"))
def quantize(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value,
    bits: Value,
    *,
    signed: int = 1,
    narrow: int = 1,
    rounding_mode: str = "ROUND",
) -> Value:
    """Round to the levels of some bits. One signed bit stands for -1 and 1."""
    zero = op.cast(zero, x.type)
    steps = op.Add(op.Div(x, scale), zero)
    codes = _rounded(op, _clamped(op, steps, bits, signed, narrow), rounding_mode)
    return op.Mul(
        op.Sub(op.Where(op.Equal(bits, 1), _signs(op, steps), codes) if signed else codes, zero), scale
    )


@rules.decomposes(*_named("BipolarQuant"))
def bipolar(op: Builder, x: Value, scale: Value) -> Value:
    return op.Mul(_signs(op, x), scale)


@rules.decomposes(*_named("Trunc"))
def truncate(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value,
    bits: Value,
    fifth: Value,
    sixth: Value | None = None,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "FLOOR",
) -> Value:
    """Drop low bits. The operands end in the result's bits; from version 2 its scale comes before those."""
    codes = op.Round(op.Add(op.Div(x, scale), zero))
    if sixth is None:
        codes = op.Div(codes, _power_of_two(op, op.Sub(bits, fifth), x))
        return op.Mul(op.Sub(_rounded(op, codes, rounding_mode), zero), scale)
    divisor = _power_of_two(op, op.Round(op.Div(op.Log(op.Div(fifth, scale)), math.log(2))), x)
    codes = _rounded(op, _clamped(op, op.Div(codes, divisor), sixth, signed, narrow), rounding_mode)
    return op.Mul(op.Sub(codes, op.Div(zero, divisor)), fifth)


@rules.decomposes(*_named("MultiThreshold"))
def multi_threshold(
    op: Builder,
    x: Value,
    thresholds: Value,
    *,
    out_scale: float = 1.0,
    out_bias: float = 0.0,
    data_layout: str = "",
    out_dtype: str = "",  # It only describes the values.
) -> Value:
    """Count the thresholds of its channel that each element reaches."""
    after = 0 if data_layout.endswith("C") else max(x.rank - 2, 0)
    thresholds = op.Unsqueeze(thresholds, range(1, 1 + after)) if after else thresholds
    reached = op.cast(op.LessOrEqual(thresholds, op.Unsqueeze(x, [-1])), x.type)
    return op.Add(op.Mul(op.ReduceSum(reached, [-1], keepdims=0), out_scale), out_bias)
