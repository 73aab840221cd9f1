"""TensorRT's plugins for detectors. Most suppress overlapping boxes and return a fixed number of them."""

import math
from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_FLOAT, _INT32 = ElementType.FLOAT, ElementType.INT32
_DOMAINS = "", "TRT.", "nvidia.", "tensorrt.", "trt.", "trt.plugins."
_PLUGIN = {"plugin_version": "1", "plugin_namespace": ""}


def _named(*names: str) -> list[str]:
    """The ops in each domain that exporters choose: TensorRT finds a plugin by its name alone."""
    return [domain + name for domain in _DOMAINS for name in names]


class _Detections(NamedTuple):
    """The boxes that are kept, by falling score and filled up with zeros."""

    is_valid: Value
    boxes: Value
    scores: Value
    classes: Value
    anchors: Value

    def number(self, op: Builder) -> Value:
        return op.ReduceSum(op.cast(self.is_valid, _INT32), [1])


def _by_class(op: Builder, scores: Value, background: int) -> Value:
    """Scores as [images, classes, anchors], with those of the background out of reach."""
    scores = op.Transpose(op.Reshape(op.cast(scores, _FLOAT), [0, 0, -1]), perm=(0, 2, 1))
    classes = op.Unsqueeze(op.Range(0, op.dim(scores, 1), 1), [1])
    return op.Where(op.Equal(classes, background), -math.inf, scores) if background >= 0 else scores


def _detect(
    op: Builder, boxes: Value, scores: Value, keep: int, overlap: float, least: float, margin: int = 0
) -> _Detections:
    """Suppress boxes, given as [images, anchors, 1 or classes, 4]. For overlaps, `margin` widens them."""
    if boxes.rank != 4 or keep < 1:
        raise InvalidModelError(f"it cannot keep {keep} of the boxes {boxes.fact}")
    images, classes, anchors = (op.dim(scores, axis) for axis in range(3))
    boxes = op.Transpose(boxes, perm=(0, 2, 1, 3))
    sets = op.Reshape(op.Add(op.cast(boxes, _FLOAT), [0, 0, margin, margin]), [-1, anchors, 4])
    rivals = op.Reshape(scores, [op.dim(sets, 0), -1, anchors])
    kept = op.NonMaxSuppression(sets, rivals, [keep], [overlap], [least])
    places = op.ReduceSum(op.Mul(kept, [op.Mul(op.dim(rivals, 1), anchors), anchors, 1]), [1], keepdims=0)
    # Each image ranks its own survivors. Spares of no image fill the list up, so that there are enough.
    places, size = op.Pad(places, [0, keep], -1), op.Mul(classes, anchors)
    owners = op.Where(op.Less(places, 0), -1, op.Div(places, size))
    is_own = op.Equal(owners, op.Unsqueeze(op.Range(0, images, 1), [1]))
    survivors = op.Where(is_own, op.Gather(op.Reshape(scores, [-1]), places), -math.inf)
    best, order = op.many("TopK", 2, survivors, [keep], axis=1)
    is_valid = op.Greater(best, -3e38)
    chosen = op.Where(is_valid, op.Mod(op.Gather(places, order), size), 0)
    rows = op.Unsqueeze(op.Mod(chosen, op.Mul(op.dim(boxes, 1), anchors)), [2])
    corners = op.GatherElements(op.Reshape(boxes, [0, -1, 4]), op.Expand(rows, [1, 1, 4]), axis=1)
    return _Detections(
        is_valid,
        op.Where(op.Unsqueeze(is_valid, [2]), corners, 0),
        op.cast(op.Where(is_valid, best, 0), boxes.type),
        op.cast(op.Div(chosen, anchors), _INT32),
        op.cast(op.Mod(chosen, anchors), _INT32),
    )


@rules.decomposes(*_named("EfficientNMS_TRT", "EfficientNMSX_TRT"), defaults=_PLUGIN)
def efficient_nms(
    op: Builder,
    boxes: Value,
    scores: Value,
    anchors: Value | None = None,
    *,
    max_output_boxes: int = 100,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.5,
    background_class: int | tuple[int, ...] = -1,
    box_coding: int | tuple[int, ...] = 0,
    class_agnostic: int | tuple[int, ...] = 0,
    score_activation: int | tuple[int, ...] = 0,
) -> list[Value]:
    """Give the best boxes as corners. Some exporters write each number as a list of one."""
    background, centred, agnostic, logistic = (
        int(np.ravel(value)[0]) for value in (background_class, box_coding, class_agnostic, score_activation)
    )
    boxes = op.Unsqueeze(boxes, [2]) if boxes.rank == 3 else boxes
    if (anchors and not centred) or (agnostic and boxes.shape[2] != 1):
        raise Unsupported("anchors need box_coding=1, and class_agnostic needs boxes that all classes share")
    if centred:
        centre, size = op.many("Split", 2, boxes, [2, 2], axis=3)
        if anchors:
            origin, unit = op.many("Split", 2, op.Unsqueeze(anchors, [2]), [2, 2], axis=3)
            centre, size = op.Add(origin, op.Mul(centre, unit)), op.Mul(op.Exp(size), unit)
        boxes = op.Concat(op.Sub(centre, op.Mul(size, 0.5)), op.Add(centre, op.Mul(size, 0.5)), axis=3)
    scores = _by_class(op, op.Sigmoid(scores) if logistic else scores, background)
    least = np.nextafter(score_threshold, -np.inf, dtype=np.float32).item()  # A score that equals it passes.
    rivals = op.ReduceMax(scores, [1]) if agnostic else scores
    found = _detect(op, boxes, rivals, max_output_boxes, iou_threshold, least)
    classes = found.classes
    if agnostic:
        classes = op.GatherElements(op.ArgMax(scores, axis=1, keepdims=0), found.anchors, axis=1)
        classes = op.Where(found.is_valid, op.cast(classes, _INT32), 0)
    return [found.number(op), found.boxes, found.scores, classes, found.anchors]


def _best_of_each_class(op: Builder, scores: Value, count: int) -> Value:
    if count < 1 or (isinstance(scores.shape[2], int) and scores.shape[2] <= count):
        return scores
    values, places = op.many("TopK", 2, scores, [op.Min(op.dim(scores, 2), count)], axis=2)
    return op.ScatterElements(op.Expand(op.constant(-math.inf), op.Shape(scores)), places, values, axis=2)


@rules.decomposes(*_named("BatchedNMS_TRT", "BatchedNMSDynamic_TRT"), defaults=_PLUGIN)
def batched_nms(
    op: Builder,
    boxes: Value,
    scores: Value,
    *,
    topK: int,
    keepTopK: int,
    scoreThreshold: float,
    iouThreshold: float,
    backgroundLabelId: int = -1,
    isNormalized: int = 1,
    clipBoxes: int = 1,
    caffeSemantics: int = 1,
    numClasses: int = 0,  # The shapes show these two.
    shareLocation: int = 1,
    scoreBits: int = 16,  # It allows a coarser sort, and never asks for it.
) -> list[Value]:
    if clipBoxes and not isNormalized:
        raise Unsupported("clipBoxes is defined only with isNormalized; set clipBoxes=0")
    scores = _best_of_each_class(op, _by_class(op, scores, backgroundLabelId), topK)
    found = _detect(
        op, boxes, scores, keepTopK, iouThreshold, scoreThreshold, int(caffeSemantics and not isNormalized)
    )
    classes = op.Where(found.is_valid, op.cast(found.classes, boxes.type), -1)
    return [found.number(op), op.Clip(found.boxes, 0, 1) if clipBoxes else found.boxes, found.scores, classes]


@rules.decomposes("mmdeploy.TRTBatchedNMS", defaults={"clip_boxes": 0, "is_normalized": 0})
def mmdeploy_nms(
    op: Builder,
    boxes: Value,
    scores: Value,
    *,
    topk: int,
    keep_topk: int,
    score_threshold: float,
    iou_threshold: float,
    background_label_id: int = -1,
    num_classes: int = 0,  # The shapes and the outputs show these two.
    return_index: int = 0,
) -> list[Value]:
    scores = _best_of_each_class(op, _by_class(op, scores, background_label_id), topk)
    found = _detect(op, boxes, scores, keep_topk, iou_threshold, score_threshold)
    rows = op.Concat(found.boxes, op.Unsqueeze(found.scores, [2]), axis=2)
    return [rows, *(op.Where(found.is_valid, numbers, -1) for numbers in (found.classes, found.anchors))]


@rules.decomposes(*_named("MultiscaleDeformableAttnPlugin_TRT"), defaults=_PLUGIN)
def deformable_attention(op: Builder, values: Value, *others: Value) -> Value:
    """Attend as mmcv does, but leave the heads apart."""
    y = op.call("mmcv.MMCVMultiScaleDeformableAttention", values, *others)
    return op.Reshape(y, [0, 0, op.Shape(values, start=2)])
