"""DequantizePacked: GGUF's block formats, decoded by ops so that the file keeps the packed bytes."""

import math
from collections.abc import Callable

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules
from graphferry.opset._facts.shapes import same_dim

rules = OpRules()

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_E2M1 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).reshape(-1)


class _Blocks:
    """Reads the fields of all blocks at once. Each value is float32, with a row for each block."""

    def __init__(self, op: Builder, rows: Value) -> None:
        self.op, self._rows = op, rows

    def bytes(self, start: int, count: int) -> Value:
        return self.op.Slice(self._rows, [start], [start + count], [1])

    def signed(self, start: int, count: int) -> Value:
        return self.look_up(np.arange(256).astype(np.int8), self.bytes(start, count))

    def half(self, start: int) -> Value:
        """A float16. Its high byte says where its low byte counts from, and in steps of what size."""
        bases = (np.arange(256, dtype=np.uint16) << 8).view(np.float16)
        with np.errstate(invalid="ignore"):
            steps = np.nan_to_num((bases.view(np.uint16) + 1).view(np.float16) - bases)
        low, high = self.bytes(start, 1), self.bytes(start + 1, 1)
        return self.op.Add(self.look_up(bases, high), self.op.Mul(low, self.look_up(steps, high)))

    def fields(self, start: int, count: int, bits: int, run: int) -> Value:
        """Narrow fields. Each run of bytes gives the lowest field of all its bytes, then the next."""
        op = self.op
        runs = op.Reshape(self.bytes(start, count), [0, count // run, 1, run])
        shifted = op.Floor(op.Mul(runs, 0.5 ** np.arange(0, 8, bits)[:, None]))
        return op.Reshape(self.low_bits(shifted, bits), [0, count * 8 // bits])

    def low_bits(self, x: Value, bits: int) -> Value:
        return self.op.Sub(x, self.op.Mul(self.op.Floor(self.op.Mul(x, 0.5**bits)), 2**bits))

    def join(self, low: Value, bits: int, high: Value) -> Value:
        return self.op.Add(low, self.op.Mul(high, 2**bits))

    def look_up(self, table: Array, codes: Value) -> Value:
        return self.op.Gather(table.astype(np.float32), self.op.cast(codes, ElementType.INT32))

    def scaled(self, codes: Value, scales: Value, zero: int = 0, offsets: Value | None = None) -> Value:
        """(codes - zero) * scales + offsets, where each scale serves an equal share of its block."""
        op = self.op
        codes = op.Reshape(op.Sub(codes, zero) if zero else codes, [0, op.dim(scales, 1), -1])
        y = op.Mul(codes, op.Unsqueeze(scales, [2]))
        return op.Add(y, op.Unsqueeze(offsets, [2])) if offsets else y


def _five_bits(b: _Blocks, start: int) -> Value:
    return b.join(b.fields(start + 4, 16, 4, 16), 4, b.fields(start, 4, 1, 1))


def _q2_k(b: _Blocks) -> Value:
    scales, minima = b.op.many("Split", 2, b.fields(0, 16, 4, 16), axis=1, num_outputs=2)
    offsets = b.op.Neg(b.op.Mul(minima, b.half(82)))
    return b.scaled(b.fields(16, 64, 2, 32), b.op.Mul(scales, b.half(80)), offsets=offsets)


def _q3_k(b: _Blocks) -> Value:
    scales = b.op.Sub(b.join(b.fields(96, 8, 4, 8), 4, b.fields(104, 4, 2, 4)), 32)
    codes = b.join(b.fields(32, 64, 2, 32), 2, b.fields(0, 32, 1, 32))
    return b.scaled(codes, b.op.Mul(scales, b.half(108)), 4)


def _with_six_bit_scales(b: _Blocks, codes: Value) -> Value:
    """The last four scales and minima borrow their top bits from the bytes of the first four."""
    op, factors = b.op, []
    for k, nibbles in enumerate(op.many("Split", 2, b.fields(12, 4, 4, 4), axis=1, num_outputs=2)):
        first = b.bytes(4 + 4 * k, 4)
        last = b.join(nibbles, 4, op.Floor(op.Mul(first, 1 / 64)))
        factors.append(op.Mul(op.Concat(b.low_bits(first, 6), last, axis=1), b.half(2 * k)))
    return b.scaled(codes, factors[0], offsets=op.Neg(factors[1]))


def _q5_k(b: _Blocks) -> Value:
    return _with_six_bit_scales(b, b.join(b.fields(48, 128, 4, 32), 4, b.fields(16, 32, 1, 32)))


def _q6_k(b: _Blocks) -> Value:
    codes = b.join(b.fields(0, 128, 4, 64), 4, b.fields(128, 64, 2, 32))
    return b.scaled(codes, b.op.Mul(b.signed(192, 16), b.half(208)), 32)


def _iq4_xs(b: _Blocks) -> Value:
    scales = b.op.Sub(b.join(b.fields(4, 4, 4, 1), 4, b.fields(2, 2, 2, 1)), 32)
    return b.scaled(b.look_up(_NONLINEAR, b.fields(8, 128, 4, 16)), b.op.Mul(scales, b.half(0)))


def _mxfp4(b: _Blocks) -> Value:
    """The codes are doubled and the scales halved, since float32 cannot hold the greatest scale."""
    scales = b.look_up(2.0 ** np.arange(-128, 128), b.bytes(0, 1))
    return b.scaled(b.look_up(2 * _E2M1, b.fields(1, 16, 4, 16)), scales)


def _nvfp4(b: _Blocks) -> Value:
    exponents, mantissas = np.divmod(np.arange(256) % 128, 8)
    scales = (mantissas + 8 * (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - 10)
    scales[127] = 0
    return b.scaled(b.look_up(_E2M1, b.fields(4, 32, 4, 8)), b.look_up(scales, b.bytes(0, 4)))


# For each format: the elements in a block, its bytes, and how to decode it.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Value]]] = {
    "gguf:q1_0": (128, 18, lambda b: b.scaled(b.op.Mul(b.fields(2, 16, 1, 1), 2), b.half(0), 1)),
    "gguf:q2_0": (64, 18, lambda b: b.scaled(b.fields(2, 16, 2, 1), b.half(0), 1)),
    "gguf:q4_0": (32, 18, lambda b: b.scaled(b.fields(2, 16, 4, 16), b.half(0), 8)),
    "gguf:q4_1": (32, 20, lambda b: b.scaled(b.fields(4, 16, 4, 16), b.half(0), offsets=b.half(2))),
    "gguf:q5_0": (32, 22, lambda b: b.scaled(_five_bits(b, 2), b.half(0), 16)),
    "gguf:q5_1": (32, 24, lambda b: b.scaled(_five_bits(b, 4), b.half(0), offsets=b.half(2))),
    "gguf:q8_0": (32, 34, lambda b: b.scaled(b.signed(2, 32), b.half(0))),
    "gguf:q8_1": (32, 36, lambda b: b.scaled(b.signed(4, 32), b.half(0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.fields(16, 128, 4, 32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:iq4_nl": (32, 18, lambda b: b.scaled(b.look_up(_NONLINEAR, b.fields(2, 16, 4, 16)), b.half(0))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq2_0": (256, 66, lambda b: b.scaled(b.fields(0, 64, 2, 32), b.half(64), 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@rules.facts("DequantizePacked")
def dequantize_packed_facts(x: Value, *, shape: tuple[int, ...], output_dtype: int) -> Fact:
    if not shape or min(shape) < 0:
        raise InvalidModelError(f"{list(shape)} is not the shape of packed blocks")
    return Fact(ElementType(output_dtype), shape)


@rules.decomposes("DequantizePacked")
def dequantize_packed(
    op: Builder, x: Value, *, format: str, shape: tuple[int, ...], output_dtype: int
) -> Value:
    if 0 in shape:
        return op.constant(np.zeros(shape), ElementType(output_dtype))
    if format not in _FORMATS:
        raise Unsupported(f"{format=} is not supported")
    elements, size, decode = _FORMATS[format]
    if shape[-1] % elements:
        raise InvalidModelError(f"a row of {shape[-1]} cannot be made of blocks of {elements}")
    count = math.prod(shape) // elements
    same_dim(count * size, x.shape[0], "the bytes needed and the bytes given")
    rows = op.decompress(op.Reshape(x, [count, size]), ElementType.FLOAT)
    return op.cast(op.Reshape(decode(_Blocks(op, rows)), shape), ElementType(output_dtype))
