"""Turns a model into the bytes of a ModelDef, with a gap for each weight.

Ops of one kind repeat their ports, attributes and descriptors, so each distinct record is made once.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.formats import block_header, block_record, number_record, packed_record, text_record, varint
from graphferry.graph import ElementType, Tensor
from graphferry_ge.opdesc._descs import DATA_TYPES, Attribute, Floats, NamedAttributes, Strings, TensorDesc
from graphferry_ge.opdesc._graph import ComputeGraph, GeModel, OpDesc
from graphferry_ge.opdesc._weights import CONST_TYPES

_UNCONNECTED = text_record(
    4, "FORMAT_RESERVED"
)  # With the layout ND, GE would take the descriptor for a real one.
_LIST_KINDS = {
    str: 1, int: 2, float: 3, bool: 4, bytes: 5, TensorDesc: 6, Tensor: 7, NamedAttributes: 9,
    ElementType: 10,
}  # fmt: skip
_cached = functools.lru_cache(maxsize=4096)


class Gap(NamedTuple):
    """Where the data of a Const op goes."""

    const: OpDesc
    size: int


class Storage(NamedTuple):
    """How a Const keeps its data: in the model, in the side file `location`, or with no size not at all."""

    size: int
    location: str = ""


Part: TypeAlias = bytes | Gap


def encode(model: GeModel, storage: Callable[[OpDesc], Storage]) -> tuple[list[Part], int]:
    """The parts of the file, and its size."""
    parts: list[Part] = [start := text_record(1, model.name)]
    total = len(start)
    for graph in model.graph.graphs():
        inner, size = _graph(graph, storage)
        parts += [opening := block_header(7, size), *inner]
        total += len(opening) + size
    parts.append(end := _attributes(11, model.attributes))
    return parts, total + len(end)


def string_bytes(strings: Sequence[bytes]) -> bytes:
    """The offset and length of each string, then the strings, each closed by a zero."""
    lengths = np.array([len(string) for string in strings], "<i8")
    offsets = 16 * len(strings) + np.cumsum(lengths + 1) - lengths - 1
    return np.stack([offsets, lengths], 1).astype("<i8").tobytes() + b"".join(s + b"\0" for s in strings)


def _graph(graph: ComputeGraph, storage: Callable[[OpDesc], Storage]) -> tuple[list[Part], int]:
    start = text_record(1, graph.name) + _attributes(11, graph.attributes)
    parts: list[Part] = [start]
    total = len(start)
    for id, op in enumerate(graph):
        try:
            records = _op(op, id)
            gap = _add_value(records, op, storage(op)) if op.type in CONST_TYPES else 0
        except InvalidModelError as error:
            raise InvalidModelError(f"{op}: {error}") from error
        size = sum(map(len, records)) + gap
        parts.append(opening := block_header(6, size))
        parts += records
        if gap:
            parts.append(Gap(op, gap))
        total += len(opening) + size
    return parts, total


def _op(op: OpDesc, id: int) -> list[bytes]:
    own = [text_record(1, op.name), number_record(21, id)]
    own += [text_record(5, f"{s.op.name}:{s.index}" if (s := port.source) else "") for port in op.inputs]
    if op.control_inputs or op.subgraphs:
        own += [text_record(5, f"{earlier.name}:-1") for earlier in op.control_inputs]
        own += [text_record(35, graph.name) for graph in op.subgraphs.values() if graph]
    inputs = tuple([(port.name, port.optional) for port in op.inputs])
    records = [b"".join(own), _kind(op.type, inputs, tuple([port.name for port in op.outputs]))]
    for name, value in op.attributes.items():
        if name != "value" or op.type not in CONST_TYPES:
            records.append(_entry(10, name, value))
    for field, ports in (33, op.inputs), (34, op.outputs):
        for port in ports:
            records += _desc_record(field, port.desc)
    return records


@_cached
def _kind(op_type: str, inputs: tuple[tuple[str, bool], ...], outputs: tuple[str, ...]) -> bytes:
    """An op's type, and the attributes from which GE takes the names of its ports."""
    entries: dict[str, Attribute] = {}
    for side, names in ("input", tuple(name for name, _ in inputs)), ("output", outputs):
        if names:
            entries[f"_{side}_name_key"], entries[f"_{side}_name_value"] = names, tuple(range(len(names)))
    if optional := tuple(name for name, is_optional in inputs if is_optional):
        entries["_opt_input"] = optional
    return text_record(2, op_type) + _attributes(10, entries)


def _add_value(records: list[bytes], const: OpDesc, storage: Storage) -> int:
    """Add all of the attribute `value` but its data, which comes last. Returns the size of that."""
    if storage.location:
        records.append(_attributes(10, {"location": storage.location, "length": storage.size}))
    size = 0 if storage.location else storage.size
    records.append(_value_opening(*const.outputs[0].desc[:3], size))
    return size


@_cached
def _value_opening(type: ElementType | None, shape: tuple[int, ...] | None, format: str, size: int) -> bytes:
    opening = block_record(1, _plain_desc_body(type, shape, format)) + (
        block_header(2, size) if size else b""
    )
    opening = block_header(12, len(opening) + size) + opening
    opening = text_record(1, "value") + block_header(2, len(opening) + size) + opening
    return block_header(10, len(opening) + size) + opening


def _desc_record(field: int, desc: TensorDesc) -> tuple[bytes, bytes]:
    """In two parts, of which the second is shared by descriptors that differ only in name."""
    label = text_record(1, desc.name) if desc.name else b""
    body = _desc_body(*desc[:3], desc.attributes) if desc.attributes else _plain_desc_body(*desc[:3])
    return block_header(field, len(label) + len(body)) + label, body


@_cached
def _plain_desc_body(type: ElementType | None, shape: tuple[int, ...] | None, format: str) -> bytes:
    return _desc_body(type, shape, format, ())


def _desc_body(
    type: ElementType | None,
    shape: tuple[int, ...] | None,
    format: str,
    attributes: Iterable[tuple[str, Any]],
) -> bytes:
    if type is None:
        return _UNCONNECTED
    dims = (-2,) if shape is None else shape
    entries = {"origin_format": format, "origin_shape": dims, "origin_shape_initialized": True}
    start = (
        number_record(2, _numbers_of(type)[0])
        + block_record(3, packed_record(1, dims))
        + text_record(4, format)
    )
    return start + _attributes(5, entries | dict(attributes))


def _numbers_of(type: ElementType) -> tuple[int, int, str]:
    if type not in DATA_TYPES:
        raise InvalidModelError(f"GE has no element type {type}")
    return DATA_TYPES[type]


def _attributes(field: int, attributes: Mapping[str, Any]) -> bytes:
    return b"".join([_entry(field, name, value) for name, value in attributes.items()])


def _entry(field: int, name: str, value: Attribute) -> bytes:
    if type(value) in (int, bool, str) or (type(value) is tuple and all(type(v) is int for v in value)):
        return _plain_entry(field, name, value)
    return block_record(field, text_record(1, name) + block_record(2, _attribute(value)))


@functools.lru_cache(maxsize=4096, typed=True)
def _plain_entry(field: int, name: str, value: Attribute) -> bytes:
    return block_record(field, text_record(1, name) + block_record(2, _attribute(value)))


def _attribute(value: Any) -> bytes:
    """An AttrDef. Its one member is written even if it is zero, or GE drops the attribute."""
    if type(value) in _LIST_KINDS:
        return _member(value, in_list=False)
    if not isinstance(value, tuple | list):
        raise InvalidModelError(f"an attribute cannot be {value!r:.60}")
    kinds = {type(item) for item in value} or {{Floats: float, Strings: str}.get(type(value), int)}
    if kinds <= {tuple, list, Floats}:
        if any(type(item) is float for row in value for item in row):
            return block_record(16, b"".join(block_record(1, block_record(1, _floats(row))) for row in value))
        return block_record(14, b"".join(block_record(1, packed_record(1, row)) for row in value))
    if len(kinds) > 1 or (kind := kinds.pop()) not in _LIST_KINDS:
        raise InvalidModelError(f"the items of {value!r:.60} must be of one kind that GE knows")
    items = (
        packed_record(3, value) if kind is int else b"".join(_member(item, in_list=True) for item in value)
    )
    return block_record(1, items + number_record(20, _LIST_KINDS[kind]))


def _member(value: Any, *, in_list: bool) -> bytes:
    match value:
        case ElementType():
            return number_record(12 if in_list else 15, _numbers_of(value)[1])
        case bool():
            return number_record(5, value)
        case int():
            return number_record(3, value)
        case float():
            return varint(4 << 3 | 5) + _floats([value])
        case str():
            return block_record(2, value.encode("utf-8", "surrogateescape"))
        case bytes():
            return block_record(7, value)
        case TensorDesc():
            return b"".join(_desc_record(8 if in_list else 11, value))
        case NamedAttributes():
            return block_record(
                11 if in_list else 10, text_record(1, value.name) + _attributes(2, value.attributes)
            )
    desc = block_record(1, _plain_desc_body(value.type, value.shape, "ND"))
    return block_record(9 if in_list else 12, desc + block_record(2, _tensor_bytes(value)))


def _floats(values: Sequence[float]) -> bytes:
    try:
        return struct.pack(f"<{len(values)}f", *values)
    except OverflowError:
        raise InvalidModelError(f"{list(values)} is out of the range of float32") from None


def _tensor_bytes(tensor: Tensor) -> bytes:
    """The data of a tensor attribute that is not a weight."""
    if tensor.type is ElementType.STRING:
        return string_bytes([string.encode("utf-8", "surrogateescape") for string in tensor.numpy().flat])
    if tensor.type.bits < 8:
        raise InvalidModelError(f"only the value of a Const can be {tensor.type}")
    return tensor.numpy().tobytes()
