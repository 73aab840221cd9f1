"""The ops with which the reader spells what the port map of a Loop or a TensorIterator says."""

from graphferry.errors import Unsupported
from graphferry.graph import Value, bounds
from graphferry.opset import Builder, normal_axis
from graphferry_ir._ops._rules import FAR, INT64, IrRules, moved, scalar

rules = IrRules()


@rules.reads("TripCount")
def trip_count(op: Builder, count: Value) -> Value:
    """A negative count sets no limit."""
    count = op.cast(scalar(op, count), INT64)
    if count.fact.dims and bounds(count.fact.dims[0])[0] >= 0:
        return count
    return op.Where(op.Less(count, 0), FAR, count)


def _is_backward(
    x: Value, axis: int, start: int = 0, end: int = -1, stride: int = 1, part_size: int = 1
) -> bool:
    """Whether the parts run from the end. They must cover the whole axis, as the runtime assumes."""
    first, last = (end, start) if stride < 0 else (start, end)
    size = x.shape[normal_axis(axis, x.rank)]
    if (
        first != 0
        or (last not in (-1, size, size - 1) and isinstance(size, int))
        or abs(stride) != part_size
        or not stride
    ):
        raise Unsupported("the parts that its loop takes must follow each other and cover their axis")
    return stride < 0


@rules.reads("PartCount")
def part_count(op: Builder, x: Value, *, axis: int, **slicing: int) -> Value:
    _is_backward(x, axis, **slicing)
    return op.Div(op.dim(x, axis), slicing.get("part_size", 1))


@rules.reads("Part")
def part(op: Builder, x: Value, iteration: Value, *, axis: int, **slicing: int) -> Value:
    """What one iteration takes of a sliced input. It keeps its axis."""
    size = slicing.get("part_size", 1)
    first = op.Mul(op.Sub(-1, iteration) if _is_backward(x, axis, **slicing) else iteration, size)
    return op.Gather(x, op.Add(first, op.Range(op.constant(0), size, 1)), axis=axis)


@rules.reads("Joined")
def joined(
    op: Builder, rows: Value, *, axis: int, stride: int = 1, start: int = 0, end: int = -1, part_size: int = 1
) -> Value:
    """The results of all iterations, which come stacked, end to end along one of their axes."""
    axis = normal_axis(axis, rows.rank - 1)
    rows = moved(op, op.Slice(rows, [-1], [-FAR], [0], [-1]) if stride < 0 else rows, 0, 1, axis)
    if rows.shape[axis + 1] == 1:
        return op.Squeeze(rows, [axis + 1])
    length = op.Mul(op.dim(rows, axis), op.dim(rows, axis + 1))
    return op.Reshape(
        rows, op.dims(op.Shape(rows, end=axis), length, op.Shape(rows, start=axis + 2)), allowzero=1
    )
