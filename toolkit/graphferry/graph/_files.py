"""Ranges of source files. No file stays open between reads, so a model needs no closing."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from graphferry.errors import InvalidModelError


class SourceFile:
    """A file as it was when first seen. Reading it after it has changed is an error."""

    __slots__ = ("_stamp", "path", "size")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        status = self.path.stat()
        self.size = status.st_size
        self._stamp = _stamp(status)

    @contextmanager
    def open(self) -> Iterator[io.FileIO]:
        """A handle of the caller's own, checked on the way in and on the way out."""
        try:
            file = io.FileIO(self.path)
        except OSError as error:
            raise InvalidModelError(f"{self.path} cannot be read: {error.strerror}") from error
        with file:
            self._check(file)
            yield file
            self._check(file)

    def fill(self, file: io.FileIO, offset: int, buffer: memoryview) -> None:
        """Read exactly as many bytes as `buffer` holds, through a handle from `open`."""
        try:
            file.seek(offset)
            while buffer.nbytes and (count := file.readinto(buffer)):
                buffer = buffer[count:]
        except OSError as error:
            raise InvalidModelError(f"{self.path} cannot be read: {error.strerror}") from error
        if buffer.nbytes:
            raise self._changed()

    def read(self, file: io.FileIO, start: int, end: int) -> bytes:
        """The bytes between two positions, through a handle from `open`."""
        data = bytearray(end - start)
        self.fill(file, start, memoryview(data))
        return bytes(data)

    def _check(self, file: io.FileIO) -> None:
        if _stamp(os.fstat(file.fileno())) != self._stamp:
            raise self._changed()

    def _changed(self) -> InvalidModelError:
        return InvalidModelError(f"{self.path} changed while it was in use; convert again once it is at rest")


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


class FileRange(NamedTuple):
    """`size` bytes of a file, from `offset`."""

    file: SourceFile
    offset: int
    size: int

    def read(self) -> bytearray:
        """All its bytes."""
        data = bytearray(self.size)
        with self.file.open() as handle:
            self.file.fill(handle, self.offset, memoryview(data))
        return data

    def split(self, size: int) -> Iterator[FileRange]:
        """Consecutive ranges of at most `size` bytes."""
        for start in range(0, self.size, size):
            yield FileRange(self.file, self.offset + start, min(size, self.size - start))
