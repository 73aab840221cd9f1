"""The rotary embedding inside onnxruntime's attention ops."""

from graphferry.graph import Value
from graphferry.opset import Builder, known_dim


def rotated(op: Builder, x: Value, cos: Value, sin: Value, positions: Value, **settings: int) -> Value:
    """The tables say how much of each head turns."""
    return op.RotaryEmbedding(x, cos, sin, positions, rotary_embedding_dim=2 * known_dim(cos, 1), **settings)
