"""Tensors: a type, a shape, and a storage that is read only when someone asks."""

from __future__ import annotations

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import cast, final

import numpy as np
from numpy.typing import ArrayLike

from graphferry.errors import InvalidModelError
from graphferry.graph import _boxes
from graphferry.graph._boxes import Box
from graphferry.graph._files import FileRange
from graphferry.graph._layout import Layout
from graphferry.graph._packing import unpack
from graphferry.graph._types import Array, ElementType

PIECE_ELEMENTS = 1 << 20
_SCANNED = 1024  # The most elements that are compared to see whether a tensor is uniform.
_BAND_BYTES = 1 << 20
_GAP_BYTES = 32768  # Skipping a longer gap between rows is cheaper than reading through it.


class Lazy(ABC):
    """Storage that computes its elements each time that they are read."""

    __slots__ = ()

    @property
    def is_piecewise(self) -> bool:
        """Whether reading a box costs only the box, so that threads can read several at once."""
        return False

    @property
    def is_costly(self) -> bool:
        """Whether it is computed from far more elements than it has, so that no rule should peek at it."""
        return False

    @abstractmethod
    def read(self, tensor: Tensor, box: Box) -> Array:
        """The elements of `tensor` in a box that is not empty."""

    def pieces(self, tensor: Tensor) -> Iterator[Array]:
        """All its elements in row-major order, in parts of the size that suits it."""
        yield tensor.numpy()

    def relabels(self) -> Tensor | None:
        """The tensor that has the same bytes under another shape, if there is one."""
        return None


@final
class Tensor:
    """An immutable value. Its storage is an array (of `str` objects for strings), a file range, or lazy."""

    __slots__ = ("shape", "size", "storage", "type")

    def __init__(self, type: ElementType, shape: Sequence[int], storage: Array | FileRange | Lazy) -> None:
        self.type = type
        self.shape = tuple(shape)
        self.size: int = math.prod(shape)
        self.storage = storage
        if isinstance(storage, FileRange):
            _check_size(type, self.shape, storage.size)
        elif isinstance(storage, np.ndarray) and (storage.shape != self.shape or storage.dtype != type.dtype):
            raise InvalidModelError(f"an array of {storage.dtype}{list(storage.shape)} cannot hold {self}")

    @staticmethod
    def of(value: ArrayLike, type: ElementType | None = None) -> Tensor:
        """A tensor around an array, which is not copied and must not change afterwards."""
        array = np.asarray(value)
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "surrogateescape")
        type = type or ElementType.of(array.dtype)
        return Tensor(type, array.shape, array.astype(type.dtype, copy=False))

    @staticmethod
    def from_bytes(type: ElementType, shape: Sequence[int], data: bytes | bytearray | memoryview) -> Tensor:
        """A tensor from row-major little-endian bytes, with sub-byte elements packed."""
        _check_size(type, shape, data.nbytes if isinstance(data, memoryview) else len(data))
        if type.bits >= 8:
            return Tensor(type, shape, np.ndarray(shape, type.dtype, data))
        flat = unpack(np.frombuffer(data, np.uint8), type)[: math.prod(shape)]
        return Tensor(type, shape, flat.reshape(shape))

    @property
    def nbytes(self) -> int:
        """Its size in a file; 0 for strings, which have no fixed width."""
        return self.type.nbytes(self.size)

    @property
    def layout(self) -> Layout | None:
        """How its elements are packed in a file, if they are narrower than a byte."""
        return Layout(str(self.type), self.shape, (1,) * len(self.shape)) if 0 < self.type.bits < 8 else None

    @property
    def uniform(self) -> float | None:
        """The number that all its elements share, if that shows without reading a large tensor."""
        storage, type = self.storage, self.type
        if not self.size or not (type.is_float or type.is_integer or type is ElementType.BOOL):
            return None
        if isinstance(storage, np.ndarray):  # A broadcast axis repeats its first element.
            array = storage[(*(slice(None if stride else 1) for stride in storage.strides), ...)]
        elif self.size <= _SCANNED and isinstance(storage, FileRange):
            array = self.numpy()
        else:
            return None
        if array.size > _SCANNED:
            return None
        data = array.tobytes()  # Bits are compared, as 0.0 equals -0.0 and NaN equals nothing.
        return cast(float, array.item(0)) if data == data[: array.itemsize] * array.size else None

    @property
    def is_piecewise(self) -> bool:
        """Whether reading a box costs only the box."""
        return not isinstance(self.storage, Lazy) or self.storage.is_piecewise

    @property
    def is_costly(self) -> bool:
        """Whether reading it means reading large weights, however small it is."""
        return isinstance(self.storage, Lazy) and self.storage.is_costly

    def before_reshapes(self) -> Tensor:
        """Find the tensor that holds its bytes, which may have another shape."""
        tensor = self
        while isinstance(tensor.storage, Lazy) and (original := tensor.storage.relabels()):
            tensor = original
        return tensor

    def numpy(self) -> Array:
        """The whole value, which costs its size in memory. Do not write to it."""
        return self.storage if isinstance(self.storage, np.ndarray) else self.read(_boxes.whole(self.shape))

    def read(self, box: Box) -> Array:
        """The elements in a box: one `range` with step 1 for each axis."""
        storage = self.storage
        if isinstance(storage, np.ndarray):
            return storage[_boxes.index(box)]
        if not all(box):
            return np.empty(_boxes.extent(box), self.type.dtype)
        if isinstance(storage, Lazy):
            return storage.read(self, box)
        with storage.file.open() as handle:
            return _read_box(self, storage, handle, box)

    def pieces(self) -> Iterator[Array]:
        """All its elements in row-major order, a few megabytes at a time where the storage allows."""
        if isinstance(self.storage, Lazy):
            return self.storage.pieces(self)
        return map(self.read, _boxes.partition(_boxes.whole(self.shape), PIECE_ELEMENTS))

    def __repr__(self) -> str:
        return f"{self.type}{list(self.shape)}"


def _check_size(type: ElementType, shape: Sequence[int], size: int) -> None:
    if shape and min(shape) < 0:
        raise InvalidModelError(f"the shape {list(shape)} has a negative dim")
    if type is ElementType.STRING:
        raise InvalidModelError("strings have no fixed-width bytes")
    if size != (needed := type.nbytes(math.prod(shape))):
        raise InvalidModelError(f"it has {size} bytes of data, but {type}{list(shape)} takes {needed}")


def _read_run(tensor: Tensor, source: FileRange, handle: io.FileIO, run: range) -> Array:
    bits = tensor.type.bits
    first = run.start if bits >= 8 else run.start // 8 * 8  # Eight elements always end on a byte.
    data = np.empty(tensor.type.nbytes(run.stop - first), np.uint8)
    source.file.fill(handle, source.offset + first * bits // 8, data.data)
    if bits >= 8:
        return data.view(tensor.type.dtype)
    return unpack(data, tensor.type)[run.start - first : run.stop - first]


def _read_box(tensor: Tensor, source: FileRange, handle: io.FileIO, box: Box) -> Array:
    """One read if the box is contiguous; else one for each run if they lie far apart, or for each band."""
    extent, run = _boxes.extent(box), _boxes.span(box, tensor.shape)
    if len(run) == math.prod(extent):
        return _read_run(tensor, source, handle, run).reshape(extent)
    if (per_byte := 8 // tensor.type.bits) > 1 and tensor.shape[-1] % per_byte == 0:  # Rows of whole bytes.
        first, last = box[-1].start // per_byte, -(-box[-1].stop // per_byte)
        packed = Tensor(ElementType.UINT8, (*tensor.shape[:-1], tensor.shape[-1] // per_byte), source)
        data = _read_box(packed, source, handle, (*box[:-1], range(first, last))).reshape(-1)
        skipped = box[-1].start % per_byte
        return unpack(data, tensor.type).reshape(*extent[:-1], -1)[..., skipped : skipped + extent[-1]]
    result = np.empty(extent, tensor.type.dtype)
    width = result.itemsize
    strides = _boxes.strides(tensor.shape)
    cut = max(axis for axis, dim in enumerate(tensor.shape) if extent[axis] != dim)
    if tensor.type.bits >= 8 and (tensor.shape[cut] - extent[cut]) * strides[cut] * width >= _GAP_BYTES:
        starts = np.array([box[cut].start * strides[cut]])
        for rows, stride in zip(box[:cut], strides, strict=False):
            starts = np.add.outer(starts, np.arange(rows.start, rows.stop) * stride).reshape(-1)
        for start, row in zip(starts.tolist(), result.reshape(len(starts), -1).view(np.uint8), strict=True):
            source.file.fill(handle, source.offset + start * width, row.data)
        return result
    byte_strides = [stride * width for stride in strides]
    for band in _boxes.partition(box, max(1, _BAND_BYTES // width * result.size // len(run))):
        data = _read_run(tensor, source, handle, _boxes.span(band, tensor.shape))
        place = tuple(slice(r.start - o.start, r.stop - o.start) for r, o in zip(band, box, strict=True))
        result[place] = np.ndarray(_boxes.extent(band), data.dtype, data.view(np.uint8), strides=byte_strides)
    return result
