"""Ops that accumulate along an axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.graph import Array, ElementType, Fact, Node, Value
from graphferry.opset import Builder, OpRules, normal_axis
from graphferry.opset._standard._numbers import number_in, working_type

rules = OpRules()

_Combine = Callable[[Builder, Value, Value], Value]


@rules.facts("CumProd", "CumSum", "LogCumSumExp")
def like_first(x: Value, *_: Value) -> Fact:
    return Fact(x.fact.type, x.fact.shape)


@rules.evaluates("CumProd", "CumSum")
def accumulated(x: Array, axis: Array, *, exclusive: int, reverse: int, node: Node) -> Any:
    function = np.add if node.op_type == "CumSum" else np.multiply
    along, step = normal_axis(axis.item(), x.ndim), -1 if reverse else 1
    rows = np.moveaxis(x, along, 0)[::step]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], function.identity), rows[:-1]])
    wide = np.float32 if x.itemsize == 2 and x.dtype.kind not in "iu" else x.dtype
    return np.moveaxis(function.accumulate(rows, dtype=wide)[::step], 0, along)


@rules.decomposes("CumProd", "CumSum")
def accumulate(op: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    """An axis that is known only at run time chooses among the results for all axes."""
    combiner, neutral = ("Add", 0) if op.node.op_type == "CumSum" else ("Mul", 1)
    wide = op.cast(x, working_type(x.type)) if x.type.is_float else x
    direction = -1 if reverse else 1

    def along(axis: int) -> Value:
        start = _shifted(op, wide, axis, op.constant(direction), neutral) if exclusive else wide
        return _scan(op, start, axis, direction, neutral, lambda op, a, b: op.call(combiner, a, b))

    if (known := number_in(axis)) is not None:
        return op.cast(along(normal_axis(int(known), x.rank)), x.type)
    result, chosen = along(0), op.Reshape(axis, [])
    for other in range(1, x.rank):
        is_chosen = op.Or(op.Equal(chosen, other), op.Equal(chosen, other - x.rank))
        result = op.Where(is_chosen, along(other), result)
    return op.cast(result, x.type)


@rules.decomposes("LogCumSumExp")
def log_cum_sum_exp(op: Builder, x: Value, *, axis: int) -> Value:
    wide = op.cast(x, working_type(x.type))
    return op.cast(_scan(op, wide, normal_axis(axis, x.rank), 1, -math.inf, _log_add_exp), x.type)


def _log_add_exp(op: Builder, a: Value, b: Value) -> Value:
    gap = op.Where(op.Equal(a, b), 0, op.Abs(op.Sub(a, b)))  # Equal infinities have no difference.
    return op.Add(op.Max(a, b), op.Softplus(op.Neg(gap)))


def _scan(op: Builder, x: Value, axis: int, direction: int, neutral: float, combine: _Combine) -> Value:
    """All prefixes in log2(length) steps, each of which doubles the span that an element covers."""

    def step(op: Builder, spans: Value, distance: Value) -> Value:
        return combine(op, _shifted(op, spans, axis, distance, neutral), spans)

    if isinstance(length := x.shape[axis], int):
        for k in range(max(length - 1, 0).bit_length()):
            x = step(op, x, op.constant(direction << k))
        return x
    spans = [1 << k for k in range(31)]
    needed = op.ReduceSum(op.Cast(op.Less(spans, op.dim(x, axis)), to=ElementType.INT64), keepdims=0)
    return op.loop(
        op.Max(needed, 1),
        [x, op.constant(direction)],
        lambda op, _, state, distance: [step(op, state, distance), op.Mul(distance, 2)],
    )[0]


def _shifted(op: Builder, x: Value, axis: int, distance: Value, fill: float) -> Value:
    """`x` moved along an axis, with `fill` in the places that it leaves."""
    length = op.dim(x, axis)
    sources = op.Sub(op.Range(0, length, 1), distance)
    nearest = op.Max(op.Min(sources, op.Sub(length, 1)), 0)
    inside = op.Reshape(op.Equal(sources, nearest), [-1] + [1] * (x.rank - axis - 1))
    return op.Where(inside, op.Gather(x, nearest, axis=axis), fill)
