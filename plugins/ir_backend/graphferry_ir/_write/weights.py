"""The .bin file."""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from graphferry.graph import FileRange, Value
from graphferry.plugin import Export, OutputFile
from graphferry.postponed import ConstantData

_SAMPLE = 1024
_CANDIDATES = 4  # Constants that begin alike but differ, such as masks, are not all compared with each other.
_ALIGNMENT = 8


class Weights:
    """Appends constants to the file, and stores equal ones once.

    Hashing every weight would cost the kernel's copy. So only constants of one size that begin with
    the same bytes are compared, in full, with what was written.
    """

    def __init__(self, export: Export, file: OutputFile) -> None:
        self._export, self._file = export, file
        self._offsets: dict[int, tuple[int, ...]] = {}

    def add(self, constant: Value) -> tuple[int, int]:
        """The offset and size of a constant's bytes."""
        head, data = self._open(constant)
        key = data.nbytes << 32 | zlib.crc32(head)
        candidates = self._offsets.get(key, ())
        for offset in candidates:
            if self._holds(offset, data):
                return offset, data.nbytes
            data = self._open(constant)[1]
        offset = self._file.tell()
        if padding := -offset % min(_ALIGNMENT, data.nbytes & -data.nbytes or 1):
            offset += self._file.write(bytes(padding))
        self._offsets[key] = (*candidates, offset)[-_CANDIDATES:]
        self._file.write_constant(data)
        return offset, data.nbytes

    def _open(self, constant: Value) -> tuple[bytes, ConstantData]:
        """A constant's first bytes, and its data."""
        data = self._export.resolve_constant(constant)
        if data.strings is not None:
            packed = _pack_strings(data.strings)
            return packed[:_SAMPLE], ConstantData(len(packed), [packed])
        pieces = iter(data.pieces)
        first = next(pieces, b"")
        if type(first) is bytes and len(first) == data.nbytes and type(data.pieces) is list:
            return first[:_SAMPLE], data
        if isinstance(first, FileRange):
            head = bytes(first._replace(size=min(first.size, _SAMPLE)).read())
        else:
            head = bytes(memoryview(first).cast("B")[:_SAMPLE]) if len(first) else b""
        return head, ConstantData(data.nbytes, itertools.chain([first], pieces))

    def _holds(self, offset: int, data: ConstantData) -> bool:
        for chunk in map(bytes, data.chunks()):
            if self._file.read_back(offset, len(chunk)) != chunk:
                return False
            offset += len(chunk)
        return True


def _pack_strings(strings: Sequence[bytes]) -> bytes:
    """The count, the offsets of the starts and of the end, then the text."""
    offsets = itertools.accumulate(map(len, strings), initial=0)
    return np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings)
