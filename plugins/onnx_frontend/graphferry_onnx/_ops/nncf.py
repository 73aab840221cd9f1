"""The ops of OpenVINO's own ONNX domain that NNCF, mmdeploy and Intel's training extensions write."""

from typing import Any

from graphferry.errors import InvalidModelError
from graphferry.graph import Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_OPENVINO = "org.openvinotoolkit."


@rules.decomposes(_OPENVINO + "FakeQuantize", defaults={"auto_broadcast": "numpy"})
def fake_quantize(
    op: Builder, x: Value, low: Value, high: Value, output_low: Value, output_high: Value, *, levels: int
) -> Value:
    """Round to one of some evenly spaced levels. Where the bounds are equal, it is a step."""
    if levels < 2:
        raise InvalidModelError(f"{levels=} is less than 2")
    span = op.Sub(high, low)
    steps = op.Round(op.Mul(op.Sub(x, low), op.Div(levels - 1, op.Where(op.Equal(span, 0), 1, span))))
    inside = op.Add(op.Mul(steps, op.Div(op.Sub(output_high, output_low), levels - 1)), output_low)
    clamped = op.Where(op.Less(op.Max(low, high), x), output_high, inside)
    return op.Where(op.LessOrEqual(x, op.Min(low, high)), output_low, clamped)


@rules.decomposes(_OPENVINO + "Swish")
def swish(op: Builder, x: Value, beta: Value | None = None) -> Value:
    return op.Mul(x, op.Sigmoid(op.Mul(x, beta))) if beta else op.Swish(x)


@rules.decomposes(_OPENVINO + "GroupNorm", _OPENVINO + "ExperimentalDetectronGroupNorm")
def group_norm(
    op: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, eps: float = 1e-6
) -> Value:
    return op.GroupNormalization(
        x, op.Reshape(scale, [-1]), op.Reshape(bias, [-1]), num_groups=num_groups, epsilon=eps
    )


@rules.decomposes(_OPENVINO + "DeformableConv2D")
def deformable_conv(
    op: Builder,
    x: Value,
    offsets: Value,
    w: Value,
    mask: Value | None = None,
    *,
    groups: int = 1,
    deformable_groups: int = 1,
    **window: Any,
) -> Value:
    return op.DeformConv(
        x, w, offsets, None, mask, offset_group=deformable_groups, **{"group": groups} | window
    )


@rules.decomposes(
    _OPENVINO + "ExperimentalDetectronROIFeatureExtractor",
    defaults={"distribute_rois_between_levels": 1, "image_id": 0, "preserve_rois_order": 0},
)
def roi_features(
    op: Builder,
    rois: Value,
    *levels: Value,
    output_size: int = 7,
    pyramid_scales: tuple[int, ...] = (4, 8, 16, 32, 64),
    sampling_ratio: int = 2,
    aligned: int = 0,
) -> list[Value]:
    """Pool each region of one image from the level that suits its size. One with no area gives zeros."""
    features = op.call(
        "mmdeploy.MMCVMultiLevelRoiAlign",
        op.Pad(rois, [0, 1, 0, 0]),
        *levels,
        featmap_strides=pyramid_scales[: len(levels)],
        output_height=output_size,
        output_width=output_size,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )
    low, high = op.many("Split", 2, op.Unsqueeze(rois, [2, 3]), [2, 2], axis=1)
    return [op.Where(op.Greater(op.ReduceProd(op.Sub(high, low), [1]), 0), features, 0), op.Identity(rois)]
