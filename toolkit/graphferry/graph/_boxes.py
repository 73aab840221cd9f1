"""Boxes: the rectangular parts of a tensor in which large values are read and computed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TypeAlias

Box: TypeAlias = tuple[range, ...]
"""One range for each axis, with step 1."""


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def extent(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def index(box: Box) -> tuple[slice | EllipsisType, ...]:
    """The NumPy index of a box. It gives an array even for a scalar."""
    return (*(slice(r.start, r.stop) for r in box), ...)


def strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(box: Box, shape: Sequence[int]) -> range:
    """The flat positions from a box's first element to its last."""
    steps = strides(shape)
    first = sum(r.start * step for r, step in zip(box, steps, strict=True))
    last = sum((r.stop - 1) * step for r, step in zip(box, steps, strict=True))
    return range(first, last + 1)


def cover(flat: range, shape: Sequence[int]) -> Box:
    """The smallest contiguous box that holds a run of flat positions."""
    box: list[range] = []
    for dim, step in zip(shape, strides(shape), strict=True):
        inside_one = all(len(r) == 1 for r in box)
        box.append(range(flat[0] // step % dim, flat[-1] // step % dim + 1) if inside_one else range(dim))
    return tuple(box)


def partition(box: Box, limit: int) -> Iterator[Box]:
    """Cut a box, in row-major order, into boxes of at most `limit` elements."""
    shape = extent(box)
    if math.prod(shape) <= limit:
        yield box
        return
    axis, step = next((axis, step) for axis, step in enumerate(strides(shape)) if step <= limit)
    rows = limit // step
    for outer in itertools.product(*box[:axis]):
        for start in range(0, shape[axis], rows):
            yield (*(range(i, i + 1) for i in outer), box[axis][start : start + rows], *box[axis + 1 :])
