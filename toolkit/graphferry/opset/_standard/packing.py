"""Pack and Unpack, which store small codes as a stream of bits. Both work on bytes along the last axis."""

from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder, OpRules, normal_axis

rules = OpRules()

_INT32, _UINT32 = ElementType.INT32, ElementType.UINT32
_MAX_WIDTH = 24  # With the 7 bits that may come before it in its first byte, a group fits an int32.


class _Code(NamedTuple):
    """Each group of `size` digits takes `width` bits."""

    radix: int
    size: int
    width: int

    @staticmethod
    def of(bits: int | None, radix: int | None, size: int | None) -> "_Code":
        if bits is not None and radix is None and size is None and 1 <= bits <= 8:
            return _Code(2**bits, 1, bits)
        if bits is not None or radix is None or size is None or not (2 <= radix <= 256 and 0 < size < 64):
            raise InvalidModelError("it needs either bits from 1 to 8, or a radix and a group_size")
        if (width := (radix**size - 1).bit_length()) > _MAX_WIDTH:
            raise Unsupported(f"its groups of {width} bits are too wide for 32-bit arithmetic")
        return _Code(radix, size, width)

    @property
    def powers(self) -> Array:
        return np.asarray(self.radix ** np.arange(self.size), np.int32)


def _swap_with_last(op: Builder, x: Value, axis: int) -> Value:
    perm, axis = list(range(x.rank)), normal_axis(axis, x.rank)
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return op.Transpose(x, perm=perm)


def _ceil_div(op: Builder, count: Value, size: int) -> Value:
    return op.Div(op.Add(count, size - 1), size)


def _cut(op: Builder, x: Value, size: int) -> Value:
    """The last axis as rows of a size, the last of which is filled with zeros."""
    count = op.dim(x, -1)
    rows = _ceil_div(op, count, size)
    padded = op.Pad(x, [0, op.Sub(op.Mul(rows, size), count)], None, [-1])
    return op.Reshape(padded, op.dims(op.Shape(x, end=-1), rows, size), allowzero=1)


def _run_together(op: Builder, x: Value) -> Value:
    """The last two axes as one."""
    return op.Reshape(x, op.dims(op.Shape(x, end=-2), op.Mul(op.dim(x, -2), op.dim(x, -1))), allowzero=1)


def _fields(op: Builder, x: Value, count: int, bits: int) -> Value:
    """Each int32 of the last axis as its lowest fields of some bits."""
    shifted = op.BitShift(op.Unsqueeze(x, [-1]), list(range(0, count * bits, bits)), direction="RIGHT")
    return _run_together(op, op.BitwiseAnd(shifted, 2**bits - 1))


def _little_endian(op: Builder, parts: list[Value]) -> Value:
    total = parts[0]
    for k, part in enumerate(parts[1:], 1):
        total = op.BitwiseOr(total, op.BitShift(part, 8 * k, direction="LEFT"))
    return total


@rules.decomposes("Pack")
def pack(
    op: Builder,
    x: Value,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    output_type: int,
) -> Value:
    code, type = _Code.of(bits, radix, group_size), ElementType(output_type)
    if type not in (ElementType.UINT8, _UINT32):
        raise InvalidModelError(f"it cannot pack into {type}")
    digits = _cut(op, op.cast(_swap_with_last(op, x, axis), _INT32), code.size)
    stream = _fields(op, op.ReduceSum(op.Mul(digits, code.powers), [-1], keepdims=0), code.width, 1)
    words = op.ReduceSum(op.Mul(_cut(op, stream, 8), [2**k for k in range(8)]), [-1], keepdims=0)
    if type is _UINT32:
        fours = _cut(op, words, 4)
        words = _little_endian(op, [op.Gather(fours, k, axis=-1) for k in range(4)])
    return _swap_with_last(op, op.cast(words, type), axis)


@rules.decomposes("Unpack")
def unpack(
    op: Builder,
    x: Value,
    count: Value,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
) -> Value:
    code, count = _Code.of(bits, radix, group_size), op.Reshape(op.cast(count, ElementType.INT64), [])
    stream = op.cast(_swap_with_last(op, x, axis), _INT32)
    if x.type is _UINT32:
        stream = _fields(op, stream, 4, 8)
    starts = op.Mul(op.Range(0, _ceil_div(op, count, code.size), 1), code.width)
    first, last = op.Div(starts, 8), op.Sub(op.dim(stream, -1), 1)
    spanned = range(1 if 8 % code.width == 0 else (code.width + 14) // 8)
    window = _little_endian(op, [op.Gather(stream, op.Min(op.Add(first, k), last), axis=-1) for k in spanned])
    window = op.BitShift(window, op.cast(op.Mod(starts, 8), _INT32), direction="RIGHT")
    digits = op.BitwiseAnd(window, 2**code.width - 1)
    if code.size > 1:
        digits = _run_together(op, op.Mod(op.Div(op.Unsqueeze(digits, [-1]), code.powers), code.radix))
        digits = op.Slice(digits, [0], [count], [-1])
    return _swap_with_last(op, op.cast(digits, ElementType.UINT8), axis)
