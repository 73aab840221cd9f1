"""Ops that work element by element: arithmetic, comparisons, activations and random numbers."""

import math

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import Builder, known_dim
from graphferry_ir._ops._rules import IrRules, chosen, converted, number, scalar, seed_of

rules = IrRules()

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Equal Erf Exp Greater Identity IsNaN
    Less Log Mish Sigmoid Sign Sin Sinh Sqrt Tan Tanh"""
_TWINS = {name: name for name in _SAME_NAME.split()} | {
    "GreaterEqual": "GreaterOrEqual",
    "HSwish": "HardSwish",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "LogicalXor": "Xor",
    "Negative": "Neg",
    "Power": "Pow",
    "ReLU": "Relu",
    "Select": "Where",
    "SoftPlus": "Softplus",
    "SoftSign": "Softsign",
    "Subtract": "Sub",
}


@rules.reads("*")
def unknown(op: Builder, *_: Value, **attributes: object) -> Value:
    raise Unsupported("this op of OpenVINO has no counterpart in ONNX that the reader knows")


@rules.reads(*_TWINS)
def twin(op: Builder, *operands: Value) -> Value:
    return op.call(_TWINS[op.node.op_type], *operands)


@rules.reads("Maximum", "Minimum")
def extreme(op: Builder, a: Value, b: Value) -> Value:
    return a if a is b else op.call(op.node.op_type[:3], a, b)


@rules.reads("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
def bitwise(op: Builder, x: Value, *other: Value) -> Value:
    name = op.node.op_type
    return op.call(name.removeprefix("Bitwise") if x.type is ElementType.BOOL else name, x, *other)


@rules.reads("BitwiseLeftShift", "BitwiseRightShift")
def shift(op: Builder, x: Value, amount: Value) -> Value:
    return op.BitShift(x, amount, direction="LEFT" if "Left" in op.node.op_type else "RIGHT")


@rules.reads("NotEqual")
def not_equal(op: Builder, a: Value, b: Value) -> Value:
    return op.Not(op.Equal(a, b))


@rules.reads("SquaredDifference")
def squared_difference(op: Builder, a: Value, b: Value) -> Value:
    difference = op.Sub(a, b)
    return op.Mul(difference, difference)


@rules.reads("Divide")
def divide(op: Builder, a: Value, b: Value, *, m_pythondiv: bool = True) -> Value:
    """By default, a quotient of integers is rounded down."""
    if m_pythondiv and a.type.is_integer and not a.type.is_unsigned and not all(map(_is_size, (a, b))):
        a = op.Sub(a, op.Mod(a, b))
    return op.Div(a, b)


def _is_size(x: Value) -> bool:
    """Whether no element can be negative, as shows for the arithmetic of shapes."""
    is_small = x.fact.value is not None and x.fact.value.size <= 64
    elements = x.ints() if is_small else x.fact.dims
    return elements is not None and all(bounds(element)[0] >= 0 for element in elements)


@rules.reads("Mod", "FloorMod")
def modulo(op: Builder, a: Value, b: Value) -> Value:
    if op.node.op_type == "FloorMod" and a.type.is_float:  # ONNX has this form only from opset 28.
        return op.Sub(a, op.Mul(op.Floor(op.Div(a, b)), b))
    return op.Mod(a, b, fmod=int(op.node.op_type == "Mod"))


@rules.reads("Floor", "Ceiling")
def whole(op: Builder, x: Value) -> Value:
    return op.call(op.node.op_type.removesuffix("ing"), x) if x.type.is_float else x


@rules.reads("Round")
def round_(op: Builder, x: Value, *, mode: str = "half_to_even") -> Value:
    if not x.type.is_float:
        return x
    even = op.Round(x)
    if chosen("mode", mode, {"half_to_even": True, "half_away_from_zero": False}):
        return even
    return op.Where(op.Equal(op.Abs(op.Sub(x, even)), 0.5), op.Add(x, op.Mul(op.Sign(x), 0.5)), even)


@rules.reads("IsInf")
def is_inf(op: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    return op.IsInf(x, detect_negative=int(detect_negative), detect_positive=int(detect_positive))


@rules.reads("IsFinite")
def is_finite(op: Builder, x: Value) -> Value:
    return op.Not(op.Or(op.IsNaN(x), op.IsInf(x)))


@rules.reads("Clamp")
def clamp(op: Builder, x: Value, *, min: float, max: float) -> Value:
    if not x.type.is_integer:
        return op.Clip(x, min, max)
    limits = np.iinfo(x.type.dtype)
    low = None if min <= limits.min else math.ceil(min)
    return op.Clip(x, low, None if max >= limits.max else math.floor(max))


@rules.reads("Elu")
def elu(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.Elu(x, alpha=alpha)


@rules.reads("Selu")
def selu(op: Builder, x: Value, alpha: Value, factor: Value) -> Value:
    return op.Selu(x, alpha=number(alpha), gamma=number(factor))


@rules.reads("HardSigmoid")
def hard_sigmoid(op: Builder, x: Value, alpha: Value, beta: Value) -> Value:
    return op.HardSigmoid(x, alpha=number(alpha), beta=number(beta))


@rules.reads("HSigmoid")
def h_sigmoid(op: Builder, x: Value) -> Value:
    return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rules.reads("Swish")
def swish(op: Builder, x: Value, beta: Value | None = None) -> Value:
    """As exporters write it, since ONNX's own op came only with opset 24."""
    return op.Mul(x, op.Sigmoid(x if beta is None or beta.fact.uniform == 1 else op.Mul(x, beta)))


@rules.reads("Gelu")
def gelu(op: Builder, x: Value, *, approximation_mode: str = "erf") -> Value:
    return op.Gelu(
        x, approximate=chosen("approximation_mode", approximation_mode, {"erf": "none", "tanh": "tanh"})
    )


@rules.reads("PReLU")
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    """A vector with a slope for each channel runs along axis 1. Anything else broadcasts."""
    if slope.fact.value and slope.fact.value.size == 1 and x.type.is_float:
        return op.LeakyRelu(x, alpha=number(slope))
    if slope.rank == 1 and x.rank > 2 and (count := known_dim(slope, 0)) > 1:
        is_last_ruled_out = isinstance(x.shape[-1], int) and x.shape[-1] != count
        if is_last_ruled_out or known_dim(x, 1) == count:
            slope = op.Unsqueeze(slope, range(1, x.rank - 1))
    return op.PRelu(x, slope)


@rules.reads("RandomUniform")
def random_uniform(
    op: Builder,
    shape: Value,
    low: Value,
    high: Value,
    *,
    output_type: ElementType,
    global_seed: int = 0,
    op_seed: int = 0,
    alignment: str = "",
) -> Value:
    """Only the distribution carries over."""
    type = output_type if output_type is ElementType.DOUBLE else ElementType.FLOAT
    unit = op.RandomUniformLike(
        op.ConstantOfShape(op.dims(shape)), dtype=type, seed=seed_of(global_seed, op_seed)
    )
    low, high = (op.cast(scalar(op, limit), type) for limit in (low, high))
    drawn = (
        unit
        if (low.fact.uniform, high.fact.uniform) == (0, 1)
        else op.Add(op.Mul(unit, op.Sub(high, low)), low)
    )
    return converted(op, drawn if output_type.is_float else op.Floor(drawn), output_type)
