"""Fourier transforms. IR's run along several axes, and its real signals have no axis of parts."""

from graphferry.graph import Value
from graphferry.opset import Builder, known_elements, known_ints, normal_axes
from graphferry_ir._ops._rules import INT64, IrRules, scalar

rules = IrRules()


@rules.reads("DFT", "IDFT", "RDFT", "IRDFT")
def dft(op: Builder, x: Value, axes: Value, sizes: Value | None = None) -> Value:
    """A real transform keeps one side of its last axis, which comes first on the way there and last back."""
    name = op.node.op_type
    inverse, is_real = name.startswith("I"), "R" in name
    x = op.Unsqueeze(x, [-1]) if name == "RDFT" else x
    steps = list(enumerate(normal_axes(known_ints(axes), x.rank - 1)))
    for k, axis in steps if inverse else reversed(steps):
        onesided, length = is_real and k == len(steps) - 1, None
        if sizes and (known_elements(sizes) or [0] * len(steps))[k] != -1:
            usual = op.Mul(op.Sub(op.dim(x, axis), 1), 2) if onesided and inverse else op.dim(x, axis)
            length = op.Gather(op.dims(sizes), k)
            length = op.Where(op.Equal(length, -1), usual, length)
        x = op.DFT(x, length, axis, inverse=int(inverse), onesided=int(onesided))
    return op.Squeeze(x, [-1]) if name == "IRDFT" else x


@rules.reads("STFT")
def stft(
    op: Builder, signal: Value, window: Value, size: Value, step: Value, *, transpose_frames: bool
) -> Value:
    """A window that is shorter than a frame lies in its middle."""
    size, step = (op.cast(scalar(op, x), INT64) for x in (size, step))
    missing = op.Sub(size, op.dim(window, 0))
    before = op.Div(missing, 2)
    window = op.Pad(window, op.dims(before, op.Sub(missing, before)))
    y = op.STFT(op.Unsqueeze(signal, [2] if signal.rank == 2 else [0, 2]), step, window, size)
    y = op.Transpose(y, perm=(0, 2, 1, 3)) if transpose_frames else y
    return y if signal.rank == 2 else op.Squeeze(y, [0])
