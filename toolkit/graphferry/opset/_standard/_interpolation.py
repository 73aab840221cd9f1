"""Sampling an image between its pixels."""

from collections.abc import Sequence
from typing import NamedTuple

from graphferry.graph import ElementType, Value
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


class Taps(NamedTuple):
    """The pixels along one axis that each point draws on, and their weights. Both are [points, taps]."""

    pixels: Value
    weights: Value


def taps_around(op: Builder, at: Value, mode: str) -> Taps:
    """The taps of a vector of coordinates. The pixels are floats, and may lie outside the image."""
    at = op.Unsqueeze(at, [1])
    if mode == "nearest":
        return Taps(op.Round(at), op.constant([[1]], at.type))
    pixels = op.Add(op.Floor(at), [0, 1] if mode == "linear" else [-1, 0, 1, 2])
    return Taps(pixels, (linear_weights if mode == "linear" else cubic_weights)(op, op.Sub(pixels, at)))


def clamped(op: Builder, pixels: Value, size: Value) -> Value:
    return op.Max(op.Min(pixels, op.Sub(size, 1)), 0)


def zero_outside(op: Builder, taps: Taps, size: Value) -> Taps:
    inside = clamped(op, taps.pixels, size)
    return Taps(inside, op.Where(op.Equal(taps.pixels, inside), taps.weights, 0))


def sample(op: Builder, x: Value, images: Value, axes: Sequence[Taps]) -> Value:
    """Interpolate [batch, channels, ...] at points, each in one of the images. Returns [points, channels]."""
    rows = op.Flatten(op.Transpose(x, perm=(0, *range(2, x.rank), 1)), axis=x.rank - 1)
    indices, weights = op.Unsqueeze(images, [1]), op.constant([[1]], x.type)
    for axis, taps in enumerate(axes, 2):  # Each tap so far combines with each tap of this axis.
        pixels = op.Unsqueeze(op.cast(taps.pixels, ElementType.INT64), [1])
        indices = op.Flatten(op.Add(op.Unsqueeze(op.Mul(indices, op.dim(x, axis)), [2]), pixels))
        weights = op.Flatten(
            op.Mul(op.Unsqueeze(weights, [2]), op.Unsqueeze(op.cast(taps.weights, x.type), [1]))
        )
    return op.ReduceSum(op.Mul(op.Gather(rows, indices), op.Unsqueeze(weights, [2])), [1], keepdims=0)
