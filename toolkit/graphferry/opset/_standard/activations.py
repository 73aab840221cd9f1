"""Activation functions, each in terms of plain arithmetic."""

import math

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, broadcast
from graphferry.opset._standard._numbers import working_type

rules = OpRules()

_UNARY = """
    Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Shrink Sigmoid Softplus Softsign Swish
    ThresholdedRelu
"""


@rules.facts(*_UNARY.split(), "GeGLU", "SwiGLU")
def like_first(x: Value, *_: Value) -> Fact:
    return Fact(x.fact.type, x.fact.shape)


@rules.facts("PRelu")
def prelu_facts(x: Value, slope: Value) -> Fact:
    if x.fact.shape is not None and slope.fact.shape is not None and slope.rank > x.rank:
        return Fact(x.fact.type, broadcast(x.shape, slope.shape))
    return Fact(x.fact.type, x.fact.shape)


@rules.decomposes("Relu")
def relu(op: Builder, x: Value) -> Value:
    return op.Max(x, 0)


@rules.decomposes("LeakyRelu")
def leaky_relu(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.Where(op.Less(x, 0), op.Mul(x, alpha), x)


@rules.decomposes("PRelu")
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    return op.Where(op.Less(x, 0), op.Mul(x, slope), x)


@rules.decomposes("ThresholdedRelu")
def thresholded_relu(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.Where(op.Greater(x, alpha), x, 0)


@rules.decomposes("Elu")
def elu(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.Where(op.Less(x, 0), op.Mul(op.Expm1(x), alpha), x)


@rules.decomposes("Selu")
def selu(op: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    return op.Mul(op.Elu(x, alpha=alpha), gamma)


@rules.decomposes("Celu")
def celu(op: Builder, x: Value, *, alpha: float) -> Value:
    if alpha == 0:
        raise InvalidModelError("alpha must not be 0")
    if alpha == 1:
        return op.Elu(x, alpha=1.0)
    if alpha > 0:
        return op.Mul(op.Elu(op.Div(x, alpha), alpha=1.0), alpha)
    return op.Where(op.Less(x, 0), op.Mul(op.Expm1(op.Div(x, alpha)), alpha), x)


@rules.decomposes("Sigmoid")
def sigmoid(op: Builder, x: Value) -> Value:
    return op.Div(1, op.Add(op.Exp(op.Neg(x)), 1))


@rules.decomposes("HardSigmoid")
def hard_sigmoid(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return op.Clip(op.Add(op.Mul(x, alpha), beta), 0, 1)


@rules.decomposes("HardSwish")
def hard_swish(op: Builder, x: Value) -> Value:
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@rules.decomposes("Softplus")
def softplus(op: Builder, x: Value) -> Value:
    """The exponent is never positive, so nothing overflows."""
    return op.Add(op.Relu(x), op.Log1p(op.Exp(op.Neg(op.Abs(x)))))


@rules.decomposes("Softsign")
def softsign(op: Builder, x: Value) -> Value:
    return op.Div(x, op.Add(op.Abs(x), 1))


@rules.decomposes("Mish")
def mish(op: Builder, x: Value) -> Value:
    return op.Mul(x, op.Tanh(op.Softplus(x)))


@rules.decomposes("Swish")
def swish(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


@rules.decomposes("Gelu")
def gelu(op: Builder, x: Value, *, approximate: str) -> Value:
    if approximate == "none":
        gate = op.Erf(op.Div(x, math.sqrt(2)))
    elif approximate == "tanh":
        cubic = op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), 0.044715))
        gate = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        raise Unsupported(f"{approximate=} is not supported")
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1))


@rules.decomposes("GeGLU")
def geglu(op: Builder, a: Value, b: Value, *, approximate: str) -> Value:
    wide = working_type(a.type)
    return op.cast(op.Mul(op.Gelu(op.cast(a, wide), approximate=approximate), op.cast(b, wide)), a.type)


@rules.decomposes("SwiGLU")
def swiglu(op: Builder, a: Value, b: Value, *, alpha: float) -> Value:
    return op.Mul(op.Swish(a, alpha=alpha), b)


@rules.decomposes("Shrink")
def shrink(op: Builder, x: Value, *, bias: float, lambd: float) -> Value:
    real = x if x.type.is_float else op.Cast(x, to=ElementType.FLOAT)
    above = op.Where(op.Greater(real, lambd), op.Sub(real, bias), 0)
    return op.cast(op.Where(op.Less(real, -lambd), op.Add(real, bias), above), x.type)
