"""Ops that gather, scatter, search and sort."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_ints, normal_axis
from graphferry_ir._ops._rules import INT64, IrRules, axis_of, chosen, converted, moved, scalar

rules = IrRules()

_REDUCTIONS = {"none": "none", "copy": "none", "sum": "add", "prod": "mul", "min": "min", "max": "max"}


def _indices(op: Builder, x: Value) -> Value:
    return x if x.fact.type is ElementType.INT32 else op.cast(x, INT64)


@rules.reads("Gather")
def gather(op: Builder, x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    along = axis_of(axis, x)
    if not (batch := batch_dims + indices.rank if batch_dims < 0 else batch_dims):
        return op.Gather(x, _indices(op, indices), axis=along)
    places = op.Unsqueeze(op.cast(indices, INT64), [-1])
    picked = op.GatherND(moved(op, x, along, 1, batch), places, batch_dims=batch)
    return moved(op, picked, batch, indices.rank - batch, along)


@rules.reads("GatherElements")
def gather_elements(op: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return op.GatherElements(x, _indices(op, indices), axis=axis)


@rules.reads("GatherND")
def gather_nd(op: Builder, x: Value, indices: Value, *, opset: int, batch_dims: int = 0) -> Value:
    """Before opset 8 the axes of the batch become one."""
    y = op.GatherND(x, op.cast(indices, INT64), batch_dims=batch_dims)
    return op.Reshape(y, op.dims(-1, op.Shape(y, start=batch_dims))) if opset < 8 and batch_dims > 1 else y


@rules.reads("ScatterNDUpdate")
def scatter_nd(op: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if reduction == "sub":
        updates, reduction = op.Neg(updates), "sum"
    if updates.fact.shape == (1,) and indices.fact.shape == (x.rank,):
        updates = scalar(op, updates)
    return op.ScatterND(
        x, op.cast(indices, INT64), updates, reduction=chosen("reduction", reduction, _REDUCTIONS)
    )


@rules.reads("ScatterElementsUpdate")
def scatter_elements(
    op: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    axis: Value,
    *,
    reduction: str = "none",
    use_init_val: bool = True,
) -> Value:
    along, indices = axis_of(axis, x), _indices(op, indices)

    def scattered(into: Value, values: Value, how: str) -> Value:
        return op.ScatterElements(
            into, indices, values, axis=along, reduction=chosen("reduction", how, _REDUCTIONS)
        )

    def filled(number: int, like: Value) -> Value:
        return op.Expand(op.constant(number, x.type), op.Shape(like))

    if not use_init_val and reduction not in (
        "none",
        "copy",
    ):  # First, put what changes nothing in their place.
        x = scattered(
            x, updates if reduction in ("min", "max") else filled(reduction == "prod", updates), "none"
        )
    if reduction != "mean":
        return scattered(x, updates, reduction)
    if not x.type.is_float:
        raise Unsupported("a mean of integers is not supported")
    counts = scattered(filled(int(use_init_val), x), filled(1, updates), "sum")
    return op.Div(scattered(x, updates, "sum"), op.Max(counts, 1))


@rules.reads("ScatterUpdate")
def scatter_update(op: Builder, x: Value, indices: Value, updates: Value, axis: Value) -> Value:
    along, places = axis_of(axis, x), op.Unsqueeze(op.cast(indices, INT64), [-1])
    y = op.ScatterND(moved(op, x, along, 1, 0), places, moved(op, updates, along, indices.rank, 0))
    return moved(op, y, 0, 1, along)


@rules.reads("SliceScatter")
def slice_scatter(
    op: Builder, x: Value, updates: Value, start: Value, stop: Value, step: Value, axes: Value | None = None
) -> Value:
    places = op.Reshape(op.Range(0, op.Size(x), 1), op.Shape(x), allowzero=1)
    places = op.Slice(places, op.dims(start), op.dims(stop), axes and op.dims(axes), op.dims(step))
    flat = op.ScatterElements(*(op.Reshape(value, [-1]) for value in (x, places, updates)))
    return op.Reshape(flat, op.Shape(x), allowzero=1)


@rules.reads("OneHot")
def one_hot(
    op: Builder,
    indices: Value,
    depth: Value,
    on: Value,
    off: Value,
    *,
    axis: int,
    negative_indices_mode: str = "ignore_negative",
) -> Value:
    indices, depth = op.cast(indices, INT64), op.cast(scalar(op, depth), INT64)
    if chosen("negative_indices_mode", negative_indices_mode, {"ignore_negative": False, "normalize": True}):
        indices = op.Where(op.Less(indices, 0), op.Add(indices, depth), indices)
    behind = -1 - axis if axis < 0 else indices.rank - normal_axis(axis, indices.rank + 1)
    classes = op.Reshape(op.Range(0, depth, 1), [-1] + [1] * min(behind, 64))
    return op.Where(op.Equal(op.Unsqueeze(indices, [axis]), classes), on, off)


@rules.reads("NonZero")
def non_zero(op: Builder, x: Value, *, output_type: ElementType = INT64) -> Value:
    return converted(op, op.NonZero(op.Reshape(x, [1]) if x.fact.shape == () else x), output_type)


@rules.reads("TopK")
def top_k(
    op: Builder,
    x: Value,
    k: Value,
    *,
    axis: int,
    mode: str,
    sort: str,
    stable: bool = False,
    index_element_type: ElementType = ElementType.INT32,
) -> Sequence[Value]:
    """ONNX's is always stable. Here k may exceed the length of the axis."""
    count, largest = op.Min(op.dims(k), op.dim(x, axis)), chosen("mode", mode, {"max": 1, "min": 0})
    values, indices = op.many("TopK", 2, x, count, axis=axis, largest=largest)
    if chosen("sort", sort, {"index": True, "value": False, "none": False}):
        indices, order = op.many("TopK", 2, indices, count, axis=axis, largest=0)
        values = op.GatherElements(values, order, axis=axis)
    return values, converted(op, indices, index_element_type)


@rules.reads("Unique")
def unique(
    op: Builder,
    x: Value,
    axis: Value | None = None,
    *,
    sorted: bool = True,
    index_element_type: ElementType = INT64,
    count_element_type: ElementType = INT64,
) -> Sequence[Value]:
    values, *rest = op.many("Unique", 4, x, axis=axis and axis_of(axis, x), sorted=int(sorted))
    types = index_element_type, index_element_type, count_element_type
    return [values, *(converted(op, value, type) for value, type in zip(rest, types, strict=True))]


@rules.reads("CumSum")
def cum_sum(
    op: Builder, x: Value, axis: Value | None = None, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    along = op.cast(scalar(op, axis), INT64) if axis else op.constant(0)
    return op.CumSum(x, along, exclusive=int(exclusive), reverse=int(reverse))


def _count_below(op: Builder, limits: Value, x: Value, *, or_equal: bool) -> Value:
    """For each element of `x`, how many along the last axis of `limits` lie below it."""
    if limits.type is not x.type:
        limits, x = op.cast(limits, ElementType.DOUBLE), op.cast(x, ElementType.DOUBLE)
    is_below = op.call("LessOrEqual" if or_equal else "Less", limits, op.Unsqueeze(x, [-1]))
    return op.ReduceSum(op.Cast(is_below, to=INT64), [-1], keepdims=0)


@rules.reads("Bucketize")
def bucketize(
    op: Builder, x: Value, limits: Value, *, output_type: ElementType = INT64, with_right_bound: bool = True
) -> Value:
    return converted(op, _count_below(op, limits, x, or_equal=not with_right_bound), output_type)


@rules.reads("SearchSorted")
def search_sorted(
    op: Builder, limits: Value, x: Value, *, output_type: ElementType = INT64, right_mode: bool = False
) -> Value:
    limits = op.Unsqueeze(limits, [-2]) if limits.rank > 1 else limits
    return converted(op, _count_below(op, limits, x, or_equal=right_mode), output_type)


def _rows(op: Builder, table: Value, indices: Value, weights: Value | None) -> Value:
    rows = op.Gather(table, _indices(op, indices))
    return op.Mul(rows, op.Unsqueeze(weights, range(1 - table.rank, 0))) if weights else rows


@rules.reads("EmbeddingBagPackedSum", "EmbeddingBagPacked")
def packed_bags(
    op: Builder, table: Value, indices: Value, weights: Value | None = None, *, reduction: str = "sum"
) -> Value:
    reduce = chosen("reduction", reduction, {"sum": "ReduceSum", "mean": "ReduceMean"})
    return op.call(reduce, _rows(op, table, indices, weights), [1], keepdims=0)


@rules.reads("EmbeddingBagOffsetsSum", "EmbeddingBagOffsets")
def bags_at_offsets(
    op: Builder,
    table: Value,
    indices: Value,
    offsets: Value,
    default: Value | None = None,
    weights: Value | None = None,
    *,
    reduction: str = "sum",
) -> Value:
    """An empty bag gives the row `default`, or zeros if that is -1."""
    starts, count = op.cast(offsets, INT64), op.dim(indices, 0)
    bags = _count_below(op, starts, op.Range(0, count, 1), or_equal=True)  # 0 is before the first bag.
    zeros = op.Expand(
        op.constant(0, table.type), op.dims(op.Add(op.dim(starts, 0), 1), op.Shape(table, start=1))
    )
    sums = op.ScatterND(zeros, op.Unsqueeze(bags, [1]), _rows(op, table, indices, weights), reduction="add")
    y = op.Slice(sums, [1], op.Shape(sums, end=1))
    ends = op.Slice(op.dims(starts, count), [1], op.Shape(sums, end=1))
    sizes = op.Unsqueeze(op.Sub(ends, starts), range(1, table.rank))
    if chosen("reduction", reduction, {"sum": False, "mean": True}):
        y = op.Div(y, op.cast(op.Max(sizes, 1), table.type))
    if default is None or known_ints(default) == (-1,):
        return y
    return op.Where(op.Equal(sizes, 0), op.Gather(table, scalar(op, default)), y)
