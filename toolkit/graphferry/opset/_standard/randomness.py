"""Ops that draw random numbers. All come down to RandomUniformLike, and none is ever folded.

A seed makes a runtime repeat itself, but no two runtimes draw the same numbers from it.
"""

import math

from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules
from graphferry.opset._facts.shapes import as_shape

rules = OpRules()

_FLOAT = ElementType.FLOAT


def _uniform(op: Builder, shape: Value, seed: float | None) -> Value:
    """Float32 numbers in [0, 1)."""
    return op.RandomUniformLike(op.ConstantOfShape(shape), seed=seed)


def _type(x: Value, dtype: int | None) -> ElementType:
    return ElementType(dtype) if dtype else x.type


@rules.facts("Bernoulli", "RandomNormalLike", "RandomUniformLike")
def like_facts(x: Value, *, dtype: int | None) -> Fact:
    return Fact(_type(x, dtype), x.fact.shape)


@rules.facts("RandomNormal", "RandomUniform")
def shaped_facts(*, dtype: int, shape: tuple[int, ...]) -> Fact:
    return Fact(ElementType(dtype), as_shape(shape))


@rules.decomposes("RandomNormal", "RandomUniform")
def shaped(op: Builder, *, shape: tuple[int, ...], **attributes: float) -> Value:
    return op.call(f"{op.node.op_type}Like", op.ConstantOfShape(op.dims(shape)), **attributes)


@rules.decomposes("RandomNormalLike")
def normal(
    op: Builder, x: Value, *, dtype: int | None, mean: float, scale: float, seed: float | None
) -> Value:
    """The Box-Muller transform. One draw gives both operands: two with one seed would be equal."""
    pair = _uniform(op, op.dims(2, op.Shape(x)), seed)
    radius = op.Sqrt(op.Mul(op.Log(op.Sub(1.0, op.Gather(pair, 0))), -2.0))
    result = op.Mul(radius, op.Cos(op.Mul(op.Gather(pair, 1), math.tau)))
    if scale != 1:
        result = op.Mul(result, scale)
    return op.cast(op.Add(result, mean) if mean else result, _type(x, dtype))


@rules.decomposes("Bernoulli")
def bernoulli(op: Builder, p: Value, *, dtype: int | None, seed: float | None) -> Value:
    return op.cast(op.Less(_uniform(op, op.Shape(p), seed), op.cast(p, _FLOAT)), _type(p, dtype))


@rules.decomposes("Multinomial")
def multinomial(op: Builder, logits: Value, *, dtype: int, sample_size: int, seed: float | None) -> Value:
    """A sample is the number of classes whose cumulative probability the draw has reached."""
    limits = op.Unsqueeze(op.CumSum(op.Softmax(op.cast(logits, _FLOAT), axis=1), op.constant(1)), [1])
    total = op.Gather(limits, [-1], axis=2)  # Rounding leaves it a little off 1.
    draws = op.Mul(_uniform(op, op.dims(op.dim(logits, 0), sample_size, 1), seed), total)
    passed = op.And(op.LessOrEqual(limits, draws), op.Less(limits, total))
    return op.cast(op.ReduceSum(op.cast(passed, ElementType.INT32), [2], keepdims=0), ElementType(dtype))
