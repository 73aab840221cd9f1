"""The codes, scales and zero points of one weight, as lazy tensors that share one read of it.

Walking the codes finds the scales and zero points on the way, and these are kept until they have been
read in their turn and the next weight is begun. Any other order of reading gives the same values, at the
cost of a second read.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from graphferry.errors import Misjudged
from graphferry.graph import Array, ElementType, FileRange, Tensor, _boxes
from graphferry.graph._boxes import Box
from graphferry.graph._tensor import PIECE_ELEMENTS, Lazy
from graphferry.opset._folding.lazy import map_ahead
from graphferry.passes._compression import rounding
from graphferry.passes._compression.rounding import Grid

THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
_TILE = 1 << 19  # Elements. Smaller tiles leave the threads waiting for the interpreter's lock.
_SLAB_TILE = 2 * _TILE  # These are worked on in place, so they can be larger.
_HELD = 1 << 22  # More elements leave the processor's cache, and are quicker to read again than to hold.
_SHORT_GROUP, _SHORT_ROW, _COLUMNS = 512, 128, 512
_SAMPLE = np.s_[:, ::16]  # The elements of a block on which the error is measured.
_CODES, _SCALES, _ZEROS = range(3)


@dataclass
class Workspace:
    """What the weights of one model share."""

    finished: "Quantization | None" = None
    """The last that was read in full. It keeps its grid, since a writer may compare it and read it again."""


class Quantization:
    """Quantizes a weight of the shape [outer, group, inner] along its middle axis, whenever it is read.

    A magnitude above `limit` raises Misjudged. `on_error` is told the relative error once it is known.
    `importance` has an element for each position along the axis that was cut into groups.
    """

    def __init__(
        self,
        weight: Tensor,
        type: ElementType,
        scale_type: ElementType,
        limit: float,
        on_error: Callable[[float], None],
        workspace: Workspace,
        importance: Array | None = None,
    ) -> None:
        self.weight, self._type, self._scale_type = weight, type, scale_type
        self._top: int = 2**type.bits - 1
        self._limit, self._on_error, self._workspace = limit, on_error, workspace
        self._grid_shape = (weight.shape[0], 1, weight.shape[2])
        self._importance = None if importance is None else importance.reshape(-1, weight.shape[1], 1)
        self._lock = threading.RLock()
        self._forget()

    def tensors(self) -> list[Tensor]:
        """The codes, the scales and the zero points."""
        return [
            Tensor(self._type, self.weight.shape, _Part(self, _CODES)),
            Tensor(self._scale_type, self._grid_shape, _Part(self, _SCALES)),
            Tensor(self._type, self._grid_shape, _Part(self, _ZEROS)),
        ]

    def read(self, part: int, box: Box) -> Array:
        """A box of the codes, the scales or the zero points."""
        with self._lock:
            while (kept := self._grid) is None:
                deque(self._walk(), maxlen=0)
            scales, zeros = (array[_boxes.index((box[0], range(1), box[2]))] for array in kept)
            self._served(part, math.prod(_boxes.extent(box)))
        if part != _CODES:
            return scales if part == _SCALES else zeros.view(self._type.dtype)
        grid = Grid(scales.astype(np.float32), zeros.astype(np.float32))
        return rounding.encode(_floats(self.weight, box), grid, self._top).view(self._type.dtype)

    def codes(self) -> Iterator[Array]:
        """All codes, in row-major order."""
        for piece in self._walk():
            yield piece.view(self._type.dtype)
        self._served(_CODES, self.weight.size)

    def _served(self, part: int, count: int) -> None:
        self._unread[part] -= count
        if max(self._unread) <= 0:
            self._workspace.finished = self

    def _forget(self) -> None:
        self._grid: Grid | None = None
        self._unread = [self.weight.size, *[math.prod(self._grid_shape)] * 2]

    def _walk(self) -> Iterator[Array]:
        if finished := self._workspace.finished:
            self._workspace.finished = None
            finished._forget()
        weight = self.weight if self.weight.is_piecewise else Tensor.of(self.weight.numpy())
        _, group, inner = weight.shape
        kept = Grid(np.empty(self._grid_shape, self._scale_type.dtype), np.empty(self._grid_shape, np.uint8))
        walk = self._by_rows if group > _SHORT_GROUP and group * inner > _TILE else self._by_tiles
        sums = np.zeros(2)
        for codes, squares in walk(weight, kept):
            sums += squares
            yield codes
        self._grid = kept
        self._on_error(math.sqrt(sums[0] / sums[1]) if sums[1] else 0.0)

    def _by_tiles(self, weight: Tensor, kept: Grid) -> Iterator[tuple[Array, Array]]:
        """Each tile holds whole groups. Tiles that lie side by side are joined."""
        _, group, inner = weight.shape
        method = self._quantize_rows if inner == 1 and group <= _SHORT_ROW else self._quantize

        def quantize(place: Box) -> tuple[Array, Array]:
            if (importance := self._importance) is not None:
                importance = importance[np.arange(place[0].start, place[0].stop) % len(importance)]
            codes, grid, squares = method(_floats(weight, (place[0], range(group), place[2])), importance)
            kept.scales[_boxes.index(place)], kept.zeros[_boxes.index(place)] = grid
            return codes, squares

        count = max(_TILE // group, 1)
        places = list(_boxes.partition(_boxes.whole(self._grid_shape), count - count % _COLUMNS or count))
        band: list[tuple[Array, Array]] = []
        for place, result in zip(places, _spread(quantize, places), strict=True):
            band.append(result)
            if place[2].stop == inner:
                codes, squares = zip(*band, strict=True)
                yield codes[0] if len(band) == 1 else np.concatenate(codes, 2), np.sum(squares, 0)
                band = []

    def _quantize_rows(self, block: Array, importance: Array | None) -> tuple[Array, Grid, Array]:
        """NumPy is slow along short rows, so they are turned into columns, a cacheful at a time."""
        outer, group, _ = block.shape
        width = _COLUMNS if outer % _COLUMNS == 0 else outer

        def turned(rows: Array) -> Array:
            return rows.reshape(-1, width, group).swapaxes(1, 2).copy()

        codes, grid, squares = self._quantize(
            turned(block), None if importance is None else turned(importance)
        )
        return codes.swapaxes(1, 2).reshape(block.shape), Grid(*(x.reshape(-1, 1, 1) for x in grid)), squares

    def _quantize(self, block: Array, importance: Array | None) -> tuple[Array, Grid, Array]:
        low, high = self._checked(*rounding.extremes(block))
        if self._type.bits < 8:
            grid = rounding.searched_grid(block, low, high, self._top, self._scale_type, importance)
        else:
            grid = rounding.spanning_grid(low, high, self._top, self._scale_type)
        codes = rounding.encode(block, grid, self._top)
        return codes, grid, rounding.squared_sums(block[_SAMPLE], codes[_SAMPLE], grid)

    def _by_rows(self, weight: Tensor, kept: Grid) -> Iterator[tuple[Array, Array]]:
        """Groups run down long columns. A slab is held until their ranges are known, or else read again."""
        shape = (1, *weight.shape[1:])
        held = np.empty(shape, np.float32) if math.prod(shape) <= _HELD else None
        for index in range(weight.shape[0]):
            yield from self._slab(weight, index, held, kept)

    def _slab(
        self, weight: Tensor, index: int, held: Array | None, kept: Grid
    ) -> Iterator[tuple[Array, Array]]:
        _, group, inner = weight.shape
        boxes = list(_boxes.partition((range(index, index + 1), range(group), range(inner)), _SLAB_TILE))

        def room(box: Box) -> Array:
            return (
                np.empty(_boxes.extent(box), np.float32) if held is None else held[:, *_boxes.index(box[1:])]
            )

        def measure(box: Box) -> tuple[Array, Array]:
            return self._checked(*rounding.extremes(_fill(room(box), weight, box)))

        def encode(box: Box) -> tuple[Array, Array]:
            block = _fill(room(box), weight, box) if held is None else room(box)
            part = Grid(*(array[..., box[2].start : box[2].stop] for array in grid))
            sample = block[_SAMPLE].copy()
            codes = rounding.encode(block, part, self._top, block)
            return codes, rounding.squared_sums(sample, codes[_SAMPLE], part)

        low, high = np.zeros((2, 1, 1, inner), np.float32)
        for box, (least, most) in zip(boxes, _spread(measure, boxes), strict=True):
            columns = np.s_[..., box[2].start : box[2].stop]
            low[columns], high[columns] = np.minimum(low[columns], least), np.maximum(high[columns], most)
        grid = rounding.spanning_grid(low, high, self._top, self._scale_type)
        kept.scales[index : index + 1], kept.zeros[index : index + 1] = grid
        return _spread(encode, boxes)

    def _checked(self, low: Array, high: Array) -> tuple[Array, Array]:
        if not (-self._limit <= low.min() and high.max() <= self._limit):
            raise Misjudged(f"a weight has NaN, or a magnitude above {self._limit}")
        return low, high


def _spread(
    function: Callable[[Box], tuple[Array, Array]], boxes: list[Box]
) -> Iterator[tuple[Array, Array]]:
    function = rounding.unbuffered()(function)
    return map_ahead(function, boxes, THREADS) if len(boxes) > 1 else map(function, boxes)


def _floats(weight: Tensor, box: Box) -> Array:
    return np.ascontiguousarray(weight.read(box), np.float32)


def _fill(block: Array, weight: Tensor, box: Box) -> Array:
    """Read a box of consecutive elements into a float32 block: from a file with no copy, if it can be."""
    source = weight.storage
    if isinstance(source, FileRange) and weight.type is ElementType.FLOAT:
        with source.file.open() as handle:
            start = source.offset + weight.type.nbytes(_boxes.span(box, weight.shape).start)
            source.file.fill(handle, start, block.data.cast("B"))
        return block
    flat = block.reshape(-1)
    for piece in map(weight.read, _boxes.partition(box, _TILE)):
        flat[: piece.size] = piece.reshape(-1)
        flat = flat[piece.size :]
    return block


class _Part(Lazy):
    __slots__ = ("_part", "_quantization")

    def __init__(self, quantization: Quantization, part: int) -> None:
        self._quantization, self._part = quantization, part

    @property
    def is_piecewise(self) -> bool:
        return self._quantization.weight.is_piecewise

    @property
    def is_costly(self) -> bool:
        return True

    def read(self, tensor: Tensor, box: Box) -> Array:
        return self._quantization.read(self._part, box)

    def pieces(self, tensor: Tensor) -> Iterator[Array]:
        if self._part == _CODES:
            return self._quantization.codes()
        return map(tensor.read, _boxes.partition(_boxes.whole(tensor.shape), PIECE_ELEMENTS))
