"""Ops that reshape, cut, join, reorder and repeat elements."""

from collections.abc import Sequence

from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target, length_of, normal_axis

lowers = Lowerings()


@lowers("Shape")
def shape(ir: Target, x: Value, *, start: int, end: int | None) -> Value:
    whole = ir.ShapeOf(x, output_type="i64", out=ElementType.INT64)
    if start == 0 and end is None:
        return whole
    if x.fact.shape is None:
        return ir.Slice(whole, [start], [2**31 - 1 if end is None else end], [1])
    return ir.Gather(whole, ir.op.dims(range(x.rank)[start:end]), 0, batch_dims=0)


@lowers("Reshape")
def reshape(ir: Target, x: Value, shape: Value, *, allowzero: int) -> Value:
    return ir.Reshape(x, shape, special_zero=not allowzero)


@lowers("Squeeze")
def squeeze(ir: Target, x: Value, axes: Value | None = None) -> Value:
    return ir.Squeeze(x) if axes is None else ir.Squeeze(x, axes)


@lowers("Unsqueeze")
def unsqueeze(ir: Target, x: Value, axes: Value) -> Value:
    return ir.Unsqueeze(x, axes)


@lowers("Transpose")
def transpose(ir: Target, x: Value, *, perm: tuple[int, ...] | None) -> Value:
    return ir.Transpose(x, ir.op.dims(perm or range(x.rank)[::-1]))


@lowers("Concat")
def concat(ir: Target, *parts: Value, axis: int) -> Value:
    return ir.Concat(*parts, axis=axis)


@lowers("Split")
def split(
    ir: Target, x: Value, sizes: Value | None = None, *, axis: int, num_outputs: int | None
) -> Sequence[Value]:
    op, facts = ir.op, [Fact(x.type)] * len(ir.node.outputs)
    if sizes is None:
        chunk = op.Div(op.Add(op.dim(x, axis), len(facts) - 1), len(facts))
        sizes = op.dims(*[chunk] * (len(facts) - 1), -1)
    return ir.many("VariadicSplit", facts, x, axis, sizes)


@lowers("Slice")
def slice_(
    ir: Target, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    count = length_of(starts)
    steps = steps or ir.op.constant([1] * count, starts.type)
    return ir.Slice(x, starts, ends, steps, axes or ir.op.dims(range(count)))


@lowers("Gather")
def gather(ir: Target, x: Value, indices: Value, *, axis: int) -> Value:
    return ir.Gather(x, indices, axis if x.fact.shape is None else normal_axis(axis, x.rank), batch_dims=0)


@lowers("Expand")
def expand(ir: Target, x: Value, shape: Value) -> Value:
    return ir.Broadcast(x, shape, mode="bidirectional")


@lowers("Tile")
def tile(ir: Target, x: Value, repeats: Value) -> Value:
    return ir.Tile(x, repeats)


@lowers("Range")
def range_(ir: Target, start: Value, limit: Value, delta: Value) -> Value:
    return ir.Range(*(ir.op.Reshape(x, []) for x in (start, limit, delta)), output_type=start.type)
