"""What the readers and writers of many formats need: protobuf records, node order and unique names."""

from graphferry.formats._names import UniqueNames
from graphferry.formats._order import topological_order
from graphferry.formats._schema import protobuf_schema
from graphferry.formats._wire import (
    RecordReader,
    block_header,
    block_record,
    number_record,
    packed_numbers,
    packed_record,
    text_record,
    varint,
)

__all__ = [
    "RecordReader",
    "UniqueNames",
    "block_header",
    "block_record",
    "number_record",
    "packed_numbers",
    "packed_record",
    "protobuf_schema",
    "text_record",
    "topological_order",
    "varint",
]
