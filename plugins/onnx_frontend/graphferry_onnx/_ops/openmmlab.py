"""The ops that mmcv and mmdeploy write. Those for TensorRT's suppression of boxes are in `tensorrt`."""

import math

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, normal_axis

rules = OpRules()

_INT64 = ElementType.INT64
_Pair = int | tuple[int, ...]


def _named(*names: str) -> list[str]:
    return [f"{domain}.{name}" for domain in ("mmcv", "mmdeploy") for name in names]


def _both(value: _Pair) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else value * (2 // len(value))


@rules.decomposes(*_named("MMCVModulatedDeformConv2d"))
def modulated_deform_conv(
    op: Builder,
    x: Value,
    offsets: Value,
    mask: Value | None,
    w: Value,
    b: Value | None = None,
    *,
    stride: _Pair = 1,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Value:
    window = {"strides": _both(stride), "pads": _both(padding) * 2, "dilations": _both(dilation)}
    return op.DeformConv(x, w, offsets, b, mask, group=groups, offset_group=deform_groups, **window)


@rules.decomposes(*_named("MMCVDeformConv2d"))
def deform_conv(
    op: Builder, x: Value, offsets: Value, w: Value, *, bias: int = 0, im2col_step: int = 0, **window: _Pair
) -> Value:
    """`im2col_step` only bounds a kernel's memory."""
    if bias:
        raise Unsupported("it states a bias and has none")
    return op.call("mmcv.MMCVModulatedDeformConv2d", x, offsets, None, w, **window)


@rules.decomposes(*_named("grid_sampler"))
def grid_sampler(
    op: Builder,
    x: Value,
    grid: Value,
    *,
    interpolation_mode: int = 0,
    padding_mode: int = 0,
    align_corners: int = 0,
) -> Value:
    if not {interpolation_mode, padding_mode} <= {0, 1, 2}:
        raise Unsupported(f"{interpolation_mode=} or {padding_mode=} is unknown")
    mode, padding = (
        ("linear", "nearest", "cubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return op.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@rules.decomposes(*_named("MMCVRoiAlign", "MMCVRoIAlign"), defaults={"mode": "avg"})
def roi_align(
    op: Builder,
    x: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: int = 1,
) -> Value:
    """Each region starts with the number of its image."""
    return op.RoiAlign(
        x,
        op.Slice(rois, [1], [5], [1]),
        op.cast(op.Gather(rois, 0, axis=1), _INT64),
        output_height=output_height,
        output_width=output_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@rules.decomposes(*_named("MMCVMultiLevelRoiAlign"))
def multi_level_roi_align(
    op: Builder,
    rois: Value,
    *levels: Value,
    featmap_strides: tuple[float, ...],
    finest_scale: int = 56,
    roi_scale_factor: float = 1.0,
    **pooling: int,
) -> Value:
    """Each region is pooled from the level that suits its size. The other levels get an empty region."""
    if pooling.pop("pool_mode", 1) != 1 or len(featmap_strides) != len(levels):
        raise Unsupported("it must take averages, and have a stride for each level")
    image, low, high = op.many("Split", 3, rois, [1, 2, 2], axis=1)
    sides = op.Sub(high, low)
    size = op.Sqrt(op.Max(op.ReduceProd(sides, [1]), 0))
    level = op.Clip(
        op.Floor(op.Div(op.Log(op.Add(op.Div(size, finest_scale), 1e-6)), math.log(2))), 0, len(levels) - 1
    )
    margin = op.Mul(sides, (roi_scale_factor - 1) / 2 if roi_scale_factor > 0 else 0)
    rois, parts = op.Concat(image, op.Sub(low, margin), op.Add(high, margin), axis=1), []
    for k, (x, stride) in enumerate(zip(levels, featmap_strides, strict=True)):
        is_own = op.Equal(level, k)
        pooled = op.call(
            "mmcv.MMCVRoiAlign",
            x,
            op.Where(is_own, rois, [0, 0, 0, 1, 1]),
            spatial_scale=1 / stride,
            **pooling,
        )
        parts.append(op.Where(op.Unsqueeze(is_own, [2, 3]), pooled, 0))
    return op.Sum(*parts)


@rules.decomposes("mmcv.NonMaxSuppression")
def suppression(
    op: Builder, boxes: Value, scores: Value, *, iou_threshold: float = 0.0, offset: int = 0
) -> Value:
    boxes = op.Unsqueeze(op.Add(boxes, [0, 0, offset, offset]), [0])
    kept = op.NonMaxSuppression(boxes, op.Unsqueeze(scores, [0, 1]), [op.dim(scores, 0)], [iou_threshold])
    return op.Gather(kept, 2, axis=1)


def _running_extreme(op: Builder, x: Value, axis: int, beats: str) -> tuple[Value, ...]:
    """The extreme so far and its last position. Each round looks twice as far back."""
    axis, size = normal_axis(axis, x.rank), op.dim(x, axis)
    places = op.Range(0, size, 1)

    def widen(op: Builder, turn: Value, values: Value, indices: Value, reach: Value) -> list[Value]:
        back = op.Max(op.Sub(places, reach), 0)
        wins = op.call(beats, op.Gather(values, back, axis=axis), values)
        return [
            *(op.Where(wins, op.Gather(v, back, axis=axis), v) for v in (values, indices)),
            op.Mul(reach, 2),
        ]

    rounds = op.ReduceSum(op.cast(op.Less([1 << bit for bit in range(31)], size), _INT64), keepdims=0)
    indices = op.Expand(op.Reshape(places, [-1] + [1] * (x.rank - axis - 1)), op.Shape(x))
    return op.loop(rounds, [x, indices, op.constant(1)], widen)[:2]


@rules.decomposes(*_named("cummax", "cummin"))
def running_extreme(op: Builder, x: Value, *, dim: int) -> tuple[Value, ...]:
    return _running_extreme(op, x, dim, "Greater" if op.node.op_type == "cummax" else "Less")


@rules.decomposes(*_named("MMCVCornerPool"))
def corner_pool(op: Builder, x: Value, *, mode: int) -> Value:
    """The modes are top, bottom, left and right: the side towards which the maximum is carried."""
    if mode not in range(4):
        raise Unsupported(f"{mode=} is unknown")

    def turned(x: Value) -> Value:
        return x if mode % 2 else op.Slice(x, [-1], [-(2**63)], [2 + mode // 2], [-1])

    return turned(_running_extreme(op, turned(x), 2 + mode // 2, "Greater")[0])


@rules.decomposes(*_named("MMCVInstanceNormalization", "TRTInstanceNormalization"))
def instance_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return op.InstanceNormalization(x, scale, bias, epsilon=epsilon)


@rules.decomposes(*_named("ScatterND"))
def scatter(op: Builder, x: Value, indices: Value, updates: Value) -> Value:
    return op.ScatterND(x, op.cast(indices, _INT64), updates)


@rules.decomposes("mmdeploy.GatherTopk")
def gather_rows(op: Builder, x: Value, indices: Value) -> Value:
    return op.GatherND(x, op.Unsqueeze(op.cast(indices, _INT64), [-1]), batch_dims=indices.rank - 1)
