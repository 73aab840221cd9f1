"""Protobuf's wire format, record by record.

Its library wants a whole message in memory. Here a weight stays a range of its file when it is read,
and only its size is needed to write the headers around it.
"""

import functools
from collections.abc import Callable, Iterable, Iterator

from graphferry.errors import InvalidModelError

_NUMBER, _BLOCK = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_SMALL_NUMBERS = [bytes([k]) for k in range(0x80)]
_WINDOW = 1 << 15
_HEADER = 20  # The most that a tag and a length take.


def varint(value: int) -> bytes:
    """Encode a signed 64-bit number."""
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


def number_record(field: int, value: int) -> bytes:
    """Encode an integer field."""
    return varint(field << 3) + varint(value)


@functools.lru_cache(maxsize=4096)
def block_header(field: int, size: int) -> bytes:
    """Encode what comes before `size` bytes of a message, a string or packed numbers."""
    return varint(field << 3 | _BLOCK) + varint(size)


def block_record(field: int, body: bytes) -> bytes:
    """Encode a field that holds bytes or a message."""
    return block_header(field, len(body)) + body


def text_record(field: int, value: str) -> bytes:
    """Encode a string field."""
    data = value.encode("utf-8", "backslashreplace")
    return block_header(field, len(data)) + data


def packed_record(field: int, values: Iterable[int]) -> bytes:
    """Encode a repeated integer field. An empty one takes no bytes."""
    body = b"".join(map(varint, values))
    return block_record(field, body) if body else b""


def packed_numbers(data: bytes) -> list[int]:
    """Decode the body of a repeated integer field."""
    values, at = [], 0
    while at < len(data):
        value, at = _read_varint(data, at)
        values.append(value)
    return values


class RecordReader:
    """Walks the records of `size` bytes through a small window. `fetch(start, end)` reads some of them.

    `kind` says in errors what the bytes should be, as in "an ONNX model".
    """

    def __init__(self, size: int, fetch: Callable[[int, int], bytes], kind: str) -> None:
        self._size, self._fetch, self._kind = size, fetch, kind
        self._start, self._window = 0, b""

    def records(self, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
        """Each record of a message: its field, wire type, value if a number, and its body's start and end."""
        while start < end:
            at = start - self._start
            if at < 0 or (at + _HEADER > len(self._window) and self._start + len(self._window) < self._size):
                self._window = self._fetch(start, min(start + _WINDOW, self._size))
                self._start, at = start, 0
            try:
                tag, at = _read_varint(self._window, at)
                wire = tag & 7
                value, at = (0, at) if wire in _FIXED_SIZES else _read_varint(self._window, at)
            except InvalidModelError:
                if start + _HEADER > end == self._size:
                    raise self._truncated(end + 1) from None
                tag = 0
            if tag < 8 or wire in (3, 4, 6, 7) or (wire == _BLOCK and value < 0):
                raise self._corrupt(f"bad record at byte {start}")
            body = self._start + at
            following = body + (value if wire == _BLOCK else _FIXED_SIZES.get(wire, 0))
            if following > end:
                overrun = self._corrupt(f"the record at byte {start} overruns its parent")
                raise self._truncated(following) if end == self._size else overrun
            yield tag >> 3, wire, value, body, following
            start = following

    def read(self, start: int, end: int) -> bytes:
        """The bytes between two positions."""
        if self._start <= start and end <= self._start + len(self._window):
            return self._window[start - self._start : end - self._start]
        return self._fetch(start, end)

    def _corrupt(self, detail: str) -> InvalidModelError:
        return InvalidModelError(f"the file is corrupt, or is not {self._kind} ({detail}); download it again")

    def _truncated(self, needed: int) -> InvalidModelError:
        return InvalidModelError(
            f"the file is truncated: it has {self._size} bytes, but a record runs to byte {needed}; "
            "download it again"
        )


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if at + 1 < len(data):  # Nearly all have one or two bytes.
        if (low := data[at]) < 0x80:
            return low, at + 1
        if (high := data[at + 1]) < 0x80:
            return low - 0x80 | high << 7, at + 2
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value += (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, at + count + 1
    raise InvalidModelError("the file is corrupt (a number has no end); download it again")
