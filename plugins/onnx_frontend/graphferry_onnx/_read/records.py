"""Reads a model file without its weights.

It walks protobuf's record headers, descends only into large records on the way to a tensor, and swaps
each large payload for its offset and size. Protobuf then parses what is left, once.
"""

import functools
from collections.abc import Callable

from graphferry.errors import InvalidModelError
from graphferry.formats import RecordReader, block_header, number_record
from graphferry.graph import SourceFile
from graphferry_onnx._read.limits import MAX_NESTING
from graphferry_onnx._read.schema import PAYLOAD_FIELDS, VARINT_FIELDS

_LARGE = 4096
_MAX_DEPTH = 3 * MAX_NESTING + 8  # Each level is a node, an attribute and a graph.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_PAYLOADS = (*VARINT_FIELDS, 4, 9, 10)  # float_data, raw_data and double_data hold little-endian elements.


def read_skeleton(source: SourceFile | bytes) -> bytes:
    """The model's bytes, with large tensor payloads replaced by references."""
    if isinstance(source, bytes):
        return _skeleton(len(source), lambda start, end: source[start:end])
    with source.open() as handle:
        return _skeleton(source.size, functools.partial(source.read, handle))


def _skeleton(size: int, fetch: Callable[[int, int], bytes]) -> bytes:
    return b"".join(_strip(RecordReader(size, fetch, "an ONNX model"), "model", 0, size, 0))


def _strip(reader: RecordReader, kind: str, position: int, end: int, depth: int) -> list[bytes]:
    if depth > _MAX_DEPTH:
        raise InvalidModelError(f"subgraphs nest more than {MAX_NESTING} deep")
    children, parts, copied = _CHILDREN[kind], [], position
    payloads = []
    for field, _, _, body, following in reader.records(position, end):
        if kind == "tensor" and field in _PAYLOADS:
            payloads.append((position, body, following, field))
        elif following - body >= _LARGE and field in children:
            inner = _strip(reader, children[field], body, following, depth + 1)
            parts += [reader.read(copied, position), block_header(field, sum(map(len, inner))), *inner]
            copied = following
        position = following
    if len(payloads) == 1 and payloads[0][2] - payloads[0][1] >= _LARGE:
        header, body, following, field = payloads[0]
        reference = map(number_record, PAYLOAD_FIELDS, (body, following - body, field))
        parts += [reader.read(copied, header), *reference]
        copied = following
    return [*parts, reader.read(copied, end)]
