"""Layouts: how the bytes of a packed constant stand for its elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    """The storage of a constant that is not a plain array: sub-byte, quantized, or both."""

    format: str
    """The element type of the stored codes, such as "int4", or a format of blocks, such as "gguf:q4_0"."""
    shape: tuple[int, ...]
    """The logical shape, which need not be that of the tensor that holds the bytes."""
    block: tuple[int, ...]
    """The shape of a box of elements that share a scale. It is all ones where nothing is shared."""

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of blocks along each axis. The last on an axis may be short."""
        return tuple(-(-dim // max(size, 1)) for dim, size in zip(self.shape, self.block, strict=True))

    def transposed(self, perm: Sequence[int]) -> Layout:
        """The layout with its axes in another order."""
        shape, block = (tuple(sizes[axis] for axis in perm) for sizes in (self.shape, self.block))
        return Layout(self.format, shape, block)

    def reshaped(self, shape: Sequence[int]) -> Layout | None:
        """The layout under another shape of the same size, or None if a block would not stay a box."""
        if 0 in shape:
            return None
        runs, block = self._runs(), []
        for dim in reversed(shape):
            if (size := _take(runs, dim)) is None:
                return None
            block.append(size)
        return Layout(self.format, tuple(shape), tuple(reversed(block)))

    def _runs(self) -> list[_Run]:
        """The row-major order as nested runs, outermost first, whatever axes they are cut into."""
        runs: list[_Run] = []
        for dim, size in zip(self.shape, map(min, self.block, self.shape), strict=True):
            for run in [_Run(dim, size)] if dim % size else [_Run(dim // size, 1), _Run(size, size)]:
                if run.length == 1:
                    continue
                if runs and (runs[-1].block == run.block == 1 or (runs[-1].is_shared and run.is_shared)):
                    outer = runs.pop()
                    run = _Run(outer.length * run.length, outer.block * run.block)
                runs.append(run)
        return runs


class _Run(NamedTuple):
    """Steps that all stay in one block, or that each enter another, or an axis with a short last block."""

    length: int
    block: int

    @property
    def is_shared(self) -> bool:
        return self.block == self.length


def _take(runs: list[_Run], dim: int) -> int | None:
    """Cut one axis from the inner end of the runs, and return the size of a block along it."""
    if dim == 1:
        return 1
    run = runs.pop()
    if run.length == dim:
        return run.block
    if run.length % dim == 0 and (run.is_shared or run.block == 1):
        rest = run.length // dim
        runs.append(_Run(rest, rest if run.is_shared else 1))
        return dim if run.is_shared else 1
    if run.is_shared and dim % run.length == 0 and _take(runs, dim // run.length) == 1:
        return run.block
    return None
