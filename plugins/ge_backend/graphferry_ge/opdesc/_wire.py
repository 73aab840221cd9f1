"""Protobuf's wire format, record by record.

Its library wants a whole message in memory. Here a weight stays a range of its file when it is read,
and only its size is needed to write the headers around it.
"""

import functools
import io
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from graphferry.errors import InvalidModelError
from graphferry.graph import FileRange

Body: TypeAlias = bytes | FileRange
NUMBER, BLOCK, FIXED32 = 0, 2, 5
_FIXED_SIZES = {1: 8, FIXED32: 4}
_SMALL_NUMBERS = [bytes([k]) for k in range(0x80)]
_LARGE = 4096
_WINDOW = 4 * _LARGE
_HEADER = 20  # The most that a tag and a length take.


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return _SMALL_NUMBERS[value]
    if 0 < value < 0x4000:
        return bytes((value & 0x7F | 0x80, value >> 7))
    if not -(2**63) <= value < 2**63:
        raise InvalidModelError(f"the number {value} does not fit in 64 bits")
    value &= 2**64 - 1
    groups = [value >> shift & 0x7F | 0x80 for shift in range(0, value.bit_length(), 7)]
    groups[-1] &= 0x7F
    return bytes(groups)


def number(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value)


@functools.lru_cache(maxsize=4096)
def header(field: int, size: int) -> bytes:
    return varint(field << 3 | BLOCK) + varint(size)


def block(field: int, body: bytes) -> bytes:
    return header(field, len(body)) + body


def text(field: int, value: str) -> bytes:
    data = value.encode("utf-8", "backslashreplace")
    return header(field, len(data)) + data


def packed(field: int, values: Iterable[int]) -> bytes:
    body = b"".join(map(varint, values))
    return block(field, body) if body else b""


def unpacked(data: bytes) -> list[int]:
    values, at = [], 0
    while at < len(data):
        value, at = _read_number(data, at)
        values.append(value)
    return values


class Records:
    """Splits messages into (field, wire type, value). A large value stays in the file, as a range."""

    def __init__(self, handle: io.FileIO) -> None:
        self._handle = handle

    def read(self, body: Body) -> bytes:
        if isinstance(body, bytes):
            return body
        data = bytearray(body.size)
        body.file.fill(self._handle, body.offset, memoryview(data))
        return bytes(data)

    def of(self, body: Body) -> Iterator[tuple[int, int, Any]]:
        return _in_memory(body) if isinstance(body, bytes) else self._in_file(body)

    def _in_file(self, body: FileRange) -> Iterator[tuple[int, int, Any]]:
        file, position, end = body.file, body.offset, body.offset + body.size
        start, window = position, b""
        while position < end:
            if min(position + _HEADER + _LARGE, end) > start + len(window):
                start, window = position, self.read(FileRange(file, position, min(_WINDOW, end - position)))
            tag, value, at, size = _read_header(window, position - start)
            position = start + at + size
            if position > end:
                raise _overrun(position, file.size) if end == file.size else _corrupt()
            if tag & 7 != NUMBER:
                value = window[at : at + size] if size < _LARGE else FileRange(file, start + at, size)
            yield tag >> 3, tag & 7, value


def _in_memory(data: bytes) -> Iterator[tuple[int, int, Any]]:
    at = 0
    while at < len(data):
        tag, value, at, size = _read_header(data, at)
        if tag & 7 != NUMBER:
            value, at = data[at : at + size], at + size
            if at > len(data):
                raise _corrupt()
        yield tag >> 3, tag & 7, value


def _read_header(data: bytes, at: int) -> tuple[int, Any, int, int]:
    """A record's tag, its value if that is a number, and the start and size of its body."""
    tag, at = _read_number(data, at)
    if tag >= 8 and tag & 7 in _FIXED_SIZES:
        return tag, None, at, _FIXED_SIZES[tag & 7]
    value, at = _read_number(data, at)
    if tag >= 8 and tag & 7 == NUMBER:
        return tag, value, at, 0
    if tag < 8 or tag & 7 != BLOCK or value < 0:
        raise _corrupt()
    return tag, None, at, value


def _read_number(data: bytes, at: int) -> tuple[int, int]:
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value += (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, at + count + 1
    raise _corrupt()


def _corrupt() -> InvalidModelError:
    return InvalidModelError(
        "the file is corrupt or truncated, or is not a GraphEngine model; download it again"
    )


def _overrun(position: int, size: int) -> InvalidModelError:
    return InvalidModelError(
        f"the file is truncated: it has {size} bytes, but a record runs to byte {position}; download it again"
    )
