"""Pieces of lowerings and decompositions that several backends or frontends need."""

from collections.abc import Callable, Sequence

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Value, bounds
from graphferry.opset._builder import Builder


def split_heads(op: Builder, x: Value, heads: int | None) -> Value:
    """Reshape [batch, length, heads * width] to [batch, heads, length, width]."""
    if x.rank != 3 or not heads or heads < 0 or (isinstance(x.shape[2], int) and x.shape[2] % heads):
        raise InvalidModelError(f"{x.name!r} {x.fact} cannot be split into {heads} heads")
    width = op.Div(op.dim(x, 2), heads)  # Not -1, which has no meaning when the sequence is empty.
    return op.Transpose(op.Reshape(x, [0, 0, heads, width]), perm=(0, 2, 1, 3))


def merge_heads(op: Builder, x: Value) -> Value:
    """Reshape [batch, heads, length, width] to [batch, length, heads * width]."""
    return op.Reshape(op.Transpose(x, perm=(0, 2, 1, 3)), [0, 0, op.Mul(op.dim(x, 1), op.dim(x, 3))])


def known_elements(vector: Value) -> Sequence[Dim] | None:
    """The elements of a small integer operand, if they are known at least as symbols."""
    return vector.ints() if vector.fact.dims is None else vector.fact.dims


def reachable_limit(op: Builder, start: Value, limit: Value, delta: Value) -> Value:
    """The limit of a Range, held at its start if the steps point away from it. All are scalars."""
    first, last, step = (known_elements(x) if x.type.is_integer else None for x in (start, limit, delta))
    if first and last and step and bounds((last[0] - first[0]) * step[0])[0] >= 0:
        return limit
    if (known := delta.array()) is not None:
        return op.call("Max" if known > 0 else "Min", start, limit)
    return op.Where(op.Greater(delta, 0), op.Max(start, limit), op.Min(start, limit))


def pad_then_crop(op: Builder, x: Value, pads: Value, grow: Callable[[Value], Value]) -> Value:
    """A Pad whose amounts may be negative, for a target whose own op, `grow(pads)`, only adds."""
    rank, pads = x.rank, op.cast(pads, ElementType.INT64)
    before, after = op.Slice(pads, [0], [rank]), op.Slice(pads, [rank], [2 * rank])
    first = op.Max(op.Neg(before), 0)
    return op.Slice(grow(op.Max(pads, 0)), first, op.Add(first, op.Add(op.Shape(x), op.Add(before, after))))
