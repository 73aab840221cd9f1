"""Convolutions, pools, resizing and sampling. GE has them in two and three dimensions."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import known_dim, normal_axes, size_of
from graphferry_ge._format import QUANTIZED
from graphferry_ge._lowerings._sums import scaled_sums
from graphferry_ge._lowerings._target import Ge, GeLowerings
from graphferry_ge._write.limits import MAX_STRIDE, MAX_WINDOW

lowers = GeLowerings()

_Ints: TypeAlias = tuple[int, ...] | None
_NEAREST = {  # The flags align_corners and half_pixel_centers.
    ("asymmetric", "floor"): (False, False),
    ("half_pixel", "round_prefer_ceil"): (False, True),
    ("align_corners", "round_prefer_ceil"): (True, False),
}
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def _as_image(ge: Ge, *operands: Value | None) -> Value:
    """The node on a sequence, as the same op on an image of height 1."""
    op, attributes = ge.op, dict(ge.node.attributes)
    for name, neutral in ("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("output_padding", 0):
        if attributes.get(name):
            attributes[name] = (neutral, *attributes[name])
    if pads := attributes.get("pads"):
        attributes["pads"] = (0, pads[0], 0, pads[1])
    images = [op.Unsqueeze(x, [2]) if x and x.rank == 3 else x for x in operands]
    for image, x in zip(images, operands, strict=True):
        if image and x and QUANTIZED in x.rt_info:
            image.rt_info[QUANTIZED] = x.rt_info[QUANTIZED]
    return op.Squeeze(op.call(ge.node.op_type, *images, **attributes), [2])


def _geometry(x: Value, strides: _Ints, pads: _Ints) -> dict[str, Any]:
    """GE has a stride for every axis, and pairs each axis' two pads."""
    if x.rank not in (4, 5):
        raise Unsupported("GE has this op in one to three dimensions")
    count = x.rank - 2
    return {
        "strides": _on_all_axes(x, strides),
        "pads": [pads[k + side] if pads else 0 for k in range(count) for side in (0, count)],
        "data_format": "NCHW" if count == 2 else "NCDHW",
    }


def _on_all_axes(x: Value, values: _Ints, neutral: int = 1) -> tuple[int, ...]:
    return (neutral, neutral, *values) if values else (neutral,) * x.rank


@lowers("Conv")
def conv(
    ge: Ge,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    dilations: _Ints,
    group: int,
    kernel_shape: _Ints,
    pads: _Ints,
    strides: _Ints,
) -> Value:
    if scaled := scaled_sums(ge, x, size_of(w.shape[1:])):
        return scaled
    if w.rank == 3:
        return _by_frames(ge, x, w, b) or _as_image(ge, x, w, b)
    window = _geometry(w, strides, pads)
    window.update(dilations=_on_all_axes(w, dilations), groups=group)
    if QUANTIZED in w.rt_info:
        from graphferry_ge._lowerings._products import int8_conv

        if y := int8_conv(ge, x, w, b, window):
            return y
    return ge.call(f"Conv{w.rank - 2}D", x, w, b, **window)


def _by_frames(ge: Ge, x: Value, w: Value, b: Value | None) -> Value | None:
    """A 1-D convolution with too long a window or stride, with the stride folded into the channels."""
    op, attributes, size = ge.op, ge.node.attributes, w.shape[2]
    (stride,), (before, after) = attributes.get("strides") or (1,), attributes.get("pads") or (0, 0)
    if not isinstance(size, int) or (size <= MAX_WINDOW and stride <= MAX_STRIDE):
        return None
    if size > MAX_WINDOW * stride or max(attributes.get("dilations") or (1,)) > 1:
        return None

    def framed(line: Value, channels: int, before: int, after: int) -> Value:
        line = op.Pad(line, [0, 0, before, 0, 0, after]) if before or after else line
        batch, frames = op.dim(line, 0), op.Div(op.dim(line, 2), stride)
        whole = op.Slice(line, [0], [op.Mul(frames, stride)], [2])
        cut = op.Reshape(whole, [batch, channels, frames, stride], allowzero=1)
        return op.Reshape(
            op.Transpose(cut, perm=(0, 1, 3, 2)), [batch, channels * stride, frames], allowzero=1
        )

    spare, group = -size % stride, attributes.get("group", 1)
    frames = framed(x, known_dim(w, 1) * group, before, after + spare)
    return op.Conv(frames, framed(w, known_dim(w, 1), 0, spare), b, group=group)


@lowers("ConvTranspose")
def conv_transpose(
    ge: Ge,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    dilations: _Ints,
    group: int,
    kernel_shape: _Ints,
    output_padding: _Ints,
    pads: _Ints,
    strides: _Ints,
) -> Value:
    """Its input_size is the shape of the result. Zeros ask GE to work that out."""
    if w.rank == 3:
        return _as_image(ge, x, w, b)
    geometry, extras = _geometry(w, strides, pads), _on_all_axes(w, output_padding, 0)
    if any(extra >= stride for extra, stride in zip(extras, geometry["strides"], strict=True)):
        raise Unsupported("GE takes only output_padding that is less than the stride")
    if b and w.rank == 5:  # Conv3DTranspose only reserves its bias.
        return ge.op.Add(ge.op.ConvTranspose(x, w, **ge.node.attributes), ge.op.Reshape(b, [-1, 1, 1, 1]))
    geometry |= {"dilations": _on_all_axes(w, dilations), "groups": group, "output_padding": extras}
    size = ge.node.outputs[0].fact.static_shape or (0,) * w.rank
    return ge.call(f"Conv{w.rank - 2}DTranspose", size, x, w, b, **geometry)


def _pool(x: Value, kernel: tuple[int, ...], strides: _Ints, pads: _Ints, dilations: _Ints) -> dict[str, Any]:
    if math.prod(kernel) > MAX_WINDOW or max(strides or [1]) > MAX_STRIDE or max(dilations or [1]) > 1:
        raise Unsupported("GE's pools take no dilations, and no window or stride so large")
    if pads and any(pad >= size for pad, size in zip(pads, kernel * 2, strict=True)):
        raise Unsupported("GE leaves open what a window gives that holds only padding")
    return _geometry(x, strides, pads) | {"ksize": _on_all_axes(x, kernel)}


@lowers("MaxPool")
def max_pool(
    ge: Ge, x: Value, *, dilations: _Ints, kernel_shape: tuple[int, ...], pads: _Ints, strides: _Ints
) -> Value:
    if ge.op.wants(1):
        raise Unsupported("GE's pool gives no indices")
    if x.rank == 3:
        return _as_image(ge, x)
    geometry = _pool(x, kernel_shape, strides, pads, dilations)
    if x.rank == 4:
        return ge.MaxPoolV3(x, **geometry)
    if any(pads or ()):
        raise Unsupported("MaxPool3D has no explicit padding")
    return ge.MaxPool3D(x, padding="VALID", **geometry)


@lowers("AveragePool")
def average_pool(
    ge: Ge,
    x: Value,
    *,
    count_include_pad: int,
    dilations: _Ints,
    kernel_shape: tuple[int, ...],
    pads: _Ints,
    strides: _Ints,
) -> Value:
    if x.rank == 3:
        return _as_image(ge, x)
    geometry = _pool(x, kernel_shape, strides, pads, dilations)
    if x.rank == 4:
        return ge.AvgPoolV2(x, exclusive=not count_include_pad, **geometry)
    return ge.AvgPool3D(x, count_include_pad=count_include_pad, **geometry)


@lowers("GlobalAveragePool")
def global_average_pool(ge: Ge, x: Value) -> Value:
    if x.rank != 4:
        raise Unsupported("GlobalAveragePool is used for images only")
    return ge.GlobalAveragePool(x)


@lowers("Resize")
def resize(
    ge: Ge,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: _Ints,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    mode: str,
    nearest_mode: str,
) -> Value:
    op, coordinates = ge.op, coordinate_transformation_mode
    if x.rank != 4 or ge.node.outputs[0].shape[:2] != x.shape[:2]:
        raise Unsupported("GE resizes only the height and width of an image")
    if not (mode == "linear" and x.type.is_float and coordinates in _COORDINATES) and not (
        mode == "nearest" and (coordinates, nearest_mode) in _NEAREST
    ):
        raise Unsupported(f"GE has no {mode} resize with {coordinates} coordinates")
    dims = _new_sizes(ge, x, scales, sizes, normal_axes(axes or range(4), 4))
    if mode == "nearest":
        corners, centres = _NEAREST[coordinates, nearest_mode]
        return ge.ResizeNearestNeighborV2(
            x, op.dims(*dims[2:]), align_corners=corners, half_pixel_centers=centres
        )
    for axis in (2, 3) if coordinates == "pytorch_half_pixel" else ():  # A sole pixel is the first one.
        size = ge.node.outputs[0].shape[axis]
        if size == 1 or (sizes and sizes.fact.shape != (0,) and bounds(size)[0] <= 1):
            x = op.Slice(x, [0], [op.Where(op.Equal(dims[axis], 1), 1, op.dim(x, axis))], [axis])
    flags = {"align_corners": coordinates == "align_corners", "half_pixel_centers": "half" in coordinates}
    return op.cast(ge.ResizeBilinearV2(x, op.dims(*dims[2:]), out=ElementType.FLOAT, **flags), x.type)


def _new_sizes(
    ge: Ge, x: Value, scales: Value | None, sizes: Value | None, axes: Sequence[int]
) -> list[Value]:
    """GE takes the ratio of the sizes for the scale, so a scale must give a whole size."""
    op, result = ge.op, ge.node.outputs[0]
    found = [op.dim(x, axis) for axis in range(x.rank)]
    factors = scales and scales.array()
    for k, axis in enumerate(axes):
        old, new = x.shape[axis], result.shape[axis]
        if sizes and sizes.fact.shape != (0,):
            found[axis] = op.Gather(sizes, k)
        elif factors is not None and (factor := float(factors[k])).is_integer():
            found[axis] = found[axis] if factor == 1 else op.Mul(found[axis], int(factor))
        elif factors is not None and isinstance(old, int) and old * factor == new:
            found[axis] = op.constant(new)
        else:
            raise Unsupported("its scales are not known to give whole sizes")
    return found


@lowers("GridSample")
def grid_sample(ge: Ge, x: Value, grid: Value, *, align_corners: int, padding_mode: str) -> Value:
    if x.rank not in (4, 5) or not x.type.is_float or x.type is not grid.type:
        raise Unsupported("GE samples images and volumes that have the grid's type")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise Unsupported(f"{padding_mode=} is not supported")
    return ge.call(
        f"GridSampler{x.rank - 2}D", x, grid, padding_mode=padding_mode, align_corners=align_corners
    )
