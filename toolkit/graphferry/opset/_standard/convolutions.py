"""Convolutions. Every form decomposes into the plain one, whose padding is explicit."""

import math
from typing import Any

from graphferry.errors import InvalidModelError, Unknown, Unsupported
from graphferry.graph import Dim, Expr, Fact, Node, Value, bounds
from graphferry.opset import Builder, OpRules, known_dim, length_of, size_of, unknown_shape
from graphferry.opset._facts.shapes import as_shape, same_dim
from graphferry.opset._standard._interpolation import sample, taps_around, zero_outside
from graphferry.opset._standard._layers import choose, per_channel, widened
from graphferry.opset._standard._windows import (
    SAME,
    Ints,
    Window,
    attributes_of,
    counts,
    pad_for,
    positions,
    windows_of,
)

rules = OpRules()


def _windows(x: Value, w: Value, kernel_shape: Ints | None = None, **geometry: Any) -> list[Window]:
    same_dim(x.rank, w.rank, "the ranks of the input and the weights")
    for stated, actual in zip(kernel_shape or (), w.shape[2:], strict=False):
        same_dim(stated, actual, "kernel_shape and the weights")
    kernel = [size if isinstance(size, int) else 1 for size in kernel_shape or w.shape[2:]]
    return windows_of(x.rank, kernel, **geometry)


def _has_free_kernel(w: Value, geometry: dict[str, Any]) -> bool:
    """If so, its windows give only the steps and the pads."""
    return not geometry.get("kernel_shape") and any(isinstance(size, Expr) for size in w.shape[2:])


def _result(x: Value, b: Value | None, channels: Dim, sizes: tuple[Dim, ...]) -> Fact:
    if b is not None and b.fact.shape is not None:
        channels = same_dim(channels, size_of(b.shape), "the numbers of filters and of biases")
    return Fact(x.fact.type, (x.shape[0], channels, *sizes))


@rules.facts("Conv")
def conv_facts(x: Value, w: Value, b: Value | None = None, *, group: int, **geometry: Any) -> Fact:
    if x.fact.shape is None:
        return Fact(x.fact.type, (Expr.unknown(), w.shape[0], *unknown_shape(w.rank - 2)))
    windows = _windows(x, w, **geometry)
    same_dim(x.shape[1], w.shape[1] * group, "the channels of the input and the weights")
    sizes = unknown_shape(x.rank - 2) if _has_free_kernel(w, geometry) else counts(windows, x.shape)
    return _result(x, b, w.shape[0], sizes)


@rules.cost("CausalConvWithState", "Conv", "DeformConv")
def conv_cost(x: Value, w: Value, *others: Value | None, node: Node) -> Dim:
    return size_of(node.outputs[0].shape) * size_of(w.shape[1:])


@rules.decomposes("Conv")
def conv(op: Builder, x: Value, w: Value, b: Value | None = None, *, group: int, **geometry: Any) -> Value:
    if w.fact.static_shape is None:
        from graphferry.opset._standard._free_kernels import correlate

        return correlate(op, x, w, b, group, _windows(x, w, **geometry))
    if geometry["auto_pad"] == "NOTSET":
        raise Unsupported("this convolution has no simpler form")
    windows = _windows(x, w, **geometry)
    try:
        windows = [window.explicit(size) for window, size in zip(windows, x.shape[2:], strict=True)]
    except Unknown:
        x, windows = pad_for(op, x, windows)
    return op.Conv(x, w, b, group=group, **attributes_of(windows))


def _transposed_sizes(
    x: Value, windows: list[Window], output_padding: Ints | None, output_shape: Ints | None
) -> list[tuple[Dim, Dim]]:
    """For each spatial axis, the size that the kernels cover and the size of the result."""
    count = len(windows)
    sizes: list[tuple[Dim, Dim]] = []
    extras = output_padding or (0,) * count
    if len(extras) != count or (output_shape and len(output_shape) not in (count, count + 2)):
        raise InvalidModelError(f"output_padding or output_shape does not suit an input of rank {x.rank}")
    for k, (window, size) in enumerate(zip(windows, x.shape[2:], strict=True)):
        covered = (size - 1) * window.stride + window.extent + extras[k]
        if output_shape:
            sizes.append((covered, output_shape[k - count]))
        elif window.auto_pad in SAME:
            sizes.append((covered, size * window.stride))
        else:
            sizes.append((covered, covered - window.begin - window.end))
    return sizes


@rules.facts("ConvTranspose")
def conv_transpose_facts(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int,
    output_padding: Ints | None,
    output_shape: Ints | None,
    **geometry: Any,
) -> Fact:
    if x.fact.shape is None:
        return Fact(x.fact.type, (Expr.unknown(), w.shape[1] * group, *unknown_shape(w.rank - 2)))
    sizes = _transposed_sizes(x, _windows(x, w, **geometry), output_padding, output_shape)
    same_dim(x.shape[1], w.shape[0], "the channels of the input and the weights")
    if _has_free_kernel(w, geometry):
        return _result(x, b, w.shape[1] * group, unknown_shape(x.rank - 2))
    return _result(x, b, w.shape[1] * group, as_shape([size for _, size in sizes]))


@rules.cost("ConvTranspose")
def conv_transpose_cost(x: Value, w: Value, b: Value | None = None) -> Dim:
    return size_of(x.shape) * size_of(w.shape[1:])


@rules.decomposes("ConvTranspose")
def conv_transpose(
    op: Builder,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int,
    output_padding: Ints | None,
    output_shape: Ints | None,
    **geometry: Any,
) -> Value:
    """In the plain form, pads are explicit and output_padding is less than the stride."""
    windows = _windows(x, w, **geometry)
    extras = list(output_padding or [0] * len(windows))
    if w.fact.static_shape is None:
        from graphferry.opset._standard._free_kernels import spread

        if output_shape:
            raise Unsupported("weights of a free shape need explicit pads, not output_shape")
        return spread(op, x, w, b, group, windows, extras)
    automatic = bool(output_shape) or geometry["auto_pad"] in SAME
    if geometry["auto_pad"] == "NOTSET" and not automatic and _within_strides(extras, windows):
        raise Unsupported("this convolution has no simpler form")
    for k, (covered, size) in enumerate(_transposed_sizes(x, windows, output_padding, output_shape)):
        if automatic and isinstance(excess := covered - size, int):
            windows[k] = windows[k].split(max(excess, 0))
            extras[k] += max(-excess, 0)
        elif automatic and windows[k].auto_pad == "NOTSET":  # output_shape alone splits its pads like this.
            windows[k] = windows[k]._replace(auto_pad="SAME_LOWER")
    if all(window.auto_pad == "NOTSET" for window in windows) and _within_strides(extras, windows):
        return op.ConvTranspose(x, w, b, group=group, output_padding=extras, **attributes_of(windows))
    y = op.ConvTranspose(x, w, group=group, **attributes_of([window.split(0) for window in windows]))
    for k, window in enumerate(windows):
        y = _trim(op, y, k + 2, window, extras[k], output_shape[k - len(windows)] if output_shape else 0)
    return y if b is None else op.Add(y, per_channel(op, b, x.rank))


def _within_strides(extras: list[int], windows: list[Window]) -> bool:
    return all(extra < window.stride for extra, window in zip(extras, windows, strict=True))


def _trim(op: Builder, y: Value, axis: int, window: Window, extra: int, wanted: int) -> Value:
    """Cut the padding off one axis of an unpadded result, extending it with zeros where it falls short."""
    covered = op.Add(op.dim(y, axis), extra)
    if window.auto_pad in SAME:
        excess = op.Max(op.Sub(covered, wanted), 0)
        begin = op.Div(excess if window.auto_pad == "SAME_UPPER" else op.Add(excess, 1), 2)
        end = op.Add(begin, wanted)
    else:
        begin, end = op.constant(window.begin), op.Sub(covered, window.end)
    y = op.Pad(y, [0, op.Max(op.Sub(end, op.dim(y, axis)), 0)], None, [axis])
    return op.Slice(y, [begin], [end], [axis])


@rules.decomposes("CausalConvWithState")
def causal_conv(
    op: Builder,
    x: Value,
    w: Value,
    b: Value | None = None,
    past: Value | None = None,
    *,
    activation: str,
    dilation: int,
) -> list[Value]:
    choose("activation", activation, ("none", "silu", "swish"))
    history, length = (known_dim(w, 2) - 1) * dilation, op.dim(x, 2)
    samples = op.Pad(x, [0, 0, history, 0, 0, 0]) if past is None else op.Concat(past, x, axis=2)
    may_be_empty = bounds(x.shape[2])[0] < 1  # A convolution needs at least one window.
    padded = op.Pad(samples, [0, 0, 0, 0, 0, 1]) if may_be_empty else samples
    y = op.Conv(padded, w, b, group=known_dim(w, 0), dilations=[dilation])
    y = op.Slice(y, [0], [length], [2]) if may_be_empty else y
    present = op.Slice(samples, [length], [op.Add(length, history)], [2])
    return [y if activation == "none" else op.Mul(y, op.Sigmoid(y)), present]


@rules.facts("DeformConv")
def deform_conv_facts(
    x: Value,
    w: Value,
    offsets: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    offset_group: int,
    **attributes: Any,
) -> Fact:
    same_dim(offsets.shape[1], offset_group * size_of(w.shape[2:]) * (w.rank - 2), "the offsets and the taps")
    return conv_facts(x, w, b, **attributes)


@rules.decomposes("DeformConv")
def deform_conv(
    op: Builder,
    x: Value,
    w: Value,
    offsets: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    **geometry: Any,
) -> Value:
    """Sample each tap of each window, then weigh the samples with a convolution of size one."""
    if _has_free_kernel(w, geometry):
        raise Unknown("the size of its kernel is not fixed")
    windows, wide = _windows(x, w, **geometry), widened(op, x)
    count, taps = len(windows), math.prod(window.kernel for window in windows)
    places, images = op.Shape(offsets, start=2), op.Mul(op.dim(x, 0), offset_group)
    shifts = op.Reshape(widened(op, offsets), [images, taps, count, -1])
    axes = []
    for k, window in enumerate(windows):
        size = op.dim(x, k + 2)
        table = op.Transpose(positions(op, window, size), perm=(1, 0))
        table = op.Unsqueeze(table, [axis for axis in range(2 * count) if axis % count != k])
        regular = op.Reshape(op.Expand(table, [[w.kernel for w in windows], places]), [taps, -1])
        at = op.Reshape(op.Add(op.Gather(shifts, k, axis=2), op.cast(regular, wide.type)), [-1])
        axes.append(zero_outside(op, taps_around(op, at, "linear"), op.cast(size, wide.type)))
    each = op.Mul(op.dim(shifts, 3), taps)
    owners = op.Div(op.Range(0, op.Mul(images, each), 1), each)
    samples = sample(op, op.Reshape(wide, [images, -1, op.Shape(x, start=2)]), owners, axes)
    samples = op.cast(samples, x.type)
    samples = op.Mul(samples, op.Reshape(mask, [-1, 1])) if mask else samples
    columns = op.Transpose(op.Reshape(samples, [images, each, -1]), perm=(0, 2, 1))
    columns = op.Reshape(columns, [op.dim(x, 0), op.Mul(op.dim(x, 1), taps), -1])
    y = op.Conv(columns, op.Reshape(w, [0, -1, 1]), b, group=group)
    return op.Reshape(y, [0, 0, places])


@rules.decomposes("Col2Im")
def col2im(
    op: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints | None,
    pads: Ints | None,
    strides: Ints | None,
) -> Value:
    """Add each element to its place in a padded image. The windows give only the steps and the pads."""
    count = length_of(image_shape)
    windows = windows_of(count + 2, [1] * count, strides=strides, dilations=dilations, pads=pads)
    padded = op.Add(image_shape, [window.begin + window.end for window in windows])
    places = op.constant([[0]])
    for k, window in enumerate(windows):
        size, span = op.Gather(padded, k), op.Mul(op.Sub(op.Gather(block_shape, k), 1), window.dilation)
        taps = op.Unsqueeze(op.Range(0, op.Add(span, 1), window.dilation), [1])
        table = op.Add(taps, op.Range(0, op.Sub(size, span), window.stride))
        places = op.Flatten(
            op.Add(op.Unsqueeze(op.Mul(places, size), [1, 3]), op.Unsqueeze(table, [0, 2])), axis=2
        )
    channels = op.Div(op.dim(x, 1), op.ReduceProd(block_shape))
    blocks = op.Reshape(x, [op.dim(x, 0), channels, op.Size(places)], allowzero=1)
    zeros = op.Expand(op.constant(0, x.type), [op.dim(x, 0), channels, op.ReduceProd(padded)])
    indices = op.Expand(op.Reshape(places, [-1]), op.Shape(blocks))
    image = op.Reshape(op.ScatterElements(zeros, indices, blocks, axis=2, reduction="add"), [0, 0, padded])
    begins = [window.begin for window in windows]
    return op.Slice(image, begins, op.Add(image_shape, begins), range(2, count + 2))
