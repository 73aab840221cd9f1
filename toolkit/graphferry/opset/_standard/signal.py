"""Fourier transforms, window functions and the mel filter bank."""

import math

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact, Value
from graphferry.opset import Builder, OpRules, normal_axis, unknown_shape
from graphferry.opset._facts.shapes import dims_in
from graphferry.opset._standard._layers import no_products, widened

rules = OpRules()
rules.cost("DFT", "STFT")(no_products)

_FLOAT, _INT64 = ElementType.FLOAT, ElementType.INT64


def _scalar(op: Builder, x: Value, type: ElementType = _INT64) -> Value:
    return op.cast(op.Reshape(x, []), type)


def _signal_axis(x: Value, axis: Value | None) -> int | None:
    """The axis of a transform, unless it is known only at run time."""
    ints = axis.ints() if axis else (-2,)
    number = ints and normal_axis(ints[0], x.rank)
    if x.rank < 2 or number == x.rank - 1 or (isinstance(x.shape[-1], int) and x.shape[-1] not in (1, 2)):
        raise InvalidModelError("the last axis must hold one real part, or a real and an imaginary part")
    return number if isinstance(number, int) else None


@rules.facts("DFT")
def dft_facts(
    x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int
) -> Fact:
    parts = 1 if inverse and onesided else 2
    if (number := _signal_axis(x, axis)) is None:
        return Fact(x.fact.type, (*unknown_shape(x.rank - 1), parts))
    size: Dim = 2 * (x.shape[number] - 1) if parts == 1 else x.shape[number]
    if length:
        size = dims_in(length)[0] if length.fact.dims or length.fact.value else Expr.unknown()
    size = size // 2 + 1 if onesided and not inverse else size
    return Fact(x.fact.type, (*x.shape[:number], size, *x.shape[number + 1 : -1], parts))


@rules.decomposes("DFT")
def dft(
    op: Builder,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Value:
    """A product with the Fourier basis, which takes time and memory in the square of the length."""
    number = _signal_axis(x, axis)
    if number is None:
        return _dft_on_any_axis(op, x, length, op.Mod(op.dims(axis or -2), x.rank), inverse, onesided)
    real, size = inverse and onesided, op.dim(x, number)
    length = _scalar(op, length) if length else op.Mul(op.Sub(size, 1), 2) if real else size
    half = op.Add(op.Div(length, 2), 1)
    order = [k for k in range(x.rank - 1) if k != number] + [number, x.rank - 1]
    signal = op.Transpose(widened(op, x), perm=order)
    used = op.Min(size, half if real else length)
    signal = op.Slice(signal, [0], [used], [-2])
    basis = _basis(op, used, half if onesided and not inverse else length, length, inverse, onesided)
    basis = op.Slice(basis, [0, 0], [op.dim(x, -1), 1 if real else 2], [1, 3])
    rows = op.Reshape(signal, [*[0] * (x.rank - 2), op.Mul(used, op.dim(x, -1))])
    y = op.MatMul(rows, op.cast(op.Flatten(basis, axis=2), signal.type))
    y = op.Reshape(y, [op.Shape(signal, end=-2), op.Shape(basis, start=2)], allowzero=1)
    return op.cast(op.Transpose(y, perm=[order.index(k) for k in range(x.rank)]), x.type)


def _basis(op: Builder, inputs: Value, outputs: Value, length: Value, inverse: int, onesided: int) -> Value:
    """What each part of each input adds to each part of each output, as [inputs, 2, outputs, 2]."""
    rows = op.Reshape(op.Range(0, inputs, 1), [-1, 1, 1, 1])
    steps = op.Mod(op.Mul(rows, op.Unsqueeze(op.Range(0, outputs, 1), [1])), length)
    size = op.cast(length, _FLOAT)
    angles = op.Mul(op.cast(steps, _FLOAT), op.Div(math.tau if inverse else -math.tau, size))

    def is_real(multiples: Value) -> Value:
        return op.Equal(op.Mod(op.Mul(multiples, 2), length), 0)

    # Half a turn has float64's sine, as in runtimes' kernels. With 0, an exported phase can come to 0 / 0.
    sin = op.Where(is_real(steps), op.Mul(angles, math.sin(math.pi) / math.pi), op.Sin(angles))
    cos = op.Cos(angles)
    basis = op.Concat(op.Concat(cos, sin, axis=3), op.Concat(op.Neg(sin), cos, axis=3), axis=1)
    if inverse and onesided:  # A bin stands for its mirror image too, unless it is its own.
        basis = op.Where(is_real(rows), basis, op.Mul(basis, 2))
    return op.Div(basis, size) if inverse else basis


def _dft_on_any_axis(
    op: Builder, x: Value, length: Value | None, axis: Value, inverse: int, onesided: int
) -> Value:
    """Merge the axes before and after one that is known only at run time."""
    shape, numbers = op.Shape(x, end=-1), op.dims(range(x.rank - 1))
    before = op.ReduceProd(op.Where(op.Less(numbers, axis), shape, 1))
    after = op.ReduceProd(op.Where(op.Greater(numbers, axis), shape, 1))
    merged = op.Reshape(x, [before, op.Gather(shape, axis), after, op.dim(x, -1)], allowzero=1)
    y = op.DFT(merged, length, 1, inverse=inverse, onesided=onesided)
    return op.Reshape(y, [op.Where(op.Equal(numbers, axis), op.dim(y, 1), shape), op.dim(y, -1)], allowzero=1)


@rules.decomposes("STFT")
def stft(
    op: Builder,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int,
) -> Value:
    signal = op.Unsqueeze(x, [2]) if x.rank == 2 else x  # As PyTorch has exported real signals.
    length = op.dim(window, 0) if window else _scalar(op, length) if length else op.dim(x, 1)
    starts = op.Range(0, op.Add(op.Sub(op.dim(x, 1), length), 1), _scalar(op, step))
    frames = op.Gather(signal, op.Add(op.Unsqueeze(starts, [1]), op.Range(0, length, 1)), axis=1)
    return op.DFT(op.Mul(frames, op.Unsqueeze(window, [1])) if window else frames, onesided=onesided)


def _cosine_window(op: Builder, size: Value, periodic: int, output_datatype: int, *terms: float) -> Value:
    """The sum of terms[k] * cos(k * phase)."""
    type, size = ElementType(output_datatype), _scalar(op, size)
    wide = type if type is ElementType.DOUBLE else _FLOAT
    period = op.cast(size if periodic else op.Sub(size, 1), wide)
    phase = op.Mul(op.cast(op.Range(0, size, 1), wide), op.Div(math.tau, period))
    total = op.constant(terms[0], wide)
    for k, term in enumerate(terms[1:], 1):
        total = op.Add(total, op.Mul(op.Cos(op.Mul(phase, k)), term))
    return op.cast(total, type)


@rules.decomposes("HannWindow")
def hann_window(op: Builder, size: Value, *, periodic: int, output_datatype: int) -> Value:
    return _cosine_window(op, size, periodic, output_datatype, 0.5, -0.5)


@rules.decomposes("HammingWindow")
def hamming_window(
    op: Builder, size: Value, *, alpha: float, beta: float, periodic: int, output_datatype: int
) -> Value:
    return _cosine_window(op, size, periodic, output_datatype, alpha, -beta)


@rules.decomposes("BlackmanWindow")
def blackman_window(op: Builder, size: Value, *, periodic: int, output_datatype: int) -> Value:
    return _cosine_window(op, size, periodic, output_datatype, 0.42, -0.5, 0.08)


@rules.decomposes("MelWeightMatrix")
def mel_weight_matrix(
    op: Builder,
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int,
) -> Value:
    """Triangles whose corners are evenly spaced on the mel scale, and rounded down to whole bins."""
    corners, length = op.Add(_scalar(op, bands), 2), _scalar(op, length)
    low, high = (op.Log(op.Add(op.Div(_scalar(op, hertz, _FLOAT), 700), 1)) for hertz in (lowest, highest))
    step = op.Div(op.Sub(high, low), op.cast(corners, _FLOAT))
    hertz = op.Mul(
        op.Sub(op.Exp(op.Add(op.Mul(op.cast(op.Range(0, corners, 1), _FLOAT), step), low)), 1), 700
    )
    bins = op.Floor(op.Div(op.Mul(hertz, op.cast(op.Add(length, 1), _FLOAT)), _scalar(op, rate, _FLOAT)))
    left, peak, right = (op.Slice(bins, [k], [op.Add(corners, k - 2)]) for k in range(3))
    rows = op.Unsqueeze(op.cast(op.Range(0, op.Add(op.Div(length, 2), 1), 1), _FLOAT), [1])
    rising = op.Div(op.Sub(rows, left), op.Max(op.Sub(peak, left), 1))
    falling = op.Div(op.Sub(right, rows), op.Max(op.Sub(right, peak), 1))
    slopes = op.Max(op.Where(op.Less(rows, peak), rising, falling), 0)
    return op.cast(op.Where(op.Equal(rows, peak), 1, slopes), ElementType(output_datatype))
