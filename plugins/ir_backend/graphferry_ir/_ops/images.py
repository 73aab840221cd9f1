"""Resizing, sampling on grids and in regions, and the suppression of overlapping boxes."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_ints, normal_axes
from graphferry_ir._ops._rules import INT64, Ints, IrRules, chosen, converted

rules = IrRules()

_FLOAT = ElementType.FLOAT
_MODES = {"nearest": "nearest", "linear": "linear", "linear_onnx": "linear", "cubic": "cubic"}
_MODES |= {"bilinear_pillow": "linear", "bicubic_pillow": "cubic"}
_COORDINATES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_ROUNDINGS = ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor", "simple")


@rules.reads("Interpolate")
def interpolate(
    op: Builder,
    x: Value,
    *operands: Value,
    opset: int,
    mode: str,
    shape_calculation_mode: str = "sizes",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: bool = False,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    cube_coeff: float = -0.75,
    axes: Ints = (),
    align_corners: bool = True,
) -> Value:
    """Opset 1 takes sizes, opset 4 both sizes and scales, and opset 11 either. Then come the axes."""
    by_sizes = chosen("shape_calculation_mode", shape_calculation_mode, {"sizes": True, "scales": False})
    target, *rest = (operands[not by_sizes], *operands[2:]) if 4 <= opset < 11 else operands
    if opset < 4:
        nearest_mode, axes = "simple", tuple(sorted(axes))
        coordinate_transformation_mode = "align_corners" if align_corners else "asymmetric"
    if (antialias and mode == "linear") or coordinate_transformation_mode not in _COORDINATES:
        raise Unsupported("ONNX lacks its way to smooth, or to find a source pixel")
    if any(pads_begin + pads_end):
        x = op.Pad(x, [(*pads, *[0] * x.rank)[k] for pads in (pads_begin, pads_end) for k in range(x.rank)])
    axes = normal_axes(known_ints(rest[0]) if rest else axes or range(x.rank), x.rank)
    target = op.dims(target) if by_sizes else op.cast(target, _FLOAT)
    form: dict[str, Any] = {
        "mode": chosen("mode", mode, _MODES),
        "coordinate_transformation_mode": coordinate_transformation_mode,
    }
    if mode.endswith("pillow"):
        form |= {"antialias": 1, "exclude_outside": 1, "coordinate_transformation_mode": "half_pixel"}
    if form["mode"] == "cubic":
        form["cubic_coeff_a"] = cube_coeff

    def resized(x: Value, target: Value, **more: str) -> Value:
        """ONNX's op is given every axis, which is the form that runtimes know best."""
        whole = op.Shape(x) if by_sizes else op.constant([1.0] * x.rank)
        places = [x.rank + axes.index(axis) if axis in axes else axis for axis in range(x.rank)]
        full = op.Gather(op.Concat(whole, target, axis=0), places)
        return op.Resize(x, None, *((None, full) if by_sizes else (full,)), **form, **more)

    if mode != "nearest":
        return (
            resized(x, target)
            if x.type.is_float
            else op.cast(op.Round(resized(op.cast(x, _FLOAT), target)), x.type)
        )
    if chosen("nearest_mode", nearest_mode, {name: name for name in _ROUNDINGS}) != "simple":
        return resized(x, target, nearest_mode=nearest_mode)
    same = op.Gather(op.Shape(x), axes) if by_sizes else op.constant(1.0)  # Up where it shrinks, else down.
    if not (shrinks := op.Less(target, same).ints()) or any(shrinks):
        x = resized(x, op.Min(target, same), nearest_mode="ceil")
    return resized(x, target if by_sizes else op.Max(target, same), nearest_mode="floor")


@rules.reads("GridSample")
def grid_sample(
    op: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Value:
    mode = chosen("mode", mode, {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"})
    padding_mode = chosen(
        "padding_mode", padding_mode, {name: name for name in ("zeros", "border", "reflection")}
    )
    return op.GridSample(x, grid, align_corners=int(align_corners), mode=mode, padding_mode=padding_mode)


@rules.reads("ROIAlign", mode="avg")
def roi_align(
    op: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    pooled_h: int,
    pooled_w: int,
    sampling_ratio: int,
    spatial_scale: float,
    aligned_mode: str = "asymmetric",
) -> Value:
    """ONNX's maximum is not that of the samples, so only the average carries over."""
    modes = {"asymmetric": "output_half_pixel", "half_pixel_for_nn": "half_pixel", "half_pixel": "half_pixel"}
    return op.RoiAlign(
        x,
        op.Add(rois, 0.5) if aligned_mode == "half_pixel" else rois,
        op.dims(images),
        coordinate_transformation_mode=chosen("aligned_mode", aligned_mode, modes),
        output_height=pooled_h,
        output_width=pooled_w,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@rules.reads("ROIPooling", method="max")
def roi_pooling(
    op: Builder,
    x: Value,
    rois: Value,
    *,
    spatial_scale: float,
    pooled_h: int = 0,
    pooled_w: int = 0,
    output_size: Ints = (),
    output_roi: Ints = (),
) -> Value:
    """Releases have had three spellings of the size."""
    size = (pooled_h, pooled_w) if pooled_h else output_roi or output_size
    return op.MaxRoiPool(x, rois, pooled_shape=size, spatial_scale=spatial_scale)


@rules.reads("NonMaxSuppression")
def non_max_suppression(
    op: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    sigma: Value | None = None,
    *,
    opset: int,
    box_encoding: str = "corner",
    sort_result_descending: bool = True,
    output_type: ElementType = INT64,
) -> Sequence[Value]:
    """Before opset 5 the result has a fixed length, and is filled up with -1."""
    if sigma and sigma.fact.uniform != 0:
        raise Unsupported("ONNX has no soft suppression")
    limit = op.dims(most or 0)
    overlap, least_score = (
        op.Reshape(op.cast(x, _FLOAT) if x else op.constant(0.0), [1]) for x in (overlap, least_score)
    )
    selected = op.NonMaxSuppression(
        op.cast(boxes, _FLOAT),
        op.cast(scores, _FLOAT),
        limit,
        op.Sub(overlap, op.Mul(overlap, 0.6 * 2**-23)),  # IR suppresses an overlap that equals the threshold.
        least_score,
        center_point_box=chosen("box_encoding", box_encoding, {"corner": 0, "center": 1}),
    )
    count = op.Shape(selected, end=1)
    if sort_result_descending:
        selected = op.Gather(selected, op.many("TopK", 2, op.GatherND(scores, selected), count)[1])
    if opset < 5:
        batch, classes, found = (op.dim(scores, axis) for axis in range(3))
        rows = (
            op.Mul(op.Min(found, limit), op.Mul(batch, classes))
            if opset == 4
            else op.Min(found, op.Mul(limit, classes))
        )
        return [converted(op, op.Pad(selected, op.dims(0, 0, op.Sub(rows, count), 0), -1), output_type)]
    places = op.Cast(op.Slice(selected, [0], [2], [1]), to=scores.type)
    rated = op.Concat(places, op.Unsqueeze(op.GatherND(scores, selected), [1]), axis=1)
    return converted(op, selected, output_type), rated, converted(op, count, output_type)
