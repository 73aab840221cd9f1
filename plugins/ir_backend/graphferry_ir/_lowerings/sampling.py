"""Ops that sample images on grids and in regions, and the suppression of overlapping boxes."""

import math

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Expr, Fact, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._workarounds.kernels._inline import huge_limit

lowers = Lowerings()

_INTERPOLATIONS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_ALIGNMENTS = {"half_pixel": "half_pixel_for_nn", "output_half_pixel": "asymmetric"}


@lowers("GridSample")
def grid_sample(
    ir: Target, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    if x.rank != 4 or not x.type.is_float:
        raise Unsupported("IR's GridSample takes only float images")
    if mode not in _INTERPOLATIONS or padding_mode not in ("zeros", "border", "reflection"):
        raise Unsupported("IR's GridSample lacks one of its modes")
    return ir.GridSample(
        x, grid, align_corners=bool(align_corners), mode=_INTERPOLATIONS[mode], padding_mode=padding_mode
    )


@lowers("RoiAlign")
def roi_align(
    ir: Target,
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Value:
    if mode != "avg" or coordinate_transformation_mode not in _ALIGNMENTS:
        raise Unsupported("IR's ROIAlign agrees with ONNX's only when it averages")
    return ir.ROIAlign(
        x,
        rois,
        images,
        pooled_h=output_height,
        pooled_w=output_width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=spatial_scale,
        mode=mode,
        aligned_mode=_ALIGNMENTS[coordinate_transformation_mode],
        out=ir.node.outputs[0].fact,
    )


@lowers("NonMaxSuppression")
def non_max_suppression(
    ir: Target,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    op = ir.op

    def scalar(value: Value | None, default: float) -> Value:
        return op.Reshape(value, []) if value else op.constant(default)

    # IR suppresses an overlap that equals the threshold and ONNX does not, so it gets the next float up.
    overlap = scalar(overlap, 0.0)
    overlap = op.Add(overlap, op.Max(op.Mul(overlap, 0.6 * 2**-23), 1e-30))
    most = op.Max(scalar(most, 0), 0)
    selected, _, count = ir.many(
        "NonMaxSuppression",
        [Fact(ElementType.INT64, (Expr.unknown(), 3)), ElementType.FLOAT, Fact(ElementType.INT64, (1,))],
        boxes,
        scores,
        op.Min(most, op.dim(boxes, 1)) if huge_limit.applies(ir) else most,
        overlap,
        scalar(least_score, -math.inf),
        box_encoding="center" if center_point_box else "corner",
        sort_result_descending=False,
        output_type="i64",
    )
    return op.Slice(selected, [0], count)  # A device may fill the unused rows with -1.
