"""What onnxruntime's attention ops all do with their heads."""

from graphferry.errors import InvalidModelError
from graphferry.graph import Value
from graphferry.opset import Builder, known_dim


def by_head(op: Builder, x: Value, heads: int) -> Value:
    """From [batch, length, heads * width] to [batch, heads, length, width]."""
    if heads < 1:
        raise InvalidModelError(f"it has {heads} heads")
    return op.Transpose(op.Reshape(x, [0, 0, heads, op.Div(op.dim(x, 2), heads)]), perm=(0, 2, 1, 3))


def by_token(op: Builder, x: Value) -> Value:
    return op.Reshape(op.Transpose(x, perm=(0, 2, 1, 3)), [0, 0, op.Mul(op.dim(x, 1), op.dim(x, 3))])


def rotated(op: Builder, x: Value, cos: Value, sin: Value, positions: Value, **settings: int) -> Value:
    """The tables say how much of each head turns."""
    return op.RotaryEmbedding(x, cos, sin, positions, rotary_embedding_dim=2 * known_dim(cos, 1), **settings)
