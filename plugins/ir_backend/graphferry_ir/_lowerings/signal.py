"""Fourier transforms. IR's real ones take and give no axis for the parts of a number."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target, known_dim, known_ints, normal_axis

lowers = Lowerings()


@lowers("DFT")
def dft(
    ir: Target,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Value:
    op, result, is_real = ir.op, ir.node.outputs[0].fact, known_dim(x, -1) == 1
    if x.type is ElementType.DOUBLE:
        op.warn("IR has no float64 Fourier transform, so it is computed in float32")
        single = op.DFT(op.cast(x, ElementType.FLOAT), length, axis, inverse=inverse, onesided=onesided)
        return op.cast(single, x.type)
    number = normal_axis(known_ints(axis)[0] if axis else -2, x.rank)
    size = op.dim(x, number)
    if onesided and not inverse and not is_real:
        raise Unsupported("a one-sided transform needs a real signal")
    if length or (onesided and inverse):  # The runtime's own padding and cutting are not relied on.
        length = op.Reshape(op.dims(length), []) if length else op.Mul(op.Sub(size, 1), 2)
        wanted = op.Add(op.Div(length, 2), 1) if onesided and inverse else length
        x = op.Slice(op.Pad(x, [0, op.Max(op.Sub(wanted, size), 0)], None, [number]), [0], [wanted], [number])
    if onesided and not inverse:
        return ir.RDFT(op.Squeeze(x, [-1]), [number])
    x = op.Pad(x, [0, 1], None, [-1]) if is_real else x
    if onesided and length:
        signal = Fact(x.type, result.shape and result.shape[:-1])
        return op.Unsqueeze(ir.IRDFT(x, [number], op.dims(length), out=signal), [-1])
    return ir.call("IDFT" if inverse else "DFT", x, [number])
