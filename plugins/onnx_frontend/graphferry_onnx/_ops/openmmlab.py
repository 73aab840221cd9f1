"""The ops that mmcv and mmdeploy write. Those for TensorRT's suppression of boxes are in `tensorrt`."""

import math

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, known_dim, normal_axis

rules = OpRules()

_INT64 = ElementType.INT64
_Pair = int | tuple[int, ...]


def _named(*names: str) -> list[str]:
    return [f"{domain}.{name}" for domain in ("mmcv", "mmdeploy") for name in names]


def _both(value: _Pair) -> tuple[int, ...]:
    """The numbers for the height and the width. One may stand for both, and mmdeploy gives each pad twice."""
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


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
    """Convolve with no mask. `im2col_step` only bounds a kernel's memory."""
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
    """Pool regions that each start with the number of an image."""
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
    """Pool each region from the level that suits its size. The other levels get an empty region."""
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


@rules.decomposes(*_named("MMCVRoIAlignRotated"))
def rotated_roi_align(
    op: Builder,
    x: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: int = 1,
    clockwise: int = 0,
) -> Value:
    """Pool regions that are given as image, centre, size and angle, from all images laid top to bottom."""
    if sampling_ratio < 1:
        raise Unsupported("the number of samples must be fixed; export with sampling_ratio=2")
    image, centre, size, angle = op.many("Split", 4, op.Unsqueeze(rois, [1]), [1, 2, 2, 1], axis=2)
    centre, size = op.Sub(op.Mul(centre, spatial_scale), 0.5 * aligned), op.Mul(size, spatial_scale)
    shares = [
        (np.arange(n * sampling_ratio) + 0.5) / (n * sampling_ratio) for n in (output_width, output_height)
    ]
    upright = op.Mul(
        size if aligned else op.Max(size, 1), np.stack(np.meshgrid(*shares), -1).reshape(-1, 2) - 0.5
    )
    across = op.Mul(op.Gather(upright, [1, 0], axis=2), [-1, 1] if clockwise else [1, -1])
    points = op.Sum(centre, op.Mul(upright, op.Cos(angle)), op.Mul(across, op.Sin(angle)))

    sides = op.cast(op.Gather(op.Shape(x), [3, 2]), x.type)
    is_near = op.cast(op.And(op.GreaterOrEqual(points, -1), op.LessOrEqual(points, sides)), x.type)
    points = op.Add(op.Min(op.Max(points, 0), op.Sub(sides, 1)), op.Mul(image, op.Mul(sides, [0, 1])))
    strip = op.Reshape(op.Transpose(x, perm=(1, 0, 2, 3)), [1, op.dim(x, 1), -1, op.dim(x, 3)])
    grid = op.Div(op.Add(op.Mul(points, 2), 1), op.cast(op.Gather(op.Shape(strip), [3, 2]), x.type))
    samples = op.GridSample(strip, op.Unsqueeze(op.Sub(grid, 1), [0]), padding_mode="border")
    samples = op.Transpose(op.Mul(samples, op.ReduceMin(is_near, [2], keepdims=0)), perm=(2, 1, 0, 3))
    window = (sampling_ratio, sampling_ratio)
    return op.AveragePool(
        op.Reshape(samples, [0, 0, *map(len, shares[::-1])]), kernel_shape=window, strides=window
    )


@rules.decomposes(*_named("MMCVMultiScaleDeformableAttention"))
def deformable_attention(
    op: Builder,
    values: Value,
    sizes: Value,
    starts: Value,
    points: Value,
    weights: Value,
    *,
    im2col_step: int = 0,
) -> Value:
    """Add up weighted samples of maps. `points` are [images, queries, heads, levels, samples, 2]."""

    def by_head(x: Value, perm: tuple[int, ...]) -> Value:
        x = op.Transpose(x, perm=perm)
        return op.Reshape(x, [-1, op.Shape(x, start=2)])

    maps, grids = by_head(values, (0, 2, 3, 1)), by_head(op.Sub(op.Mul(points, 2), 1), (0, 2, 1, 3, 4, 5))
    weights, parts = op.Unsqueeze(by_head(weights, (0, 2, 1, 3, 4)), [1]), []
    for level in range(known_dim(points, 3)):
        size, start = op.dims(op.Gather(sizes, level)), op.dims(op.Gather(starts, level))
        image = op.Reshape(op.Slice(maps, start, op.Add(start, op.ReduceProd(size)), [2]), [0, 0, size])
        samples = op.GridSample(image, op.Gather(grids, level, axis=2))
        parts.append(op.ReduceSum(op.Mul(samples, op.Gather(weights, level, axis=3)), [3], keepdims=0))
    shape = [op.dim(values, 0), op.Mul(op.dim(values, 2), op.dim(values, 3)), op.dim(points, 1)]
    return op.Transpose(op.Reshape(op.Sum(*parts), shape), perm=(0, 2, 1))


@rules.decomposes("mmdeploy.ScaledDotProductAttentionTRT")
def attention(op: Builder, q: Value, k: Value, v: Value, mask: Value | None = None) -> list[Value]:
    scores = op.MatMul(op.Mul(q, known_dim(q, 2) ** -0.5), op.Transpose(k, perm=(0, 2, 1)))
    shares = op.Softmax(op.Add(scores, mask) if mask else scores)
    return [op.MatMul(shares, v), shares]


@rules.decomposes("mmdeploy.GridPriorsTRT")
def grid_priors(
    op: Builder, anchors: Value, rows: Value, columns: Value, *, stride_h: int, stride_w: int
) -> Value:
    """Shift the anchors to each cell of a grid. Of `rows` and `columns` only the lengths count."""
    down, right = (
        op.Mul(op.Reshape(op.cast(op.Range(0, op.dim(cells, 0), 1), anchors.type), [-1, 1, 1]), step)
        for cells, step in ((rows, [0, stride_h] * 2), (columns, [stride_w, 0] * 2))
    )
    return op.Reshape(op.Add(op.Unsqueeze(down, [1]), op.Add(right, anchors)), [-1, 4])


@rules.decomposes("mmdeploy.AdaptiveAvgPool2d")
def adaptive_pool(op: Builder, x: Value, size: Value) -> Value:
    return op.call("ATen", x, size, operator="adaptive_avg_pool2d")


@rules.decomposes("mmdeploy.Mark")
def mark(op: Builder, x: Value, **labels: object) -> Value:
    """Pass on a value that is marked as a place to partition the model."""
    return op.Identity(x)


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
    """Carry the maximum towards one side: by the mode, the top, the bottom, the left or the right."""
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
