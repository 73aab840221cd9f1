"""Ops that cut, join, reorder and repeat elements."""

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Dim, ElementType, Expr, Fact, Node, Value, bounds, max_dim, min_dim
from graphferry.opset import Builder, OpRules, broadcast, length_of, normal_axes, normal_axis, unknown_shape
from graphferry.opset._facts.shapes import as_shape, dims_in, same_dim
from graphferry.opset._folding.piecewise import slice_ranges
from graphferry.opset._folding.policy import SMALL

rules = OpRules()

_ENDLESS = 2**31 - 1  # Exporters write the greatest int32 or int64 for "to the end".


@rules.facts("Transpose")
def transpose_facts(x: Value, *, perm: tuple[int, ...] | None) -> Fact:
    if not perm:
        return Fact(x.fact.type, x.shape[::-1])
    shape = unknown_shape(len(perm)) if x.fact.shape is None else x.shape
    if sorted(perm) != list(range(len(shape))):
        raise InvalidModelError(f"perm={list(perm)} is not an order of {len(shape)} axes")
    return Fact(x.fact.type, tuple(shape[axis] for axis in perm))


@rules.evaluates("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None) -> Array:
    return x.transpose(perm or None)


@rules.facts("Concat")
def concat_facts(*parts: Value, axis: int) -> Fact:
    ranks = {part.rank for part in parts if part.fact.shape is not None} or {parts[0].rank}
    if len(ranks) > 1:
        raise InvalidModelError(f"the ranks of its inputs differ: {sorted(ranks)}")
    rank = ranks.pop()
    axis = normal_axis(axis, rank)
    dims, *others = (list(part.fact.shape or unknown_shape(rank)) for part in parts)
    for shape in others:
        for k, dim in enumerate(shape):
            dims[k] = dims[k] + dim if k == axis else same_dim(dims[k], dim, f"the sizes of axis {k}")
    return Fact(parts[0].fact.type, tuple(dims))


@rules.evaluates("Concat")
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@rules.facts("Split")
def split_facts(x: Value, split: Value | None = None, *, axis: int, node: Node) -> list[Fact]:
    axis, count = normal_axis(axis, x.rank), len(node.outputs)
    total = x.shape[axis]
    if node.attributes.get("num_outputs", count) != count:
        raise InvalidModelError(f"num_outputs differs from its {count} outputs")
    if split is None:
        chunk = (total + count - 1) // count
        sizes = as_shape([chunk] * (count - 1) + [total - chunk * (count - 1)])
    else:
        sizes = as_shape(split.ints() or split.fact.dims or unknown_shape(count))
        same_dim(len(sizes), count, "the numbers of sizes and of outputs")
        same_dim(sum(sizes), total, "the sum of the sizes and the input")
    return [Fact(x.fact.type, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]


@rules.evaluates("Split")
def split(
    x: Array, split: Array | None = None, *, axis: int, num_outputs: int | None, node: Node
) -> list[Array]:
    count = num_outputs or len(node.outputs)
    ends = np.arange(1, count) * -(-x.shape[axis] // count) if split is None else np.cumsum(split)[:-1]
    return np.split(x, ends, axis)


@rules.facts("Slice")
def slice_facts(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Fact:
    if not _have_fixed_lengths(starts, ends):
        return Fact(x.fact.type, unknown_shape(x.rank))
    count = length_of(starts)
    sliced = range(count) if axes is None else axes.ints()
    if sliced is None:
        return Fact(x.fact.type, unknown_shape(x.rank))
    limits = dims_in(starts), dims_in(ends), (1,) * count if steps is None else dims_in(steps)
    if any(len(limit) != len(sliced) for limit in limits):
        raise InvalidModelError("starts, ends, axes and steps differ in length")
    dims = list(x.shape)
    for axis, start, end, step in zip(normal_axes(sliced, x.rank), *limits, strict=True):
        dims[axis] = _slice_length(dims[axis], start, end, step)
    return Fact(x.fact.type, tuple(dims))


def _have_fixed_lengths(starts: Value, ends: Value) -> bool:
    return starts.fact.static_shape is not None and ends.fact.static_shape is not None


def _slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if step == 0:
        raise InvalidModelError("a step is 0")
    if not isinstance(step, int):
        return Expr.unknown()
    last = size if step > 0 else size - 1
    first, stop = _position(start, size, 0, last), _position(end, size, 0 if step > 0 else -1, last)
    if first is None or stop is None:
        return Expr.unknown()
    if step > 0:
        return (max_dim(stop - first, 0) + step - 1) // step
    return min_dim(size, (max_dim(first - stop, 0) - step - 1) // -step)


def _position(index: Dim, size: Dim, least: int, most: Dim) -> Dim | None:
    """An index counted from the front and clamped, or None if its sign is not known."""
    low, high = bounds(index)
    if isinstance(size, Expr) and (low >= _ENDLESS or high <= -_ENDLESS):
        return most if low > 0 else least
    if low >= 0:
        return min_dim(index, most)
    return max_dim(index + size, least) if high < 0 else None


@rules.evaluates("Slice")
def slice_(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return x[np.ix_(*slice_ranges(x.shape, starts, ends, axes, steps))]


@rules.decomposes("Slice")
def slice_by_fixed_lengths(
    op: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    """Limits that were themselves sliced out of a table have a length that is known only at run time."""
    if _have_fixed_lengths(starts, ends):
        raise Unsupported
    if axes is not None:
        count = [length_of(axes)]
        return op.Slice(
            x, op.Reshape(starts, count), op.Reshape(ends, count), axes, steps and op.Reshape(steps, count)
        )

    def for_all_axes(limits: Value, default: int) -> Value:
        return op.Gather(op.dims(limits, [default] * x.rank), np.arange(x.rank))

    return op.Slice(
        x, for_all_axes(starts, 0), for_all_axes(ends, _ENDLESS), None, steps and for_all_axes(steps, 1)
    )


@rules.facts("Gather")
def gather_facts(x: Value, indices: Value, *, axis: int) -> Fact:
    """A fixed index out of range is refused here, since OpenVINO would give zeros for it."""
    axis, known = normal_axis(axis, x.rank), indices.fact.value
    if isinstance(size := x.shape[axis], int) and known and known.size <= SMALL:
        _check_indices(known.numpy(), size)
    return Fact(x.fact.type, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@rules.evaluates("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    _check_indices(indices, x.shape[axis])
    return np.asarray(x.take(indices, axis), x.dtype)


def _check_indices(indices: Array, size: int) -> None:
    for index in (indices.min(), indices.max()) if indices.size > 1 else indices.flat:
        if not -size <= index < size:
            raise InvalidModelError(f"the index {index} is out of range for an axis of size {size}")


@rules.facts("Expand")
def expand_facts(x: Value, shape: Value) -> Fact:
    return Fact(x.fact.type, broadcast(x.shape, as_shape(dims_in(shape))))


@rules.evaluates("Expand")
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.reshape(-1).tolist())))


@rules.facts("Tile")
def tile_facts(x: Value, repeats: Value) -> Fact:
    counts = as_shape(dims_in(repeats))
    shape = unknown_shape(len(counts)) if x.fact.shape is None else x.shape
    same_dim(len(counts), len(shape), "the number of repeats and the rank")
    return Fact(x.fact.type, tuple(dim * count for dim, count in zip(shape, counts, strict=True)))


@rules.evaluates("Tile")
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats.tolist())


@rules.decomposes("Tile")
def tile_by_expand(op: Builder, x: Value, repeats: Value) -> Value:
    """Each repeated axis gets a new one before it, along which it is broadcast."""
    repeats = op.cast(repeats, ElementType.INT64)
    counts = dims_in(repeats)
    if all(dim == 1 or count == 1 for dim, count in zip(x.shape, counts, strict=True)):
        return op.Expand(x, repeats)
    added: list[int] = []
    wanted: list[int | Value] = []
    for axis, count in enumerate(counts):
        if count != 1:
            added.append(len(wanted))
            wanted.append(op.Gather(repeats, [axis]))
        wanted.append(1)
    copies = op.Expand(op.Unsqueeze(x, added), op.dims(*wanted))
    return op.Reshape(copies, op.Mul(op.Shape(x), repeats), allowzero=1)
