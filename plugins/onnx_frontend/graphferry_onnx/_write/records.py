"""Encodes ONNX's small messages: types, tensor headers and attributes."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.formats import block_header, block_record, number_record, varint
from graphferry.graph import Fact, Graph, Tensor
from graphferry.postponed import ConstantData
from graphferry_onnx._write import schemas

_Encode = Callable[[Graph | Tensor], bytes]
_FLOAT_MAX = float(np.finfo(np.float32).max)
_KINDS = {float: schemas.FLOAT, str: schemas.STRING, Tensor: schemas.TENSOR, Graph: schemas.GRAPH}
_LISTS = {schemas.INT: schemas.INTS, schemas.FLOAT: schemas.FLOATS, schemas.STRING: schemas.STRINGS}
_LISTS[schemas.TENSOR] = schemas.TENSORS


def string_record(field: int, text: str) -> bytes:
    """Encode text. Bytes of the source that were not UTF-8 return as they came."""
    try:
        return block_record(field, text.encode("utf-8", "surrogateescape"))
    except UnicodeEncodeError:
        return block_record(field, text.encode("utf-8", "backslashreplace"))


def entries(field: int, pairs: Iterable[tuple[str, str]]) -> bytes:
    """Encode a list of keys and values."""
    return b"".join(
        block_record(field, string_record(1, key) + string_record(2, text)) for key, text in pairs
    )


def type_message(fact: Fact, shape: Sequence[int | str | None] | None) -> bytes:
    """A TypeProto for a tensor, or for a sequence or an optional of tensors."""
    tensor = number_record(1, fact.type or 0)
    if shape is not None:
        dims = (
            b"" if d is None else number_record(1, d) if isinstance(d, int) else string_record(2, d)
            for d in shape
        )
        tensor += block_record(2, b"".join(block_record(1, dim) for dim in dims))
    message = block_record(1, tensor)
    if fact.kind != "tensor":
        message = block_record(4 if fact.kind == "sequence" else 9, block_record(1, message))
    return message


def tensor_head(tensor: Tensor) -> bytes:
    """The dims and the element type of a TensorProto."""
    return b"".join(number_record(1, dim) for dim in tensor.shape) + number_record(2, tensor.type)


def tensor_data(data: ConstantData) -> bytes:
    """The elements of a TensorProto, all in memory."""
    if data.strings is not None:
        return b"".join(block_record(6, text) for text in data.strings)
    return block_header(9, data.nbytes) + b"".join(data.chunks())


def attribute_message(name: str, value: Any, kind: int | None, encode: _Encode) -> bytes:
    """An AttributeProto. With no `kind` from a schema, the value's own type decides."""
    kind = kind or _kind(value)
    if kind == schemas.TYPE:
        body = block_record(14, type_message(value, value.static_shape))
    elif kind < schemas.FLOATS:
        body = _item(kind + 1, kind, value, encode)
    else:
        body = b"".join([_item(kind + 1, kind - 5, item, encode) for item in value])
    return string_record(1, name) + body + number_record(20, kind)


def _kind(value: object) -> int:
    if isinstance(value, Fact):
        return schemas.TYPE
    if isinstance(value, tuple | list):
        return _LISTS[_kind(value[0])] if value else schemas.INTS
    if isinstance(value, int):
        return schemas.INT
    if type(value) not in _KINDS:
        raise Unsupported(f"ONNX cannot hold the attribute value {value!r:.60}")
    return _KINDS[type(value)]


def _item(field: int, kind: int, value: Any, encode: _Encode) -> bytes:
    if kind == schemas.INT:
        return number_record(field, int(value))
    if kind == schemas.FLOAT:
        return varint(field << 3 | 5) + struct.pack(
            "<f", value if abs(value) <= _FLOAT_MAX else value * np.inf
        )
    return string_record(field, value) if kind == schemas.STRING else block_record(field, encode(value))
