"""Ops that reduce axes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, known_ints, length_of, normal_axis, unknown_shape
from graphferry.opset._standard._numbers import working_type

rules = OpRules()

_KINDS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Max": np.max, "Mean": np.mean, "Min": np.min, "Prod": np.prod, "Sum": np.sum,
}  # fmt: skip


@rules.facts(*(f"Reduce{kind}" for kind in _KINDS.split()))
def reduce_facts(x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Fact:
    if axes and keepdims and axes.fact.static_shape is None:
        return Fact(x.fact.type, unknown_shape(x.rank))
    if axes is None or not length_of(axes):
        return Fact(x.fact.type, x.shape if noop_with_empty_axes else (1,) * x.rank if keepdims else ())
    if axes.fact.value is None:
        return Fact(x.fact.type, unknown_shape(x.rank if keepdims else x.rank - length_of(axes)))
    reduced = {normal_axis(axis, x.rank) for axis in known_ints(axes)}
    dims = (
        1 if axis in reduced else dim for axis, dim in enumerate(x.shape) if keepdims or axis not in reduced
    )
    return Fact(x.fact.type, tuple(dims))


def _reduce(
    function: Callable[..., Any],
    x: Array,
    axes: Array | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Any:
    if not x.size and function in (np.max, np.mean, np.min):
        raise Unsupported("the input is empty")
    if function is np.mean and x.dtype.kind in "iu":
        raise Unsupported("NumPy's mean of integers is a float")
    if x.itemsize == 2 and x.dtype.kind not in "iu":
        x = x.astype(np.float32)
    reduced = () if axes is None else tuple({axis % x.ndim for axis in axes.reshape(-1).tolist()})
    return function(x, reduced if reduced or noop_with_empty_axes else None, keepdims=bool(keepdims))


for _kind, _function in _FUNCTIONS.items():
    rules.evaluates(f"Reduce{_kind}")(functools.partial(_reduce, _function))


@rules.decomposes("ReduceMean")
def mean(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    count = op.ReduceSum(op.Expand(1, op.Shape(x)), axes, **how)
    wide = working_type(x.type) if x.type.is_float else x.type
    return op.cast(op.Div(op.ReduceSum(op.cast(x, wide), axes, **how), op.cast(count, wide)), x.type)


@rules.decomposes("ReduceL1")
def l1(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    return op.ReduceSum(op.Abs(x), axes, **how)


@rules.decomposes("ReduceSumSquare")
def sum_square(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    return op.ReduceSum(op.Mul(x, x), axes, **how)


@rules.decomposes("ReduceL2")
def l2(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    return op.cast(op.Sqrt(op.ReduceSumSquare(op.cast(x, working_type(x.type)), axes, **how)), x.type)


@rules.decomposes("ReduceLogSum")
def log_sum(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    return op.cast(op.Log(op.ReduceSum(op.cast(x, working_type(x.type)), axes, **how)), x.type)


@rules.decomposes("ReduceLogSumExp")
def log_sum_exp(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    """The largest element is taken out first so that nothing overflows, unless it is itself infinite."""
    real = op.cast(x, working_type(x.type))
    peak = op.ReduceMax(real, axes, **how | {"keepdims": 1})
    shift = op.Where(op.IsInf(peak), 0, peak)
    logs = op.Log(op.ReduceSum(op.Exp(op.Sub(real, shift)), axes, **how))
    return op.cast(op.Add(logs, shift if how["keepdims"] else op.ReduceSum(shift, axes, **how)), x.type)


@rules.decomposes("ReduceMax", "ReduceMin")
def of_booleans(op: Builder, x: Value, axes: Value | None = None, **how: int) -> Value:
    """Counting gives the right answer for an empty set too."""
    if x.type is not ElementType.BOOL:
        raise Unsupported
    if op.node.op_type == "ReduceMax":
        return op.Greater(op.ReduceSum(op.Cast(x, to=ElementType.INT32), axes, **how), 0)
    return op.Equal(op.ReduceSum(op.Cast(op.Not(x), to=ElementType.INT32), axes, **how), 0)


@rules.decomposes(*(f"Reduce{kind}" for kind in _KINDS.split()))
def with_run_time_axes(
    op: Builder, x: Value, axes: Value | None = None, *, keepdims: int, **how: int
) -> Value:
    """Keeps the dims and drops them apart, so that the reduction has a rank whatever the axes are."""
    if keepdims or axes is None or axes.fact.value is not None or not length_of(axes):
        raise Unsupported
    return op.Squeeze(op.call(op.node.op, x, axes, keepdims=1, **how), axes)


@rules.decomposes("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
def with_any_number_of_axes(
    op: Builder, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value:
    """Each axis in turn is reduced, or else an axis of size 1 that stands in for it."""
    if not keepdims or axes is None or axes.fact.static_shape is not None:
        raise Unsupported
    listed = op.Reshape(op.Mod(op.cast(axes, ElementType.INT64), max(x.rank, 1)), [-1])
    for axis in range(x.rank):
        is_chosen = op.ReduceMax(op.Concat(op.Equal(listed, axis), [False], axis=0))
        if not noop_with_empty_axes:
            is_chosen = op.Or(is_chosen, op.Equal(op.Shape(listed), 0))
        before, size, after = op.Shape(x, end=axis), op.dims(op.dim(x, axis)), op.Shape(x, start=axis + 1)
        kept, reduced = op.Where(is_chosen, 1, size), op.Where(is_chosen, size, 1)
        parts = [op.ReduceProd(op.dims(before, 1)), reduced, op.ReduceProd(op.dims(kept, after))]
        x = op.call(op.node.op, op.Reshape(x, parts, allowzero=1), [1])
        x = op.Reshape(x, op.dims(before, kept, after), allowzero=1)
    return x
