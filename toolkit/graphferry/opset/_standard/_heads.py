"""Shares the heads of keys and values among those of queries."""

from graphferry.graph import Value
from graphferry.opset import Builder


def repeat_heads(op: Builder, x: Value, heads: Value) -> Value:
    """Repeat each head in its place, until there are `heads`."""
    times = op.Div(heads, op.dim(x, 1))
    if times.ints() == (1,):
        return x
    repeated = op.Expand(op.Unsqueeze(x, [2]), [1, 1, times, 1, 1])
    return op.Reshape(repeated, [op.dim(x, 0), heads, op.dim(x, 2), op.dim(x, 3)], allowzero=1)
