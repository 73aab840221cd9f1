"""Softmax and its relatives."""

from graphferry.graph import Fact, Value
from graphferry.opset import Builder, OpRules, normal_axis

rules = OpRules()


@rules.facts("Hardmax", "LogSoftmax", "Softmax")
def softmax_facts(x: Value, *, axis: int) -> Fact:
    if x.fact.shape is not None:
        normal_axis(axis, x.rank)
    return Fact(x.fact.type, x.fact.shape)


@rules.decomposes("Softmax")
def softmax(op: Builder, x: Value, *, axis: int) -> Value:
    powers = op.Exp(op.Sub(x, op.ReduceMax(x, [axis])))
    return op.Div(powers, op.ReduceSum(powers, [axis]))


@rules.decomposes("LogSoftmax")
def log_softmax(op: Builder, x: Value, *, axis: int) -> Value:
    shifted = op.Sub(x, op.ReduceMax(x, [axis]))
    return op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), [axis])))


@rules.decomposes("Hardmax")
def hardmax(op: Builder, x: Value, *, axis: int) -> Value:
    axis = normal_axis(axis, x.rank)
    places = op.Reshape(op.Range(0, op.dim(x, axis), 1), [-1] + [1] * (x.rank - axis - 1))
    return op.Cast(op.Equal(op.ArgMax(x, axis=axis), places), to=x.type)
