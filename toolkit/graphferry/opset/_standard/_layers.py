"""Small things that the decompositions of layers share."""

from graphferry.graph import ElementType, Value
from graphferry.opset import Builder


def widened(op: Builder, x: Value) -> Value:
    """`x` as float32 or float64, in which squares and long sums do not overflow."""
    return x if x.type is ElementType.DOUBLE else op.cast(x, ElementType.FLOAT)


def per_channel(op: Builder, vector: Value, rank: int) -> Value:
    """A vector, shaped to broadcast along axis 1 of a tensor of this rank."""
    return op.Reshape(vector, [1, -1, *[1] * (rank - 2)]) if rank > 1 else vector
