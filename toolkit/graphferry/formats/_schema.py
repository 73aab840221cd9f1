"""Declares protobuf messages in a line each, so that a plugin needs no generated code."""

from collections.abc import Mapping

from graphferry.formats._wire import block_record, number_record, text_record

_SCALARS = {
    "double": 1, "float": 2, "int64": 3, "uint64": 4, "int32": 5, "bool": 8, "string": 9, "bytes": 12,
    "uint32": 13,
}  # fmt: skip
_MESSAGE, _ENUM = 11, 14
_OPTIONAL, _REPEATED = 1, 3


def protobuf_schema(messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]] = {}) -> bytes:
    """A FileDescriptorProto, for `DescriptorPool.AddSerializedFile`.

    Each message lists its fields as "1 name string, 7 graph Graph*", where a star means repeated.
    """

    def field(text: str) -> bytes:
        number, name, kind = text.rstrip("*").split()
        label = _REPEATED if text.endswith("*") else _OPTIONAL
        type = _SCALARS.get(kind, _ENUM if kind in enums else _MESSAGE)
        body = text_record(1, name) + b"".join(map(number_record, (3, 4, 5), (int(number), label, type)))
        return block_record(2, body if kind in _SCALARS else body + text_record(6, f".{kind}"))

    parts = [text_record(1, "schema.proto")]
    for name, fields in messages.items():
        parts.append(block_record(4, text_record(1, name) + b"".join(map(field, fields.split(",")))))
    for name, members in enums.items():
        values = (block_record(2, text_record(1, key) + number_record(2, n)) for key, n in members.items())
        parts.append(block_record(5, text_record(1, name) + b"".join(values)))
    return b"".join(parts)
