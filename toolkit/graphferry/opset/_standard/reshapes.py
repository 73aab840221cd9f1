"""Ops that read a shape, or give the same elements another one."""

import math

import numpy as np

from graphferry.errors import InvalidModelError, Unknown
from graphferry.graph import Array, Dim, ElementType, Expr, Fact, Value, bounds
from graphferry.opset import Builder, OpRules, known_ints, length_of, normal_axes, size_of, unknown_shape
from graphferry.opset._facts.shapes import dims_in, same_dim
from graphferry.opset._facts.symbolic import fact_of_dims

rules = OpRules()


@rules.facts("Identity")
def identity_facts(x: Value) -> Fact:
    return x.fact


@rules.evaluates("Identity")
def identity(x: Array) -> Array:
    return x


@rules.facts("Shape")
def shape_facts(x: Value, *, start: int, end: int | None) -> Fact:
    if x.fact.shape is None:
        return Fact(ElementType.INT64, unknown_shape(1))
    dims = x.shape[start:end]
    return fact_of_dims(ElementType.INT64, (len(dims),), dims)


@rules.facts("Size")
def size_facts(x: Value) -> Fact:
    size = Expr.unknown() if x.fact.shape is None else size_of(x.shape)
    return fact_of_dims(ElementType.INT64, (), (size,))


@rules.decomposes("Size")
def size(op: Builder, x: Value) -> Value:
    return op.ReduceProd(op.Shape(x), [0], keepdims=0)


@rules.facts("Reshape")
def reshape_facts(x: Value, shape: Value, *, allowzero: int) -> Fact:
    """A symbolic dim in the target is taken at its word, though at 0 it would copy the input's."""
    source, wanted = x.fact.shape, dims_in(shape)
    if wanted.count(-1) > 1 or any(bounds(dim)[1] < -1 for dim in wanted):
        raise InvalidModelError(f"{list(wanted)} is not a shape")
    dims: list[Dim] = []
    for axis, dim in enumerate(wanted):
        if dim == 0 and not allowzero:
            if source is not None and axis >= len(source):
                raise InvalidModelError(f"{list(wanted)} copies an axis that the input lacks")
            dims.append(Expr.unknown() if source is None else source[axis])
        else:
            dims.append(dim if bounds(dim)[0] >= 0 else Expr.unknown())
    if source is not None and -1 in wanted:
        axis = wanted.index(-1)
        if (rest := size_of(dims[:axis] + dims[axis + 1 :])) != 0:
            dims[axis] = size_of(source) // rest
    if source is not None:
        same_dim(size_of(source), size_of(dims), f"the sizes of the input and of the shape {list(wanted)}")
    return Fact(x.fact.type, tuple(dims))


@rules.evaluates("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int) -> Array:
    wanted = shape.reshape(-1).tolist()
    return x.reshape(
        [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(wanted)]
    )


@rules.facts("Flatten")
def flatten_facts(x: Value, *, axis: int) -> Fact:
    if x.fact.shape is None:
        return Fact(x.fact.type, unknown_shape(2))
    if abs(axis) > x.rank:
        raise InvalidModelError(f"axis {axis} is out of range for rank {x.rank}")
    return Fact(x.fact.type, (size_of(x.shape[:axis]), size_of(x.shape[axis:])))


@rules.evaluates("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@rules.decomposes("Flatten")
def flatten_by_reshape(op: Builder, x: Value, *, axis: int) -> Value:
    rows, columns = flatten_facts(x, axis=axis).shape or ()
    if isinstance(columns, int) and columns:
        return op.Reshape(x, [-1, columns])
    if isinstance(rows, int) and rows:
        return op.Reshape(x, [rows, -1])
    sizes = [op.ReduceProd(part, [0]) for part in (op.Shape(x, end=axis), op.Shape(x, start=axis))]
    return op.Reshape(x, sizes, allowzero=1)


@rules.facts("Squeeze")
def squeeze_facts(x: Value, axes: Value | None = None) -> Fact:
    if axes is None or not length_of(axes):
        if any(isinstance(dim, Expr) and bounds(dim)[0] <= 1 for dim in x.shape):
            raise Unknown("a free dim may be 1")
        return Fact(x.fact.type, tuple(dim for dim in x.shape if dim != 1))
    if axes.fact.value is None:
        return Fact(x.fact.type, unknown_shape(x.rank - length_of(axes)))
    dropped = normal_axes(set(known_ints(axes)), x.rank)
    for axis in dropped:
        same_dim(x.shape[axis], 1, f"the size of the squeezed axis {axis} and 1")
    return Fact(x.fact.type, tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped))


@rules.evaluates("Squeeze")
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None or not axes.size else tuple(set(axes.reshape(-1).tolist())))


def _among(op: Builder, axes: Value, rank: int) -> Value:
    """For each axis of a rank, 1 if it is one of `axes` and else 0."""
    chosen = op.Mod(op.Reshape(op.cast(axes, ElementType.INT64), [-1, 1]), rank)
    return op.ReduceMax(op.cast(op.Equal(chosen, np.arange(rank)), ElementType.INT64), [0], keepdims=0)


@rules.decomposes("Squeeze")
def squeeze_by_reshape(op: Builder, x: Value, axes: Value | None = None) -> Value:
    """With axes that are known only at run time, this still has a fixed rank."""
    if axes is None or not length_of(axes):
        rank = len(squeeze_facts(x).shape or ())
        kept = op.dims([axis for axis, dim in enumerate(x.shape) if dim != 1])
    else:
        rank = x.rank - length_of(axes)
        passed = op.CumSum(op.Sub(1, _among(op, axes, x.rank)), op.constant(0))
        earlier = op.LessOrEqual(passed, np.arange(rank).reshape(-1, 1))
        kept = op.ReduceSum(op.cast(earlier, ElementType.INT64), [1], keepdims=0)
    return op.Reshape(x, op.Gather(op.Shape(x), kept) if rank else [], allowzero=1)


@rules.facts("Unsqueeze")
def unsqueeze_facts(x: Value, axes: Value) -> Fact:
    rank = x.rank + length_of(axes)
    if axes.fact.value is None:
        return Fact(x.fact.type, unknown_shape(rank))
    added, rest = normal_axes(known_ints(axes), rank), iter(x.shape)
    return Fact(x.fact.type, tuple(1 if axis in added else next(rest) for axis in range(rank)))


@rules.evaluates("Unsqueeze")
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, tuple(axes.reshape(-1).tolist()))


@rules.decomposes("Unsqueeze")
def unsqueeze_by_reshape(op: Builder, x: Value, axes: Value) -> Value:
    is_old = op.Sub(1, _among(op, axes, x.rank + length_of(axes)))
    sources = op.Mul(op.CumSum(is_old, op.constant(0)), is_old)
    return op.Reshape(x, op.Gather(op.dims(1, op.Shape(x)), sources), allowzero=1)
