"""Convolutions. The bias is a separate Add, which the runtime fuses."""

import operator
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._windows import Ints, geometry
from graphferry_ir._workarounds._codes import codes_of, prevent_int8_propagation
from graphferry_ir._workarounds._walks import is_scaled_like, with_fusion_barrier, zeros_around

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
    attributes = geometry(w, **window)
    count, pads = len(attributes["strides"]), attributes["pads_begin"] + attributes["pads_end"]
    if _padding_exceeds_window(pads, w, attributes["dilations"]):
        x = with_fusion_barrier(ir, ir.op.Pad(x, [0, 0, *pads[:count], 0, 0, *pads[count:]]))
        attributes.update(pads_begin=(0,) * count, pads_end=(0,) * count)
    if zeros := zeros_around(x):
        merged = tuple(map(operator.add, pads, zeros))
        if attributes["auto_pad"].startswith("same") or _padding_exceeds_window(
            merged, w, attributes["dilations"]
        ):
            x = with_fusion_barrier(ir, x)  # Merged into automatic pads, the zeros would be lost.
    if is_scaled_like(x, w.shape[2:]):
        x = with_fusion_barrier(
            ir, x
        )  # The runtime would fold factors of the kernel's size into it, pads or not.
    return _convolve(ir, "Convolution", x, w, b, group, **attributes)


def _padding_exceeds_window(pads: Ints, w: Value, dilations: Ints) -> bool:
    """Whether a window can lie wholly in the padding. The CPU device errs there in size or in value."""
    spans = [(size - 1) * step for size, step in zip(w.shape[2:], dilations, strict=True)]
    return any(isinstance(span, int) and pad > span for pad, span in zip(pads, spans * 2, strict=True))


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
    if zeros_around(x) and max(attributes["strides"]) > 1:
        x = with_fusion_barrier(
            ir, x
        )  # The runtime would set these zeros against the pads, as if the stride were 1.
    if any(codes.type is ElementType.UINT8 for codes in codes_of(w)):
        x = prevent_int8_propagation(ir, x)  # The runtime would take the weights for signed ones.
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
