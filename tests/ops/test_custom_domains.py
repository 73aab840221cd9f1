"""The ops that exporters leave in their own domains, against formulas or standard ops on onnxruntime."""

import numpy as np
import onnx
import pytest

from graphferry.errors import UnsupportedModelError
from support import TOOLKIT, check, noise, one_node, run_ir, run_onnx

X, TABLE, IDS, OFFSETS = noise(2, 4, 5, 6), noise(9, 3), np.int64([3, 1, 1, 8, 0]), np.int64([0, 2, 2, 5])
BAGS = [TABLE[[3, 1]], np.zeros((1, 3), np.float32), TABLE[[1, 8, 0]]]
ROIS = np.float32([[1, 0.5, 1, 4, 3], [0, 0, 0, 9, 8]])
WINDOW = {"stride": [1, 1], "padding": [1, 0], "dilation": [1, 1], "groups": 1, "deform_groups": 2}
SHIFTS, MASK, KERNEL = noise(2, 36, 5, 4), noise(2, 18, 5, 4), noise(3, 4, 3, 3)
QONNX = "qonnx.custom_op.general."


def standard(op, *operands, **form):
    return run_onnx(*one_node(op, *operands, opset=21, **form))[0]


def pooled(x, rois, scale):
    return standard(
        "RoiAlign", x, rois[:, 1:], np.int64(rois[:, 0]), output_height=2, output_width=3, spatial_scale=scale
    )


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def f(*numbers):
    return list(np.float32(numbers))


def attended():
    """Deformable attention whose points are the centres of cells, so that each sample is one value."""
    picked = LEVELS[np.arange(2)[:, None, None, None, None], CELLS, np.arange(2)[:, None, None]]
    return (picked * DEFORMABLE[4][..., None]).sum((3, 4))


# Two levels, of 2 by 3 cells and of 1 by 2.
LEVELS, CELLS = noise(2, 8, 2, 3), np.random.default_rng(0).integers([[0], [6]], [[6], [8]], (2, 5, 2, 2, 3))
CENTRES = np.float32(
    [((x + 0.5) / w, (y + 0.5) / h) for h, w in [(2, 3), (1, 2)] for y, x in np.ndindex(h, w)]
)
DEFORMABLE = [LEVELS, [[2, 3], [1, 2]], [0, 6], CENTRES[CELLS], noise(2, 5, 2, 2, 3)]
SQUARE, BINS = (
    np.float32([[1, -1.5, 1, 2.5, 5]]),
    {"output_height": 2, "output_width": 2, "sampling_ratio": 2},
)

FORMS = [
    ("ATen", [X], {"operator": "adaptive_avg_pool3d", "output_size": [2, 1, 3]},
     lambda: X.reshape(2, 2, 2, 1, 5, 3, 2).mean((2, 4, 6))),
    ("ATen", [X, [2, 3]], {"operator": "avg_pool2d", "constant": [1]},
     lambda: X[:, :, :4].reshape(2, 4, 2, 2, 2, 3).mean((3, 5))),
    ("ATen", [X, [[1], [-2]], [3, 0, 1]], {"operator": "index"}, lambda: X[[[1], [-2]], [3, 0, 1]]),
    ("org.pytorch.aten.adaptive_max_pool2d", [X, [2, 3]], {"constant": [1]},
     lambda: np.stack([X[:, :, :3], X[:, :, 2:]], 2).reshape(2, 4, 2, 3, 3, 2).max((3, 5))),
    ("ATen", [X], {"operator": "flip", "dims": [0, -1]}, lambda: X[::-1, ..., ::-1]),
    ("ATen", [X], {"operator": "cumprod", "dim": 1}, lambda: X.cumprod(1)),
    ("ATen", [X], {"operator": "cummax", "dim": 1}, lambda: np.maximum.accumulate(X, 1)),
    ("ATen", [X, -X, X], {"operator": "scaled_dot_product_attention", "scale": 0.5},
     lambda: standard("Softmax", X @ X.swapaxes(2, 3) / -2) @ X),
    ("org.pytorch.aten.tril", [X, -1], {"constant": [1]}, lambda: np.tril(X, -1)),
    ("mmdeploy.MMCVDeformConv2d", [X, SHIFTS, KERNEL], WINDOW | {"constant": [2], "padding": [1, 1, 0, 0]},
     lambda: standard("DeformConv", X, KERNEL, SHIFTS, pads=[1, 0, 1, 0], offset_group=2)),
    ("org.openvinotoolkit.DeformableConv2D", [X, SHIFTS, KERNEL],
     {"constant": [2], "pads": [1, 0, 1, 0], "groups": 1, "deformable_groups": 2},
     lambda: standard("DeformConv", X, KERNEL, SHIFTS, pads=[1, 0, 1, 0], offset_group=2)),
    ("mmdeploy.MMCVMultiScaleDeformableAttention", DEFORMABLE, {"constant": [1, 2], "im2col_step": 64},
     lambda: attended().reshape(2, 5, 6)),
    ("nvidia.MultiscaleDeformableAttnPlugin_TRT", DEFORMABLE, {}, attended),
    *(
        ("mmdeploy.MMCVRoIAlignRotated", [X, np.float32([[1, 0.5, 3, 4, 4, np.pi / 2]])],
         BINS | {"clockwise": way},
         lambda turns=turns: np.rot90(standard("RoiAlign", X, SQUARE[:, 1:], [1], **BINS), turns, (2, 3)))
        for way, turns in [(0, -1), (1, 1)]
    ),
    ("mmdeploy.GridPriorsTRT", [noise(3, 4), [0, 0], [0, 0, 0]], {"stride_h": 8, "stride_w": 4},
     lambda: np.concatenate([np.add(noise(3, 4), [4 * x, 8 * y] * 2) for y, x in np.ndindex(2, 3)])),
    ("mmdeploy.ScaledDotProductAttentionTRT", [X[0], X[1], -X[0], noise(5, 5)], {},
     lambda: standard("Softmax", np.float32(X[0] @ X[1].swapaxes(1, 2) / 6**0.5 + noise(5, 5))) @ -X[0]),
    ("mmdeploy.AdaptiveAvgPool2d", [X, [1, 2]], {"constant": [1]},
     lambda: X.reshape(2, 4, 1, 5, 2, 3).mean((3, 5))),
    ("mmdeploy.Mark", [X], {"func": "detector", "id": 0}, lambda: X),
    ("com.microsoft.NhwcFusedConv", [X, noise(3, 6, 1, 1), noise(3), noise(2, 4, 5, 3)],
     {"constant": [1, 2], "activation": "Relu"},
     lambda: np.maximum(X @ noise(3, 6, 1, 1)[:, :, 0, 0].T + noise(3) + noise(2, 4, 5, 3), 0)),
    ("com.ms.internal.nhwc.GlobalAveragePool", [X], {}, lambda: X.mean((1, 2), keepdims=True)),
    ("ATen", [TABLE, IDS, OFFSETS[:3]], {"operator": "embedding_bag", "mode": 1},
     lambda: [b.mean(0) for b in BAGS]),
    (
        "org.pytorch.aten.ATen", [TABLE, IDS, OFFSETS, False, 2, False, None, True],
        {"operator": "embedding_bag", "constant": [3, 4, 5, 7]}, lambda: [b.max(0) for b in BAGS],
    ),
    ("ATen", [X, noise(6), noise(6)], {"operator": "layer_norm", "normalized_shape": [6]},
     lambda: normalized(X, -1) * noise(6) + noise(6)),
    ("ATen", [X, 2], {"operator": "group_norm", "constant": [1]},
     lambda: normalized(X.reshape(2, 2, -1), -1).reshape(X.shape)),
    ("ATen", [X], {"operator": "_adaptive_avg_pool2d", "output_size": [2, 3]},
     lambda: np.stack([X[:, :, :3], X[:, :, 2:]], 2).reshape(2, 4, 2, 3, 3, 2).mean((3, 5))),
    ("ATen", [X], {"operator": "diagonal", "offset": -1, "dim1": 1, "dim2": 3}, lambda: X.diagonal(-1, 1, 3)),
    ("ATen", [X], {"operator": "roll", "shifts": [1, -2], "dims": [0, -1]},
     lambda: np.roll(X, (1, -2), (0, -1))),
    ("ATen", [X], {"operator": "triu", "diagonal": 1}, lambda: np.triu(X, 1)),
    ("mmdeploy.MMCVModulatedDeformConv2d", [X, SHIFTS, MASK, KERNEL], WINDOW | {"constant": [3]},
     lambda: standard("DeformConv", X, KERNEL, SHIFTS, None, MASK, pads=[1, 0, 1, 0], offset_group=2)),
    ("mmcv.MMCVDeformConv2d", [X, SHIFTS, KERNEL], WINDOW | {"constant": [2], "im2col_step": 32},
     lambda: standard("DeformConv", X, KERNEL, SHIFTS, pads=[1, 0, 1, 0], offset_group=2)),
    ("mmdeploy.grid_sampler", [X, noise(2, 3, 3, 2)], {"padding_mode": 1},
     lambda: standard("GridSample", X, noise(2, 3, 3, 2), padding_mode="border")),
    ("mmdeploy.MMCVMultiLevelRoiAlign", [ROIS, X, -X],
     {"featmap_strides": [1.0, 2.0], "finest_scale": 4, "output_height": 2, "output_width": 3, "aligned": 1},
     lambda: np.concatenate([pooled(X, ROIS[:1], 1.0), pooled(-X, ROIS[1:], 0.5)])),
    ("mmcv.MMCVCornerPool", [X], {"mode": 2}, lambda: np.maximum.accumulate(X[..., ::-1], 3)[..., ::-1]),
    ("mmcv.cummin", [X], {"dim": 2}, lambda: np.minimum.accumulate(X, 2)),
    ("mmdeploy.GatherTopk", [X, [[3, 0], [1, 1]]], {}, lambda: [X[0, [3, 0]], X[1, [1, 1]]]),
    ("org.openvinotoolkit.FakeQuantize", [X, *f(-1, 1, 0, 8)], {"levels": 5},
     lambda: np.round(X.clip(-1, 1) * 2 + 2) * 2),
    (QONNX + "Quant", [X, *f(0.25, 1, 3)], {"signed": 1, "narrow": 1},
     lambda: (np.round((X * 4 + 1).clip(-3, 3)) - 1) / 4),
    (QONNX + "IntQuant", [X, *f(0.25, 0, 2)], {"signed": 0, "narrow": 0, "rounding_mode": "floor"},
     lambda: np.floor((X * 4).clip(0, 3)) / 4),
    ("onnx.brevitas.Quant", [X, *f(2, 0, 1)], {}, lambda: np.sign(X) * 2),
    (QONNX + "Trunc", [X, *f(0.125, 0, 8, 6)], {}, lambda: np.floor(np.round(X * 8) / 4) / 8),
    (QONNX + "Trunc", [X, *f(0.125, 0, 8, 0.5, 2)], {},
     lambda: np.floor((np.round(X * 8) / 4).clip(-2, 1)) / 2),
    (QONNX + "MultiThreshold", [X, noise(4, 3)], {"out_bias": -1.0},
     lambda: (X[..., None] >= noise(4, 3)[:, None, None]).sum(-1) - 1),
]  # fmt: skip


@pytest.mark.parametrize(("op", "operands", "form", "expected"), FORMS, ids=[form[0] for form in FORMS])
def test_against_its_definition(op, operands, form, expected):
    check(*one_node(op, *operands, free=(0,), **form), expected=[np.float32(expected())], atol=1e-4)


@pytest.mark.parametrize("dim", [None, 1])
def test_argmax(dim):
    model, feed = one_node("ATen", X, operator="argmax", **({"dim": dim} if dim else {}))
    check(model, feed, expected=[X.argmax(dim)])


def test_features_of_a_pyramid_as_openvino_reads_them(tmp_path):
    rois = np.float32([[0, 10, 90, 60], [20, 0, 200, 150], [30, 30, 30, 80]])
    form = {"output_size": 2, "pyramid_scales": [32, 64], "aligned": 1, "image_id": 0}
    op = "org.openvinotoolkit.ExperimentalDetectronROIFeatureExtractor"
    model, feed = one_node(op, rois, X[:1], X[1:, :, :3, :3], **form)
    onnx.save(model, tmp_path / "m.onnx")
    check(model, feed, expected=run_ir(tmp_path / "m.onnx", feed))


def test_an_unknown_fallback_is_named(tmp_path):
    with pytest.raises(UnsupportedModelError, match="PyTorch's fft_c2c has no rule"):
        TOOLKIT.convert(one_node("ATen", X, operator="fft_c2c")[0], tmp_path / "m.xml")


# The first two boxes overlap. The second image has nothing to detect.
BOXES = np.float32([[[0, 0, 4, 4], [0, 1, 4, 4], [5, 5, 8, 9]]] * 2) / 10
SCORES = np.float32([[[0.9, 0.1], [0.8, 0.7], [0.2, 0.6]], [[0.1, 0.1]] * 3])


def detections(anchors, classes, fill=0):
    boxes, scores, labels = (
        np.zeros((2, 7, 4), np.float32),
        np.zeros((2, 7), np.float32),
        np.full((2, 7), fill, np.int32),
    )
    count = len(anchors)
    boxes[0, :count], scores[0, :count], labels[0, :count] = (
        BOXES[0, anchors],
        SCORES[0, anchors, classes],
        classes,
    )
    return [np.int32([[count], [0]]), boxes, scores, labels]


@pytest.mark.parametrize(
    ("form", "anchors", "classes"),
    [
        ({}, [0, 1, 2], [0, 1, 1]),
        ({"background_class": [0]}, [1, 2], [1, 1]),
        ({"class_agnostic": 1, "box_coding": 1}, [0, 2], [0, 1]),
    ],
)
def test_efficient_nms(form, anchors, classes):
    low, high = np.split(BOXES, 2, -1)
    boxes = np.concatenate([(low + high) / 2, high - low], -1) if "box_coding" in form else BOXES
    form = form | {"max_output_boxes": 7, "iou_threshold": 0.5, "score_threshold": 0.6, "plugin_version": "1"}
    check(
        *one_node("TRT.EfficientNMS_TRT", boxes, SCORES, outputs=4, free=(0,), **form),
        expected=detections(anchors, classes),
    )


def test_efficient_nms_with_the_numbers_of_the_anchors():
    model, feed = one_node("TRT.EfficientNMSX_TRT", BOXES, SCORES, outputs=5, max_output_boxes=7)
    check(
        model, feed, expected=[*detections([0, 1, 2], [0, 1, 1]), np.int32([[0, 1, 2, 0, 0, 0, 0], [0] * 7])]
    )


def test_batched_nms_with_boxes_for_each_class():
    form = {"topK": 1, "keepTopK": 7, "scoreThreshold": 0.5, "iouThreshold": 0.5, "shareLocation": 0}
    *expected, labels = detections([0, 1], [0, 1], -1)
    model, feed = one_node("BatchedNMSDynamic_TRT", np.stack([BOXES] * 2, 2), SCORES, outputs=4, **form)
    check(model, feed, expected=[*expected, np.float32(labels)])


def test_the_nms_of_mmdeploy():
    form = {"topk": 100, "keep_topk": 7, "score_threshold": 0.5, "iou_threshold": 0.5, "is_normalized": 0}
    _, boxes, scores, labels = detections([0, 1, 2], [0, 1, 1], -1)
    model, feed = one_node("mmdeploy.TRTBatchedNMS", BOXES[:, :, None], SCORES, outputs=2, **form)
    check(model, feed, expected=[np.concatenate([boxes, scores[..., None]], 2), labels])
