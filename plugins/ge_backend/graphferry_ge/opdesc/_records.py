"""Splits the messages of an .air file into fields. A large value stays in the file, as a range."""

import functools
import io
from collections.abc import Iterator
from typing import Any, TypeAlias

from graphferry.formats import RecordReader
from graphferry.graph import FileRange, SourceFile

Body: TypeAlias = bytes | FileRange
NUMBER, BLOCK, FIXED32 = 0, 2, 5
_LARGE = 4096
_KIND = "a GraphEngine model"


class Records:
    def __init__(self, file: SourceFile, handle: io.FileIO) -> None:
        self._file = file
        self._reader = RecordReader(file.size, functools.partial(file.read, handle), _KIND)

    def read(self, body: Body) -> bytes:
        return body if isinstance(body, bytes) else self._reader.read(body.offset, body.offset + body.size)

    def of(self, body: Body) -> Iterator[tuple[int, int, Any]]:
        """Each record's field, wire type and value."""
        if isinstance(body, bytes):
            reader = RecordReader(len(body), lambda start, end: body[start:end], _KIND)
            for field, wire, number, start, end in reader.records(0, len(body)):
                yield field, wire, number if wire == NUMBER else body[start:end]
            return
        for field, wire, number, start, end in self._reader.records(body.offset, body.offset + body.size):
            if end - start >= _LARGE:
                yield field, wire, FileRange(self._file, start, end - start)
            else:
                yield field, wire, number if wire == NUMBER else self._reader.read(start, end)
