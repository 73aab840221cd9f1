"""Convolutions, pools, resizing and sampling. GE has them in two and three dimensions."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import normal_axes
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_Ints: TypeAlias = tuple[int, ...] | None
_MAX_WINDOW, _MAX_STRIDE = 255, 63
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
    if w.rank == 3:
        return _as_image(ge, x, w, b)
    geometry = _geometry(w, strides, pads)
    return ge.call(
        f"Conv{w.rank - 2}D", x, w, b, dilations=_on_all_axes(w, dilations), groups=group, **geometry
    )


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
    """An input_size of zeros asks GE to work out the shape of the result."""
    if w.rank == 3:
        return _as_image(ge, x, w, b)
    geometry, extras = _geometry(w, strides, pads), _on_all_axes(w, output_padding, 0)
    if any(extra >= stride for extra, stride in zip(extras, geometry["strides"], strict=True)):
        raise Unsupported("GE takes only output_padding that is less than the stride")
    if b and w.rank == 5:  # Conv3DTranspose only reserves its bias.
        return ge.op.Add(ge.op.ConvTranspose(x, w, **ge.node.attributes), ge.op.Reshape(b, [-1, 1, 1, 1]))
    geometry |= {"dilations": _on_all_axes(w, dilations), "groups": group, "output_padding": extras}
    return ge.call(f"Conv{w.rank - 2}DTranspose", [0] * w.rank, x, w, b, **geometry)


def _pool(x: Value, kernel: tuple[int, ...], strides: _Ints, pads: _Ints, dilations: _Ints) -> dict[str, Any]:
    if math.prod(kernel) > _MAX_WINDOW or max(strides or [1]) > _MAX_STRIDE or max(dilations or [1]) > 1:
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
    nothing, target = np.empty(0, np.float32), op.cast(op.dims(*dims), ElementType.INT32)
    return ge.Resize(x, nothing, nothing, target, mode=mode, coordinate_transformation_mode=coordinates)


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


@lowers("NonMaxSuppression")
def non_max_suppression(
    ge: Ge, boxes: Value, scores: Value, *limits: Value | None, center_point_box: int
) -> Value:
    op = ge.op
    most, *thresholds = [limit and op.Reshape(limit, []) for limit in limits] or [None]
    most = op.Min(most, 2**31 - 1) if most else op.constant(0)
    int32 = ElementType.INT32
    found = ge.NonMaxSuppressionV6(
        boxes, scores, most, *thresholds, center_point_box=center_point_box, out=int32
    )
    return op.cast(found, ElementType.INT64)
