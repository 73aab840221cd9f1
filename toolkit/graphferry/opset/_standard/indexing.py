"""Ops that read elements by position, or find positions."""

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Array, ElementType, Expr, Fact, Shape, Value
from graphferry.opset import Builder, OpRules, known_dim, normal_axis, size_of, unknown_shape
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard.padding import zero

rules = OpRules()

_INT64 = ElementType.INT64


def positions(op: Builder, count: Value | int, axis: int, rank: int) -> Value:
    """0, 1, ... up to `count`, lying along one axis of a tensor whose others have size 1."""
    return op.Unsqueeze(op.Range(0, count, op.constant(1)), [k for k in range(rank) if k != axis])


def from_front(op: Builder, indices: Value, sizes: Value) -> Value:
    """Indices as int64, with the negative ones counted from the front."""
    indices = op.cast(indices, _INT64)
    return op.Where(op.Less(indices, 0), op.Add(indices, sizes), indices)


@rules.facts("GatherElements")
def gather_elements_facts(x: Value, indices: Value, *, axis: int) -> Fact:
    if x.fact.shape is not None and indices.fact.shape is not None:
        normal_axis(axis, x.rank)
        same_dim(x.rank, indices.rank, "the ranks of the data and of the indices")
    return Fact(x.fact.type, unknown_shape(x.rank) if indices.fact.shape is None else indices.shape)


@rules.evaluates("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return np.asarray(x[coordinates(indices, axis)])


def coordinates(indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index that GatherElements and ScatterElements mean."""
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


@rules.decomposes("GatherElements")
def gather_elements_from_flat(op: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    axis, offsets = normal_axis(axis, x.rank), op.constant(0)
    for k in range(x.rank):
        size = op.dim(x, k)
        along = from_front(op, indices, size) if k == axis else positions(op, op.dim(indices, k), k, x.rank)
        offsets = op.Add(op.Mul(offsets, size), along)
    return op.Gather(op.Reshape(x, [-1]), offsets)


@rules.facts("GatherND")
def gather_nd_facts(x: Value, indices: Value, *, batch_dims: int) -> Fact:
    depth = batch_dims + known_dim(indices, -1)
    if depth > x.rank or not 0 <= batch_dims < indices.rank:
        raise InvalidModelError(f"its indices address {depth} axes, and the data has {x.rank}")
    return Fact(x.fact.type, indices.shape[:-1] + x.shape[depth:])


@rules.evaluates("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    found = x[(*batches, *np.moveaxis(indices, -1, 0))]
    return np.broadcast_to(found, indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@rules.decomposes("GatherND")
def gather_nd_from_rows(op: Builder, x: Value, indices: Value, *, batch_dims: int) -> Value:
    rows, offsets = as_rows(op, x, indices, batch_dims)
    return op.Gather(rows, offsets)


def as_rows(op: Builder, x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """`x` with the axes that tuples of indices address made one, and each tuple as a position on it."""
    depth, count = batch_dims + known_dim(indices, -1), op.constant(1)
    offsets = op.Expand(op.constant(0), op.Shape(indices, end=-1))
    for k in range(depth):
        size = op.dim(x, k)
        if k < batch_dims:
            along = positions(op, size, k, indices.rank - 1)
        else:
            along = from_front(op, op.Gather(indices, k - batch_dims, axis=-1), size)
        offsets, count = op.Add(op.Mul(offsets, size), along), op.Mul(count, size)
    return op.Reshape(x, op.dims(count, op.Shape(x, start=depth)), allowzero=1), offsets


@rules.facts("NonZero")
def non_zero_facts(x: Value) -> Fact:
    rank = Expr.unknown() if x.fact.shape is None else x.rank
    return Fact(_INT64, (rank, Expr.unknown()))


@rules.evaluates("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x != zero(x.dtype)).T.astype(np.int64)


@rules.facts("Compress")
def compress_facts(x: Value, condition: Value, *, axis: int | None) -> Fact:
    known = condition.array()
    count = Expr.unknown() if known is None else int(np.count_nonzero(known))
    if axis is None:
        return Fact(x.fact.type, (count,))
    axis = normal_axis(axis, x.rank)
    return Fact(x.fact.type, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


@rules.evaluates("Compress")
def compress(x: Array, condition: Array, *, axis: int | None) -> Array:
    return np.compress(condition, x, axis)


@rules.decomposes("Compress")
def compress_by_gather(op: Builder, x: Value, condition: Value, *, axis: int | None) -> Value:
    known = condition.array()
    chosen = op.Squeeze(op.NonZero(condition), [0]) if known is None else np.flatnonzero(known)
    return op.Gather(op.Reshape(x, [-1]), chosen) if axis is None else op.Gather(x, chosen, axis=axis)


@rules.facts("Unique")
def unique_facts(x: Value, *, axis: int | None) -> list[Fact]:
    count = Expr.unknown()
    shape: Shape
    if axis is None:
        shape, total = (count,), Expr.unknown() if x.fact.shape is None else size_of(x.shape)
    else:
        axis = normal_axis(axis, x.rank)
        shape, total = (*x.shape[:axis], count, *x.shape[axis + 1 :]), x.shape[axis]
    return [Fact(x.fact.type, shape), *(Fact(_INT64, (size,)) for size in (count, total, count))]


@rules.facts("Trilu", "ReverseSequence")
def same_facts(x: Value, operand: Value | None = None) -> Fact:
    if x.fact.shape is not None and x.rank < 2:
        raise InvalidModelError("its input needs at least two axes")
    return x.fact.without_value()


@rules.evaluates("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    diagonals = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    limit = 0 if k is None else k.item()
    return np.where(diagonals >= limit if upper else diagonals <= limit, x, zero(x.dtype))


@rules.decomposes("Trilu")
def trilu_by_mask(op: Builder, x: Value, k: Value | None = None, *, upper: int) -> Value:
    rows, columns = positions(op, op.dim(x, -2), 0, 2), positions(op, op.dim(x, -1), 1, 2)
    limit = 0 if k is None else op.Reshape(op.cast(k, _INT64), [])
    kept = op.call("GreaterOrEqual" if upper else "LessOrEqual", op.Sub(columns, rows), limit)
    return op.And(kept, x) if x.type is ElementType.BOOL else op.Where(kept, x, zero(x.type.dtype))


@rules.decomposes("ReverseSequence")
def reverse_sequence(op: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidModelError("batch_axis and time_axis must be 0 and 1, in either order")
    times = positions(op, op.dim(x, time_axis), time_axis, x.rank)
    ends = op.Unsqueeze(op.cast(lengths, _INT64), [k for k in range(x.rank) if k != batch_axis])
    sources = op.Where(op.Less(times, ends), op.Sub(op.Sub(ends, 1), times), times)
    return op.GatherElements(x, op.Expand(sources, op.Shape(x)), axis=time_axis)


@rules.facts("OneHot")
def one_hot_facts(indices: Value, depth: Value, values: Value, *, axis: int) -> Fact:
    axis = normal_axis(axis, indices.rank + 1)
    (classes,) = depth.ints() or depth.fact.dims or unknown_shape(1)
    if isinstance(classes, int) and classes < 0:
        raise InvalidModelError(f"its depth is {classes}")
    return Fact(values.fact.type, (*indices.shape[:axis], classes, *indices.shape[axis:]))


@rules.decomposes("OneHot")
def one_hot(op: Builder, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    rank = indices.rank + 1
    axis, count = normal_axis(axis, rank), op.Reshape(op.cast(depth, _INT64), [])
    hot = op.Equal(op.Unsqueeze(from_front(op, indices, count), [axis]), positions(op, count, axis, rank))
    return op.Gather(values, op.cast(hot, ElementType.INT32))
