"""Unique, for backends that can only sort. TopK is the sort, and keeps equal elements in order."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, normal_axis

rules = OpRules()


def _ascending(op: Builder, keys: Value) -> Value:
    return op.many("TopK", 2, keys, op.Shape(keys), largest=0)[1]


def _row_order(op: Builder, rows: Value) -> Value:
    """The lexicographic order: one stable sort for each column, from the last to the first."""
    if rows.shape[1] == 1:
        return _ascending(op, op.Squeeze(rows, [1]))

    def step(inner: Builder, done: Value, order: Value) -> list[Value]:
        column = inner.Gather(rows, inner.Sub(-1, done), axis=1)
        return [inner.Gather(order, _ascending(inner, inner.Gather(column, order)))]

    return op.loop(op.dim(rows, 1), [op.Range(0, op.dim(rows, 0), 1)], step)[0]


@rules.decomposes("Unique")
def unique(op: Builder, x: Value, *, axis: int | None, sorted: int) -> list[Value]:
    if x.type in (ElementType.STRING, ElementType.BOOL):
        raise Unsupported(f"{x.type} elements cannot be sorted")
    x, axis = (op.Reshape(x, [-1]), 0) if axis is None else (x, normal_axis(axis, x.rank))
    rows = op.Flatten(op.Transpose(x, perm=(axis, *(k for k in range(x.rank) if k != axis))), axis=1)
    order, count = _row_order(op, rows), op.dim(rows, 0)
    ranked, positions = op.Gather(rows, order), op.Range(0, count, 1)
    differs = op.Not(op.Equal(ranked, op.Gather(ranked, op.Max(op.Sub(positions, 1), 0))))
    changes = op.ReduceSum(op.cast(differs, ElementType.INT32), [1], keepdims=0)
    opens = op.Or(op.Greater(changes, 0), op.Equal(positions, 0))
    starts = op.Squeeze(op.NonZero(opens), [0])
    firsts = op.Gather(order, starts)
    counts = op.Sub(op.Slice(op.dims(starts, count), [1], [2**63 - 1]), starts)
    groups = op.Sub(op.CumSum(op.cast(opens, ElementType.INT64), op.constant(0)), 1)
    if not sorted:
        met = _ascending(op, firsts)
        firsts, counts = op.Gather(firsts, met), op.Gather(counts, met)
        groups = op.Gather(_ascending(op, met), groups)
    return [op.Gather(x, firsts, axis=axis), firsts, op.ScatterElements(order, order, groups), counts]
