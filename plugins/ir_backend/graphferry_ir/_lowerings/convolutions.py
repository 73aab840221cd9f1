"""Convolutions. The bias is a separate Add, which the runtime fuses."""

from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._windows import Ints, geometry

lowers = Lowerings()


def _convolve(ir: Target, kind: str, x: Value, w: Value, b: Value | None, group: int, **rest: Any) -> Value:
    if group > 1:
        kind, w = f"Group{kind}", ir.op.Reshape(w, [group, -1, ir.op.Shape(w, start=1)])
    y = ir.call(kind, x, w, out=ir.node.outputs[0].fact, **rest)
    return y if b is None else ir.op.Add(y, ir.op.Reshape(b, [1, -1, *[1] * len(rest["strides"])]))


@lowers("Conv")
def conv(
    ir: Target,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int,
    kernel_shape: Ints | None,
    **window: Any,
) -> Value:
    return _convolve(ir, "Convolution", x, w, b, group, **geometry(w, **window))


@lowers("ConvTranspose")
def conv_transpose(
    ir: Target,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int,
    kernel_shape: Ints | None,
    output_padding: Ints | None,
    output_shape: Ints | None = None,
    **window: Any,
) -> Value:
    attributes = geometry(w, **window)
    extras = output_padding or (0,) * (w.rank - 2)
    if output_shape or window["auto_pad"] != "NOTSET":
        raise Unsupported("IR derives the pads of a transposed convolution in another way")
    if any(extra >= stride for extra, stride in zip(extras, attributes["strides"], strict=True)):
        raise Unsupported("output_padding must be less than the stride")
    return _convolve(ir, "ConvolutionBackpropData", x, w, b, group, output_padding=extras, **attributes)


@lowers("DeformConv")
def deform_conv(
    ir: Target,
    x: Value,
    w: Value,
    offsets: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints | None,
    **window: Any,
) -> Value:
    if w.rank != 4:
        raise Unsupported("IR's deformable convolution takes only images")
    y = ir.DeformableConvolution(
        *[x, offsets, w, mask][: 4 if mask else 3],
        group=group,
        deformable_group=offset_group,
        bilinear_interpolation_pad=True,
        out=ir.node.outputs[0].fact,
        **geometry(w, auto_pad="NOTSET", **window),
    )
    return y if b is None else ir.op.Add(y, ir.op.Reshape(b, [1, -1, 1, 1]))
