"""Tensor descriptors, attribute values, and GE's two numberings of element types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from graphferry.graph import ElementType, Fact, Tensor

PARENT_INDEX = "_parent_node_index"
"""Ties a subgraph's Data op to an input of the op that owns it, and a result to an output."""

DATA_TYPES = {
    # In a descriptor | in an attribute | in a text dump
    ElementType.FLOAT: (1, 0, "DT_FLOAT"),
    ElementType.FLOAT16: (2, 1, "DT_FLOAT16"),
    ElementType.INT8: (3, 2, "DT_INT8"),
    ElementType.UINT8: (4, 4, "DT_UINT8"),
    ElementType.INT16: (5, 6, "DT_INT16"),
    ElementType.UINT16: (6, 7, "DT_UINT16"),
    ElementType.INT32: (7, 3, "DT_INT32"),
    ElementType.INT64: (8, 9, "DT_INT64"),
    ElementType.UINT32: (9, 8, "DT_UINT32"),
    ElementType.UINT64: (10, 10, "DT_UINT64"),
    ElementType.BOOL: (11, 12, "DT_BOOL"),
    ElementType.DOUBLE: (12, 11, "DT_DOUBLE"),
    ElementType.STRING: (13, 13, "DT_STRING"),
    ElementType.COMPLEX64: (16, 16, "DT_COMPLEX64"),
    ElementType.COMPLEX128: (17, 17, "DT_COMPLEX128"),
    ElementType.BFLOAT16: (27, 27, "DT_BF16"),
    ElementType.INT4: (28, 29, "DT_INT4"),
    ElementType.INT2: (30, 31, "DT_INT2"),
    ElementType.UINT2: (31, 32, "DT_UINT2"),
    ElementType.FLOAT8E5M2: (34, 35, "DT_FLOAT8_E5M2"),
    ElementType.FLOAT8E4M3FN: (35, 36, "DT_FLOAT8_E4M3FN"),
    ElementType.FLOAT8E8M0: (36, 37, "DT_FLOAT8_E8M0"),
    ElementType.FLOAT4E2M1: (39, 40, "DT_FLOAT4_E2M1"),
}
TYPE_CODES = {type: numbers[1] for type, numbers in DATA_TYPES.items()}
"""The numbers that attributes use, such as Cast's `dst_type`."""
CODED_TYPES = {code: type for type, code in TYPE_CODES.items()}


class TensorDesc(NamedTuple):
    """What a port carries. With no arguments it describes an input that is not connected.

    A dim of -1 is unknown, and a shape of None has an unknown rank.
    """

    type: ElementType | None = None
    shape: tuple[int, ...] | None = ()
    format: str = "ND"
    name: str = ""
    attributes: tuple[tuple[str, Any], ...] = ()
    """Pairs of a name and a value. The origin shape and format are implied unless given here."""

    @staticmethod
    def of(source: Fact | Tensor, format: str = "ND", name: str = "") -> TensorDesc:
        """The descriptor of a tensor, or of a value of the toolkit's graph."""
        shape = source.shape
        dims = None if shape is None else tuple([dim if isinstance(dim, int) else -1 for dim in shape])
        return TensorDesc(source.type, dims, format, name)


class Floats(tuple[float, ...]):
    """A list of floats that stays one when it is empty. A plain empty tuple is saved as integers."""

    __slots__ = ()


class Strings(tuple[str, ...]):
    """A list of strings that stays one when it is empty."""

    __slots__ = ()


class NamedAttributes(NamedTuple):
    """A group of attributes that is itself the value of one."""

    name: str
    attributes: Mapping[str, Attribute]


_Single: TypeAlias = bool | int | float | str | bytes | ElementType | Tensor | TensorDesc | NamedAttributes
Attribute: TypeAlias = (
    _Single | tuple[_Single, ...] | tuple[tuple[int, ...], ...] | tuple[tuple[float, ...], ...]
)
"""The value of an attribute. Its Python type decides which kind GE sees."""
