"""The arithmetic of quantization, on blocks of the shape [outer, group, inner].

The elements along the middle axis share a scale and a zero point: weight = (code - zero) * scale.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from graphferry.graph import Array, ElementType

_STRETCHES = (0.92, 0.97, 1.03)  # Thirty in place of these three take only 1% more off the squared error.
_SMALLEST = {ElementType.FLOAT16: 2.0**-24, ElementType.BFLOAT16: 2.0**-126, ElementType.FLOAT: 2.0**-126}
_ROUNDING = {ElementType.FLOAT16: 2.0**-11, ElementType.BFLOAT16: 2.0**-8, ElementType.FLOAT: 2.0**-24}


class Grid(NamedTuple):
    """The scales and zero points of some groups, as float32 of the shape [outer, 1, inner]."""

    scales: Array
    zeros: Array


@contextmanager
def unbuffered() -> Iterator[None]:
    """Keep NumPy, on this thread, from copying broadcast rows into a buffer, which takes 40% of the time."""
    before = np.setbufsize(512)
    try:
        yield
    finally:
        np.setbufsize(before)


def extremes(block: Array) -> tuple[Array, Array]:
    """The least and the greatest element of each group, widened to include 0."""
    return block.min(1, keepdims=True, initial=0), block.max(1, keepdims=True, initial=0)


def spanning_grid(low: Array, high: Array, top: int, scale_type: ElementType) -> Grid:
    """The grid whose codes, from 0 to `top`, just span each group."""
    upwards = (high - low) * ((1 + _ROUNDING[scale_type]) / top) + _SMALLEST[scale_type] / 2
    scales = _stored(upwards, scale_type)
    return Grid(scales, np.rint(-low / scales).clip(0, top))


def searched_grid(
    block: Array, low: Array, high: Array, top: int, scale_type: ElementType, importance: Array | None
) -> Grid:
    """For each group the best of a few grids, each centred on it and then refitted by least squares.

    `importance` broadcasts to the block, and multiplies each squared error. It is at least 1.
    """
    spanning = np.maximum((high - low) / top, _SMALLEST[scale_type])
    stretches = np.array(_STRETCHES, np.float32).reshape(-1, 1, 1, 1)
    zeros = np.rint(top / 2 - (high + low) / 2 / spanning / stretches).clip(0, top)
    steps, overlaps, lengths = np.empty_like(block), np.empty_like(zeros), np.empty_like(zeros)
    for k, (inverse, least, most) in enumerate(
        zip(1 / (spanning * stretches), -zeros, top - zeros, strict=True)
    ):
        np.rint(np.multiply(block, inverse, out=steps), out=steps)
        np.maximum(np.minimum(steps, most, out=steps), least, out=steps)
        weighted = steps if importance is None else steps * importance
        overlaps[k], lengths[k] = _dot(block, weighted), _dot(steps, weighted)
    overlaps /= spanning
    ratios = overlaps / np.maximum(lengths, 1)
    explained = overlaps * ratios  # The squared error is the group's own square less this.
    is_best = explained == explained.max(0)
    for k in range(1, len(is_best)):  # Of equals, the first.
        is_best[k:] &= ~is_best[k - 1]
    return Grid(_stored(spanning * (ratios * is_best).sum(0), scale_type), (zeros * is_best).sum(0))


def encode(block: Array, grid: Grid, top: int, scratch: Array | None = None) -> Array:
    """The nearest code for each element, as uint8. `scratch` is overwritten, and may be the block."""
    levels: Array = np.multiply(block, 1 / grid.scales, out=scratch)
    levels += grid.zeros + 0.5
    return levels.clip(0, top, out=levels).astype(np.uint8)


def squared_sums(block: Array, codes: Array, grid: Grid) -> Array:
    """The sums of the squares of the errors and of the weights."""
    steps = block / grid.scales  # In units of the scale nothing overflows.
    errors, units = codes - grid.zeros - steps, np.square(grid.scales, dtype=np.float64)
    return np.array([(_dot(x, x) * units).sum() for x in (errors, steps)])


def _dot(a: Array, b: Array) -> Array:
    products: Array = np.einsum("ogi,ogi->oi", a, b)
    return products[:, None]


def _stored(scales: Array, type: ElementType) -> Array:
    """The scales as they will be once stored. None is 0."""
    rounded: Array = np.maximum(scales, _SMALLEST[type]).astype(type.dtype).astype(np.float32)
    return rounded
