"""Moves between [batch, length, heads * width] and [batch, heads, length, width]."""

from graphferry.errors import InvalidModelError
from graphferry.graph import Value
from graphferry.opset import Builder


def split_heads(op: Builder, x: Value, heads: int | None) -> Value:
    if x.rank != 3 or not heads or heads < 0 or (isinstance(x.shape[2], int) and x.shape[2] % heads):
        raise InvalidModelError(f"{x.name!r} {x.fact} cannot be split into {heads} heads")
    width = op.Div(op.dim(x, 2), heads)  # Not -1, which has no meaning when the sequence is empty.
    return op.Transpose(op.Reshape(x, [0, 0, heads, width]), perm=(0, 2, 1, 3))


def merge_heads(op: Builder, x: Value) -> Value:
    return op.Reshape(op.Transpose(x, perm=(0, 2, 1, 3)), [0, 0, op.Mul(op.dim(x, 1), op.dim(x, 3))])


def repeat_heads(op: Builder, x: Value, heads: Value) -> Value:
    """Repeat each head in its place, until there are `heads`."""
    times = op.Div(heads, op.dim(x, 1))
    if times.ints() == (1,):
        return x
    repeated = op.Expand(op.Unsqueeze(x, [2]), [1, 1, times, 1, 1])
    return op.Reshape(repeated, [op.dim(x, 0), heads, op.dim(x, 2), op.dim(x, 3)], allowzero=1)
