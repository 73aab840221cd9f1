"""What a backend writes through."""

from __future__ import annotations

import contextlib
import errno
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from graphferry._io.atomic_output import Staging
from graphferry.graph import FileRange, Value

if TYPE_CHECKING:
    from graphferry.postponed import ConstantData

_KERNEL_BYTES = 64 << 20  # Between two chances to report progress or be cancelled.
_COPY_BYTES = 1 << 18  # Stays in the processor's cache between the read and the write.
_PAGE = 4096


class OutputFile:
    """A file that is written from front to back. It gets its name when the whole export has succeeded."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], None]) -> None:
        self._file = file
        self._advance = advance
        self._size = 0

    def tell(self) -> int:
        """The number of bytes written."""
        return self._size

    def write(self, data: bytes | bytearray | memoryview) -> int:
        count = self._file.write(data)
        self._size += count
        return count

    def write_constant(self, data: ConstantData) -> None:
        """Stream a constant's pieces. File ranges are copied by the kernel where it can."""
        for piece in data.pieces:
            if isinstance(piece, FileRange):
                for part in piece.split(_KERNEL_BYTES):
                    self._reserve(part.size)
                    self._copy(part)
                    self._advance(part.size)
            else:
                self._reserve(len(piece))
                self._advance(self.write(piece))

    def read_back(self, offset: int, size: int) -> bytes:
        """Bytes that were written earlier."""
        self._file.seek(offset)
        data = self._file.read(size)
        self._file.seek(self._size)
        return data

    def close(self) -> None:
        """Release the handle early, as a backend that writes many files should."""
        self._file.close()

    def _reserve(self, size: int) -> None:
        """Allocate the blocks of a large write in one step, where the file system can. That is quicker."""
        if size >= _COPY_BYTES and hasattr(os, "posix_fallocate"):
            # Opened to append, or else glibc would imitate a missing call by writing to every block.
            with contextlib.suppress(OSError), io.FileIO(self._file.name, "a") as handle:
                os.posix_fallocate(handle.fileno(), self._size, size)

    def _copy(self, source: FileRange) -> None:
        """The kernel is quick, and can share blocks, only if a byte keeps its place within a page."""
        offset, end = source.offset, source.offset + source.size
        with source.file.open() as handle:
            if (
                hasattr(os, "copy_file_range")
                and source.size >= _COPY_BYTES
                and (offset - self._size) % _PAGE == 0
            ):
                self._file.flush()
                done = _kernel_copy(handle.fileno(), source, self._file.fileno(), self._size)
                offset, self._size = offset + done, self._size + done
                self._file.seek(self._size)
            buffer = memoryview(bytearray(min(end - offset, _COPY_BYTES)))
            while offset < end:
                part = buffer[: min(end - offset, _COPY_BYTES - self._size % _COPY_BYTES)]
                source.file.fill(handle, offset, part)
                offset += self.write(part)


def _kernel_copy(reader: int, source: FileRange, writer: int, offset: int) -> int:
    """Copy as much as the kernel will: it declines some pairs of file systems."""
    done = 0
    try:
        while count := os.copy_file_range(
            reader, writer, source.size - done, source.offset + done, offset + done
        ):
            done += count
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
    return done


class Export:
    """One call of a backend: where to write, with which options, and where constants come from."""

    def __init__(
        self,
        path: Path,
        options: Mapping[str, Any],
        staging: Staging,
        resolve: Callable[[Value], ConstantData],
        advance: Callable[[int], None],
        warn: Callable[[str], None],
        note: Callable[[str], None],
    ) -> None:
        self.path = path
        """The destination. Side files are named after it."""
        self.options = options
        """A value for each option that the backend declares."""
        self.warn = warn
        """Adds a warning to the report."""
        self.note = note
        """Adds a line to the report that is no warning, such as how to use the file."""
        self._staging, self._resolve, self._advance = staging, resolve, advance
        staging.main = path

    def open(self, path: Path) -> OutputFile:
        """Create an output file. Missing folders are made, and the toolkit closes it."""
        return OutputFile(self._staging.create(path), self._advance)

    def resolve_constant(self, constant: Value) -> ConstantData:
        """The bytes of a value whose node `is_constant`, from the shared hook, with their size checked."""
        return self._resolve(constant)
