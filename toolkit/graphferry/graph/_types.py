"""Element types, named and numbered as in ONNX."""

from __future__ import annotations

import functools
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphferry.errors import InvalidModelError

Array: TypeAlias = NDArray[Any]


class ElementType(IntEnum):
    """The type of a tensor's elements. It prints as its NumPy name."""

    FLOAT = 1, "float32", 32
    UINT8 = 2, "uint8", 8
    INT8 = 3, "int8", 8
    UINT16 = 4, "uint16", 16
    INT16 = 5, "int16", 16
    INT32 = 6, "int32", 32
    INT64 = 7, "int64", 64
    STRING = 8, "string", 0
    BOOL = 9, "bool", 8
    FLOAT16 = 10, "float16", 16
    DOUBLE = 11, "float64", 64
    UINT32 = 12, "uint32", 32
    UINT64 = 13, "uint64", 64
    COMPLEX64 = 14, "complex64", 64
    COMPLEX128 = 15, "complex128", 128
    BFLOAT16 = 16, "bfloat16", 16
    FLOAT8E4M3FN = 17, "float8_e4m3fn", 8
    FLOAT8E4M3FNUZ = 18, "float8_e4m3fnuz", 8
    FLOAT8E5M2 = 19, "float8_e5m2", 8
    FLOAT8E5M2FNUZ = 20, "float8_e5m2fnuz", 8
    UINT4 = 21, "uint4", 4
    INT4 = 22, "int4", 4
    FLOAT4E2M1 = 23, "float4_e2m1fn", 4
    FLOAT8E8M0 = 24, "float8_e8m0fnu", 8
    UINT2 = 25, "uint2", 2
    INT2 = 26, "int2", 2
    FLOAT6E2M3 = 27, "float6_e2m3fn", 6
    FLOAT6E3M2 = 28, "float6_e3m2fn", 6

    _label: str
    bits: int
    is_float: bool
    is_integer: bool  # type: ignore[assignment, unused-ignore]  # From Python 3.12, int has such a method.
    is_unsigned: bool

    def __new__(cls, number: int, label: str = "", bits: int = 0) -> ElementType:
        member = int.__new__(cls, number)
        member._value_ = number
        member._label = label
        member.bits = bits
        member.is_float = "float" in label
        member.is_integer = "int" in label
        member.is_unsigned = label.startswith("uint")
        return member

    @classmethod
    def _missing_(cls, value: object) -> ElementType:
        raise InvalidModelError(f"{value!r} is not an element type")

    def __str__(self) -> str:
        return self._label

    def __format__(self, spec: str) -> str:
        return format(self._label, spec)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type. Sub-byte types take a byte each in an array, and strings are `str` objects."""
        if self is ElementType.STRING:
            return np.dtype(object)
        if self < ElementType.BFLOAT16:
            return np.dtype(self._label)
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, self._label)
        return np.dtype(scalar)

    @staticmethod
    def of(dtype: DTypeLike) -> ElementType:
        """The element type of a NumPy type."""
        return _of(np.dtype(dtype))

    def nbytes(self, count: int) -> int:
        """The size of `count` packed elements."""
        return (count * self.bits + 7) // 8


@functools.lru_cache(maxsize=64)
def _of(dtype: np.dtype[Any]) -> ElementType:
    if dtype.kind in "OUST":
        return ElementType.STRING
    for member in ElementType:
        if str(member) == dtype.name:
            return member
    raise InvalidModelError(f"NumPy's {dtype} is not an element type")
