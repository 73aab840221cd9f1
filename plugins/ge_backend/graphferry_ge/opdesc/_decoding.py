"""Turns the records of a ModelDef into ops whose edges are still names.

As in protobuf, a record of an unknown field or of the wrong wire type is skipped. Equal small records
are decoded once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.formats import packed_numbers
from graphferry.graph import ElementType, Tensor
from graphferry.sidefiles import SideFiles
from graphferry_ge.opdesc._descs import (
    CODED_TYPES,
    DATA_TYPES,
    Attribute,
    Floats,
    NamedAttributes,
    Strings,
    TensorDesc,
)
from graphferry_ge.opdesc._graph import OpDesc
from graphferry_ge.opdesc._prototypes import Prototype, spread
from graphferry_ge.opdesc._records import BLOCK, FIXED32, NUMBER, Body, Records
from graphferry_ge.opdesc._weights import CONST_TYPES

_TYPES = {numbers[0]: type for type, numbers in DATA_TYPES.items()}
_FORMATS = {0: "NCHW", 1: "NHWC", 2: "ND", 16: "HWCN", 27: "NDHWC", 30: "NCDHW", 40: "FORMAT_RESERVED"}
_KINDS = {2: "str", 3: "int", 4: "float", 5: "bool", 7: "bytes"}
_MEMBERS = _KINDS | {1: "list", 10: "group", 11: "desc", 12: "tensor", 14: "ints", 15: "type", 16: "floats"}
_LIST_MEMBERS = _KINDS | {8: "desc", 9: "tensor", 11: "group", 12: "type"}
_MAX_DEPTH = 32
_MAX_RANK = 64


class OpRecord(NamedTuple):
    op: OpDesc
    edges: list[str]
    subgraphs: list[str]


class GraphRecord(NamedTuple):
    name: str
    ops: list[OpRecord]
    outputs: list[str]
    attributes: dict[str, Attribute]


class _Stored(NamedTuple):
    """The value of a Const, whose data may yet turn out to be in a side file."""

    desc: TensorDesc
    data: Body


class Decoder:
    def __init__(self, records: Records, side_files: SideFiles) -> None:
        self._records, self._side_files = records, side_files
        self._entries: dict[Body, tuple[str, Any]] = {}
        self._descs: dict[Body, TensorDesc] = {}

    def model(self, body: Body) -> tuple[str, list[GraphRecord], dict[str, Attribute]]:
        blocks = self._blocks(body)
        graphs = [self._graph(graph) for graph in blocks.get(7, ())]
        return self._text(blocks, 1), graphs, self._attributes(blocks.get(11, ()))

    def _graph(self, body: Body) -> GraphRecord:
        blocks = self._blocks(body)
        ops = [self._op(op) for op in blocks.get(6, ())]
        return GraphRecord(
            self._text(blocks, 1), ops, self._texts(blocks, 5), self._attributes(blocks.get(11, ()))
        )

    def _op(self, body: Body) -> OpRecord:
        blocks = self._blocks(body)
        op = OpDesc(self._text(blocks, 1), self._text(blocks, 2))
        try:
            attributes = op.attributes = self._attributes(blocks.get(10, ()), op.type in CONST_TYPES)
            optional = attributes.pop("_opt_input", ())
            inputs, outputs = ([self._desc(desc, 0) for desc in blocks.get(k, ())] for k in (33, 34))
            for name, desc in zip(_port_names(op, "input", len(inputs)), inputs, strict=True):
                op.add_input(name, desc, optional=isinstance(optional, tuple) and name in optional)
            for name, desc in zip(_port_names(op, "output", len(outputs)), outputs, strict=True):
                op.add_output(name, desc)
            if isinstance(stored := attributes.get("value"), _Stored):
                attributes["value"] = self._weight(stored, attributes)
        except InvalidModelError as error:
            raise InvalidModelError(f"{op}: {error}") from error
        return OpRecord(op, self._texts(blocks, 5), self._texts(blocks, 35))

    def _weight(self, stored: _Stored, attributes: dict[str, Attribute]) -> Tensor:
        if "location" not in attributes:
            return self._tensor(stored)
        location, length = attributes.pop("location"), attributes.pop("length", None)
        if not isinstance(location, str) or type(length) is not int:
            raise InvalidModelError("its side file needs the string location and the integer length")
        data = self._side_files.locate(location, 0, length)
        if data.file.size != length:
            raise InvalidModelError(f"the side file {location!r} has {data.file.size} bytes, not {length}")
        return self._tensor(stored._replace(data=data))

    def _tensor(self, stored: _Stored) -> Tensor:
        (type, shape, *_), data = stored
        if type is None or shape is None or min(shape, default=0) < 0:
            raise InvalidModelError("its tensor has no element type or no fixed shape")
        if math.prod(dim or 1 for dim in shape) >= 2**56:
            raise InvalidModelError(f"its tensor has the impossible shape {list(shape)}")
        if data == b"" and 0 not in shape:
            raise InvalidModelError("its tensor has no data; a text dump leaves out large weights")
        if type is ElementType.STRING:
            return Tensor(type, shape, _strings(self._records.read(data), math.prod(shape)).reshape(shape))
        return Tensor.from_bytes(type, shape, data) if isinstance(data, bytes) else Tensor(type, shape, data)

    def _desc(self, body: Body, depth: int) -> TensorDesc:
        """A short name comes first, and is all that sets most descriptors apart."""
        name = b""
        if (
            isinstance(body, bytes)
            and body[:1] == b"\n"
            and len(body) > 2
            and body[1] < min(len(body) - 1, 0x80)
        ):
            name, body = body[2 : 2 + body[1]], body[2 + body[1] :]
        if body not in self._descs:
            self._descs[body] = self._new_desc(body, depth)
        return self._descs[body]._replace(name=self._decoded(name)) if name else self._descs[body]

    def _new_desc(self, body: Body, depth: int) -> TensorDesc:
        number, blocks = 0, self._blocks(body)
        for field, wire, value in self._records.of(body):
            number = value if (field, wire) == (2, NUMBER) else number
        if not number:
            return TensorDesc()
        if number not in _TYPES:
            raise InvalidModelError(f"GE's element type {number} is not supported")
        dims = tuple(dim for shape in blocks.get(3, ()) for dim in self._row(shape, "int"))
        if len(dims) > _MAX_RANK or (dims != (-2,) and min(dims, default=0) < -1):
            raise InvalidModelError(f"{list(dims[:_MAX_RANK])} is not a shape")
        entries = self._attributes(blocks.get(5, ()), depth=depth + 1)
        format, code = self._text(blocks, 4) or "ND", entries.pop("format_for_int", None)
        format = _FORMATS.get(code, format) if type(code) is int else format
        implied = {"origin_format": format, "origin_shape": dims, "origin_shape_initialized": True}
        entries.pop("origin_format_for_int", None)
        own = tuple((name, value) for name, value in entries.items() if implied.get(name) != value)
        return TensorDesc(_TYPES[number], None if dims == (-2,) else dims, format, self._text(blocks, 1), own)

    def _attributes(self, entries: Iterable[Body], is_const: bool = False, depth: int = 0) -> dict[str, Any]:
        if depth > _MAX_DEPTH:
            raise InvalidModelError(f"its attributes nest more than {_MAX_DEPTH} deep")
        attributes = {}
        for entry in entries:
            if entry not in self._entries:
                blocks = self._blocks(entry)
                found = self._members(blocks.get(2, [b""])[-1], _MEMBERS, depth)
                self._entries[entry] = self._text(blocks, 1), found[-1] if found else None
            name, value = self._entries[entry]
            if isinstance(value, _Stored) and not (is_const and name == "value"):
                value = self._tensor(value)
            if value is not None:
                attributes[name] = value
        return attributes

    def _members(self, body: Body, kinds: dict[int, str], depth: int) -> list[Any]:
        """The values in an AttrDef, or in its list."""
        found: list[Any] = []
        for field, wire, value in self._records.of(body):
            kind = kinds.get(field)
            if kind == "float" and wire in (FIXED32, BLOCK):
                data = self._records.read(value)
                found += np.frombuffer(data, "<f4", len(data) // 4).tolist()
            elif kind in ("int", "bool", "type") and wire in (NUMBER, BLOCK):
                numbers = [value] if wire == NUMBER else packed_numbers(self._records.read(value))
                found += numbers if kind == "int" else map(bool if kind == "bool" else _coded_type, numbers)
            elif kind not in (None, "float", "int", "bool", "type") and wire == BLOCK:
                found.append(self._member(value, kind, depth))
        return found

    def _member(self, body: Body, kind: str | None, depth: int) -> Any:
        match kind:
            case "str":
                return self._records.read(body).decode("utf-8", "surrogateescape")
            case "bytes":
                return self._records.read(body)
            case "desc":
                return self._desc(body, depth)
            case "list":
                return self._list(body, depth)
        blocks = self._blocks(body)
        if kind == "tensor":
            return _Stored(self._desc(blocks.get(1, [b""])[-1], depth), blocks.get(2, [b""])[-1])
        if kind == "group":
            return NamedAttributes(
                self._text(blocks, 1), self._attributes(blocks.get(2, ()), depth=depth + 1)
            )
        return tuple(self._row(row, "int" if kind == "ints" else "float") for row in blocks.get(1, ()))

    def _list(self, body: Body, depth: int) -> tuple[Any, ...]:
        if items := self._members(body, _LIST_MEMBERS, depth):
            return tuple(self._tensor(item) if isinstance(item, _Stored) else item for item in items)
        kinds = self._members(body, {20: "int"}, depth)
        return Strings() if kinds == [1] else Floats() if kinds == [3] else ()

    def _row(self, body: Body, kind: str) -> tuple[Any, ...]:
        return tuple(self._members(body, {1: kind}, 0))

    def _blocks(self, body: Body) -> dict[int, list[Body]]:
        """The strings and inner messages of a message, by field."""
        blocks: dict[int, list[Body]] = {}
        for field, wire, value in self._records.of(body):
            if wire == BLOCK:
                blocks.setdefault(field, []).append(value)
        return blocks

    def _texts(self, blocks: dict[int, list[Body]], field: int) -> list[str]:
        return [self._decoded(body) for body in blocks.get(field, ())]

    def _decoded(self, body: Body) -> str:
        try:
            return self._records.read(body).decode()
        except UnicodeDecodeError:
            raise InvalidModelError("the file is corrupt: a name in it is not UTF-8") from None

    def _text(self, blocks: dict[int, list[Body]], field: int) -> str:
        return self._decoded(blocks[field][-1]) if field in blocks else ""


def _coded_type(code: int) -> ElementType | int:
    return CODED_TYPES.get(code, code)


def _port_names(op: OpDesc, side: str, count: int) -> list[str]:
    """The names that the op's attributes give, or else those of its prototype."""
    names: Any = op.attributes.pop(f"_{side}_name_key", ())
    positions: Any = op.attributes.pop(f"_{side}_name_value", ())
    given = {}
    if isinstance(names, tuple) and isinstance(positions, tuple):
        given = {
            k: name for k, name in zip(positions, names, strict=False) if (type(k), type(name)) == (int, str)
        }
    if not given and count and (prototype := Prototype.find(op.type)):
        given = dict(enumerate(port.name for port in spread(getattr(prototype, f"{side}s"), count)))
    return [given.get(k) or f"__{side}{k}" for k in range(count)]


def _strings(data: bytes, count: int) -> np.ndarray[Any, Any]:
    if len(data) < 16 * count:
        raise InvalidModelError(f"its data is too short for {count} strings")
    strings = np.empty(count, object)
    for k, (offset, length) in enumerate(np.frombuffer(data, "<i8", 2 * count).reshape(-1, 2).tolist()):
        if not 0 <= offset <= offset + length <= len(data):
            raise InvalidModelError("one of its strings lies outside its data")
        strings[k] = data[offset : offset + length].decode("utf-8", "surrogateescape")
    return strings
