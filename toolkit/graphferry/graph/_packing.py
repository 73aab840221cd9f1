"""Sub-byte elements as files hold them: flat, with the first element in the lowest bits."""

import numpy as np

from graphferry.graph._types import Array, ElementType


def unpack(data: Array, type: ElementType) -> Array:
    """Every element in some bytes, padding included, one to a byte."""
    if type.bits == 4:  # Each byte is spread over two, which needs no strided access.
        pairs = data.astype("<u2")
        pairs |= pairs << 4
        pairs &= 0x0F0F
        codes = pairs.view(np.uint8)
    elif 8 % type.bits == 0:
        codes = (data[:, None] >> np.arange(0, 8, type.bits, dtype=np.uint8)) & np.uint8(2**type.bits - 1)
    else:
        bits = np.unpackbits(data, bitorder="little")
        groups = bits[: len(bits) // type.bits * type.bits].reshape(-1, type.bits)
        codes = np.packbits(groups, axis=1, bitorder="little")
    return codes.reshape(-1).view(type.dtype)


def pack(elements: Array, type: ElementType) -> Array:
    """The bytes of some elements, padded with zero bits to a whole byte."""
    codes = np.ascontiguousarray(elements).reshape(-1).view(np.uint8) & np.uint8(2**type.bits - 1)
    if 8 % type.bits:
        bits = np.unpackbits(codes[:, None], axis=1, count=type.bits, bitorder="little")
        return np.packbits(bits, bitorder="little")
    if type.bits == 4 and len(codes) % 2 == 0:
        pairs = codes.view("<u2")
        pairs |= pairs >> 4
        return pairs.astype(np.uint8)
    per_byte = 8 // type.bits
    packed = np.zeros(type.nbytes(len(codes)), np.uint8)
    for k in range(per_byte):
        lane = codes[k::per_byte]
        packed[: len(lane)] |= lane << np.uint8(k * type.bits)
    return packed
