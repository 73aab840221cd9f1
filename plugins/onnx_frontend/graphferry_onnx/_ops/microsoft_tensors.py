"""onnxruntime's further ops on matrices, images and tokens."""

import math
from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, normal_axis

rules = OpRules()

_MS = "com.microsoft."
_INT32, _INT64 = ElementType.INT32, ElementType.INT64
_MAX_UNROLLED = 8
# The ops that take their channels last, and those that they stand for. All but the first are written on ARM.
_CHANNELS_LAST = {
    _MS + "NhwcMaxPool": "MaxPool",
    _MS + "NhwcFusedConv": _MS + "FusedConv",
    **{f"com.ms.internal.nhwc.{name}": name for name in ("AveragePool", "GlobalAveragePool", "MaxPool")},
}


@rules.decomposes(_MS + "SampleOp")
def identity(op: Builder, x: Value) -> Value:
    return op.Identity(x)


@rules.decomposes(_MS + "CDist")
def distances(op: Builder, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    """Measure between centred points, or else the expanded square would cancel the digits that matter."""
    if metric not in ("euclidean", "sqeuclidean"):
        raise Unsupported(f"{metric=} is not one of euclidean, sqeuclidean")
    centre = op.Round(op.ReduceMean(b, [0]))  # Whole numbers stay whole, and so equal distances stay equal.
    a, b = op.Sub(a, centre), op.Sub(b, centre)
    squares = op.Add(op.ReduceSumSquare(a, [1]), op.ReduceSumSquare(b, [1], keepdims=0))
    squares = op.Max(op.Add(squares, op.Gemm(a, op.Mul(b, -2), transB=1)), 0)
    return op.Sqrt(squares) if metric == "euclidean" else squares


@rules.facts(_MS + "Inverse")
def inverse_facts(x: Value) -> Fact:
    if x.rank < 2 or len({dim for dim in x.shape[-2:] if isinstance(dim, int)}) > 1:
        raise InvalidModelError("its input is not made of square matrices")
    return x.fact.without_value()


@rules.decomposes(_MS + "Inverse")
def inverse(op: Builder, x: Value) -> Value:
    """Invert by Gauss-Jordan elimination with partial pivoting."""
    side = op.dim(x, -1)
    wide = op.Reshape(op.cast(x, ElementType.FLOAT) if x.type.bits < 32 else x, [-1, side, side])
    rows = op.Unsqueeze(op.Range(0, side, 1), [1])
    identity = op.Expand(op.cast(op.Equal(rows, op.Range(0, side, 1)), wide.type), op.Shape(wide))

    def eliminate(op: Builder, k: Value, both: Value) -> list[Value]:
        sizes = op.Where(op.Less(rows, k), -1, op.Abs(op.Gather(both, [k], axis=2)))
        is_pivot = op.Equal(rows, op.ArgMax(sizes, axis=1))
        pivot = op.ReduceSum(op.Where(is_pivot, both, 0), [1])
        pivot = op.Div(pivot, op.Gather(pivot, [k], axis=2))
        both = op.Where(is_pivot, op.Gather(both, [k], axis=1), both)
        return [op.Where(op.Equal(rows, k), pivot, op.Sub(both, op.Mul(op.Gather(both, [k], axis=2), pivot)))]

    both, (steps,) = op.Concat(wide, identity, axis=2), side.ints() or [_MAX_UNROLLED + 1]
    if steps > _MAX_UNROLLED:
        (both,) = op.loop(side, [both], eliminate)
    for k in range(steps if steps <= _MAX_UNROLLED else 0):
        (both,) = eliminate(op, op.constant(k), both)
    return op.cast(op.Reshape(op.Slice(both, [side], [2**31 - 1], [2]), op.Shape(x), allowzero=1), x.type)


@rules.decomposes(_MS + "MatMulInteger16")
def matmul_integer16(op: Builder, a: Value, b: Value) -> Value:
    """Multiply and then add up, since runtimes multiply matrices of integers as floats."""
    if min(a.rank, b.rank) < 2:
        raise Unsupported("both operands must be matrices")
    products = op.Mul(op.Unsqueeze(op.cast(a, _INT32), [-1]), op.Unsqueeze(op.cast(b, _INT32), [-3]))
    sums = op.ReduceSum(products, [-2], keepdims=0)
    return op.cast(sums, ElementType.UINT32) if a.type.is_unsigned and b.type.is_unsigned else sums


@rules.decomposes(_MS + "UnfoldTensor")
def unfold(op: Builder, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    axis = normal_axis(dim, x.rank)
    starts = op.Range(0, op.Sub(op.dim(x, axis), size - 1), step)
    windows = op.Gather(x, op.Add(op.Unsqueeze(starts, [1]), op.Range(0, size, 1)), axis=axis)
    return op.Transpose(windows, perm=(*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1))


@rules.decomposes(_MS + "Unique")
def unique(op: Builder, x: Value) -> list[Value]:
    values, _, places, counts = op.many("Unique", 4, x, sorted=0)
    return [values, places, counts]


def _channels_first(op: Builder, x: Value) -> Value:
    return op.Transpose(x, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


@rules.decomposes(*_CHANNELS_LAST)
def channels_last(op: Builder, x: Value, *others: Value | None, **attributes: Any) -> Value:
    """Run an op with the channels first. Weights are that way already, but a fused addend is not."""
    addends = (addend and _channels_first(op, addend) for addend in others[2:])
    y = op.call(_CHANNELS_LAST[op.node.op], _channels_first(op, x), *others[:2], *addends, **attributes)
    return op.Transpose(y, perm=(0, *range(2, x.rank), 1))


@rules.decomposes(_MS + "ConvTransposeWithDynamicPads")
def conv_transpose(
    op: Builder, x: Value, w: Value, pads: Value, b: Value | None = None, **window: Any
) -> Value:
    if window.get("auto_pad", "NOTSET") != "NOTSET":
        raise Unsupported("it has both pads and auto_pad")
    if (known := pads.ints()) is not None:
        return op.ConvTranspose(x, w, b, pads=known, **window)
    y, count = op.ConvTranspose(x, w, b, **window), x.rank - 2
    ends = op.Sub(op.Shape(y, start=2), op.Gather(pads, range(count, 2 * count)))
    return op.Slice(y, op.Gather(pads, range(count)), ends, range(2, x.rank))


@rules.decomposes(_MS + "CropAndResize")
def crop_and_resize(
    op: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """Sample boxes given as [top, left, bottom, right], from 0 at the first pixel to 1 at the last."""
    if mode.lower() not in ("bilinear", "nearest"):
        raise Unsupported(f"{mode=} is not supported")
    pixels = op.Reshape(op.Transpose(x, perm=(0, 2, 3, 1)), [-1, op.dim(x, 1)])
    taps = [(op.Reshape(op.cast(images, _INT64), [-1, 1, 1]), op.constant(1, x.type))]
    inside = op.constant(True)
    for k in (0, 1):
        count, last = op.cast(op.Gather(size, k), x.type), op.cast(op.Sub(op.dim(x, 2 + k), 1), x.type)
        first, end = (op.Mul(op.Gather(boxes, [side + k], axis=1), last) for side in (0, 2))
        steps = op.Div(op.Sub(end, first), op.Max(op.Sub(count, 1), 1))
        at = op.Add(first, op.Mul(op.Range(0, count, 1), steps))
        at = op.Where(op.Equal(op.Range(1, op.Add(count, 1), 1), count), end, at)
        at = op.Unsqueeze(op.Where(op.Greater(count, 1), at, op.Mul(op.Add(first, end), 0.5)), [2 - k])
        held = op.Min(op.Max(at, 0), last)
        inside, share = op.And(inside, op.Equal(at, held)), op.Sub(held, op.Floor(held))
        sides = [(op.Floor(held), op.Sub(1, share)), (op.Ceil(held), share)]
        if mode.lower() == "nearest":
            sides = [(op.Floor(op.Add(held, 0.5)), op.constant(1, x.type))]
        taps = [
            (op.Add(op.Mul(row, op.dim(x, 2 + k)), op.cast(place, _INT64)), op.Mul(weight, part))
            for row, weight in taps
            for place, part in sides
        ]
    y = op.Sum(*(op.Mul(op.Gather(pixels, row), op.Unsqueeze(weight, [-1])) for row, weight in taps))
    return op.Transpose(op.Where(op.Unsqueeze(inside, [3]), y, extrapolation_value), perm=(0, 3, 1, 2))


@rules.decomposes(_MS + "NGramRepeatBlock")
def block_repeats(op: Builder, tokens: Value, scores: Value, *, ngram_size: int) -> Value:
    """Ban each token that followed, earlier on, the tokens with which the sequence ends."""
    # With `ngram_size` impossible tokens in front, any sequence has a window, and those match nothing.
    padded = op.Pad(tokens, [0, ngram_size, 0, 0], -1)
    grams = op.call(_MS + "UnfoldTensor", padded, size=ngram_size)
    ending = op.Slice(op.Pad(padded, [0, 0, 0, 1]), [-ngram_size], [2**31 - 1], [1])
    same = op.Equal(grams, op.Unsqueeze(ending, [1]))
    fits = op.And(op.Or(same, np.arange(ngram_size) == ngram_size - 1), op.GreaterOrEqual(grams, 0))
    banned = op.Where(op.ReduceMin(fits, [2], keepdims=0), op.Gather(grams, -1, axis=2), op.dim(scores, 1))
    lowest = op.Expand(op.constant(-math.inf, scores.type), op.Shape(banned))
    return op.Slice(op.ScatterElements(op.Pad(scores, [0, 0, 0, 1]), banned, lowest, axis=1), [0], [-1], [1])
