"""The weights that interpolation gives to a sample, by its distance in pixels."""

from graphferry.graph import Value
from graphferry.opset import Builder


def linear_weights(op: Builder, distance: Value) -> Value:
    return op.Max(op.Sub(1, op.Abs(distance)), 0)


def cubic_weights(op: Builder, distance: Value, a: float = -0.75) -> Value:
    """Keys' cubic convolution kernel."""
    d = op.Min(op.Abs(distance), 2)
    near = op.Add(op.Mul(op.Mul(op.Sub(op.Mul(d, a + 2), a + 3), d), d), 1)
    beyond = op.Sub(d, 2)
    far = op.Mul(op.Mul(op.Sub(d, 1), a), op.Mul(beyond, beyond))
    return op.Where(op.Less(d, 1), near, far)
