"""Reads a model file without its weights.

It walks protobuf's record headers, descends only into large records on the way to a tensor, and swaps
each large payload for its offset and size. Protobuf then parses what is left, once.
"""

from collections.abc import Callable

from graphferry.errors import InvalidModelError
from graphferry.graph import SourceFile
from graphferry_onnx._faults import corrupt
from graphferry_onnx._limits import MAX_NESTING
from graphferry_onnx._schema import PAYLOAD_OFFSET, PAYLOAD_SIZE

_LARGE = 4096
_WINDOW = 1 << 15
_HEADER = 20  # The most that a tag and a length take.
_MAX_DEPTH = 3 * MAX_NESTING + 8  # Each level is a node, an attribute and a graph.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_FLAT_PAYLOADS = (4, 9, 10)  # float_data, raw_data and double_data all hold little-endian elements.


def read_skeleton(source: SourceFile | bytes) -> bytes:
    """The model's bytes, with large tensor payloads replaced by references."""
    if isinstance(source, bytes):
        return _Walker(len(source), lambda start, end: source[start:end]).skeleton()
    with source.open() as handle:

        def read(start: int, end: int) -> bytes:
            data = bytearray(end - start)
            source.fill(handle, start, memoryview(data))
            return bytes(data)

        return _Walker(source.size, read).skeleton()


class _Walker:
    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch = size, fetch
        self._start, self._window = 0, b""

    def skeleton(self) -> bytes:
        return b"".join(self._strip("model", 0, self._size, 0))

    def _strip(self, kind: str, position: int, end: int, depth: int) -> list[bytes]:
        if depth > _MAX_DEPTH:
            raise InvalidModelError(f"subgraphs nest more than {MAX_NESTING} deep")
        children, parts, copied = _CHILDREN[kind], [], position
        payloads = []
        while position < end:
            field, body, following = self._header(position, end)
            if kind == "tensor" and field in _FLAT_PAYLOADS:
                payloads.append((position, body, following))
            elif following - body >= _LARGE and field in children:
                inner = self._strip(children[field], body, following, depth + 1)
                parts += [
                    self._read(copied, position),
                    _varint(field << 3 | 2) + _varint(sum(map(len, inner))),
                    *inner,
                ]
                copied = following
            position = following
        if len(payloads) == 1 and payloads[0][2] - payloads[0][1] >= _LARGE:
            header, body, following = payloads[0]
            reference = PAYLOAD_OFFSET << 3, body, PAYLOAD_SIZE << 3, following - body
            parts += [self._read(copied, header), *map(_varint, reference)]
            copied = following
        return [*parts, self._read(copied, end)]

    def _header(self, position: int, end: int) -> tuple[int, int, int]:
        """A record's field number, and where its body starts and ends."""
        at = position - self._start
        if at < 0 or at + _HEADER > len(self._window):
            window = self._fetch(position, min(position + _WINDOW, self._size))
            self._window = (window + bytes(_HEADER))[:_WINDOW]
            self._start, at = position, 0
        tag, at = _read_varint(self._window, at)
        wire, size = tag & 7, 0
        if tag < 8 or wire not in (0, 1, 2, 5):
            raise corrupt(f"bad record at byte {position}")
        if wire in (0, 2):
            size, at = _read_varint(self._window, at)
        body = self._start + at
        following = body + (size if wire == 2 else {0: 0, 1: 8, 5: 4}[wire])
        if following > end == self._size:
            raise InvalidModelError(
                f"the file is truncated: it has {end} bytes, but a record runs to byte {following}; "
                "download it again"
            )
        if following > end:
            raise corrupt(f"the record at byte {position} overruns its parent")
        return tag >> 3, body, following

    def _read(self, start: int, end: int) -> bytes:
        if self._start <= start and end <= self._start + len(self._window):
            return self._window[start - self._start : end - self._start]
        return self._fetch(start, end)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if (byte := data[at]) < 0x80:
        return byte, at + 1
    value = 0
    for k, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * k
        if byte < 0x80:
            return value, at + k + 1
    raise corrupt("a number has no end")


def _varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])
