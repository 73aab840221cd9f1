"""The heads of SSD and YOLO detectors, which many models that exist only as IR end in."""

import math
from typing import TypeAlias

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, normal_axis
from graphferry_ir._ops._rules import FAR, Ints, IrRules, chosen

rules = IrRules()

_Floats: TypeAlias = tuple[float, ...]
_FLOAT = ElementType.FLOAT
_IS_CENTRED = {"caffe.priorboxparameter.center_size": True, "caffe.priorboxparameter.corner": False}


def _priors(
    op: Builder,
    cells: Value,
    image: Value,
    sizes: list[tuple[float, float]],
    *,
    steps: tuple[float, float],
    offset: float,
    clip: float,
    variances: _Floats,
) -> Value:
    """A row with the corners of a box of each width and height around each cell, and a row of variances."""
    cells, image = (op.Gather(op.cast(size, _FLOAT), [1, 0]) for size in (cells, image))
    across, down = (op.Range(0, op.Gather(cells, k), 1) for k in (0, 1))
    grid = op.Add(op.Mul(op.Unsqueeze(across, [1, 2]), [1, 0]), op.Mul(op.Unsqueeze(down, [1, 2, 3]), [0, 1]))
    centres = op.Mul(op.Add(grid, offset), steps if any(steps) else op.Div(image, cells))
    reach = np.array(sizes, np.float32) / 2
    corners = op.Concat(op.Div(op.Sub(centres, reach), image), op.Div(op.Add(centres, reach), image), axis=3)
    spread = op.Expand(op.constant(variances or (0.1,)), op.Shape(corners))
    rows = op.Clip(corners, 0, 1) if clip else corners, spread
    return op.Concat(*(op.Reshape(row, [1, -1]) for row in rows), axis=0)


@rules.reads("PriorBoxClustered")
def clustered_priors(
    op: Builder,
    cells: Value,
    image: Value,
    *,
    width: _Floats,
    height: _Floats,
    offset: float,
    clip: float = True,
    step: float = 0,
    step_w: float = 0,
    step_h: float = 0,
    variance: _Floats = (),
) -> Value:
    sizes, steps = list(zip(width, height, strict=True)), (step_w or step, step_h or step)
    return _priors(op, cells, image, sizes, steps=steps, offset=offset, clip=clip, variances=variance)


@rules.reads("PriorBox", scale_all_sizes=True, density=(), fixed_ratio=(), fixed_size=())
def priors(
    op: Builder,
    cells: Value,
    image: Value,
    *,
    min_size: _Floats,
    offset: float,
    max_size: _Floats = (),
    aspect_ratio: _Floats = (),
    flip: bool = False,
    clip: float = False,
    step: float = 0,
    variance: _Floats = (),
    min_max_aspect_ratios_order: bool = True,
) -> Value:
    """Caffe's form. With no step the boxes are centred, whatever the offset."""
    ratios = [1.0]
    for ratio in aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for k, side in enumerate(min_size):
        larger = [(math.sqrt(side * most),) * 2 for most in max_size[k : k + 1]]
        oblong = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        sizes += [(side, side), *(larger + oblong if min_max_aspect_ratios_order else oblong + larger)]
    offset = offset if step else 0.5
    return _priors(op, cells, image, sizes, steps=(step, step), offset=offset, clip=clip, variances=variance)


def _halves(op: Builder, boxes: Value) -> tuple[Value, ...]:
    return op.many("Split", 2, boxes, axis=-1, num_outputs=2)


def _decoded(op: Builder, offsets: Value, anchors: Value, *, is_centred: bool) -> Value:
    """The corners of boxes, from their offsets against the priors."""
    if not is_centred:
        return op.Add(anchors, offsets)
    (low, high), (shift, growth) = _halves(op, anchors), _halves(op, offsets)
    size = op.Sub(high, low)
    centre, reach = (
        op.Add(op.Mul(shift, size), op.Div(op.Add(low, high), 2)),
        op.Mul(op.Exp(growth), op.Div(size, 2)),
    )
    return op.Concat(op.Sub(centre, reach), op.Add(centre, reach), axis=-1)


def _suppressed(op: Builder, boxes: Value, scores: Value, overlap: float, least: float) -> Value:
    """Scores by image, class and box, with minus infinity for each box that does not survive."""
    low, high = _halves(op, op.Reshape(boxes, op.dims(-1, op.dim(scores, 2), 4)))
    flat = op.Reshape(scores, op.dims(-1, 1, op.dim(scores, 2)))
    upright = op.Concat(low, op.Max(low, high), axis=-1)  # A box that is inside out overlaps no other.
    found = op.NonMaxSuppression(upright, flat, op.Shape(flat, start=2), [overlap], [least])
    nothing = op.Expand(op.constant(-math.inf), op.Shape(flat))
    return op.Reshape(op.ScatterND(nothing, found, op.GatherND(flat, found)), op.Shape(scores))


def _listed(op: Builder, boxes: Value, scores: Value, most: int, room: Value) -> Value:
    """The best `most` survivors of each image, by class and then by score, in `room` rows an image."""
    images, each = op.dim(scores, 0), op.dim(scores, 2)
    scores, boxes = op.Reshape(scores, [0, -1]), op.Reshape(boxes, [0, -1, 4])
    count = op.dims(op.Min(op.dim(scores, 1), most if most > 0 else FAR))
    best = op.many("TopK", 2, op.many("TopK", 2, scores, count)[1], count, largest=0)[0]
    best = op.Unsqueeze(best, [2])
    image = op.Expand(op.Unsqueeze(op.Range(0, images, 1), [1, 2]), op.Shape(best))
    scores = op.Unsqueeze(op.GatherND(scores, best, batch_dims=1), [2])
    labels = op.cast(op.Concat(image, op.Div(best, each), axis=2), _FLOAT)
    rows = op.Reshape(op.Concat(labels, scores, op.GatherND(boxes, best, batch_dims=1), axis=2), [-1, 7])
    alive = op.Reshape(op.NonZero(op.Greater(op.Reshape(scores, [-1]), -math.inf)), [-1])
    rows, total = op.Concat(op.Gather(rows, alive), [[-1, 0, 0, 0, 0, 0, 0]], axis=0), op.Mul(images, room)
    rows = op.Slice(op.Pad(rows, op.dims(0, 0, total, 0)), [0], op.dims(total))
    return op.Reshape(rows, op.dims(1, 1, total, 7))


@rules.reads("DetectionOutput", decrease_label_id=False)
def detection_output(
    op: Builder,
    offsets: Value,
    scores: Value,
    priors: Value,
    *,
    keep_top_k: Ints,
    nms_threshold: float,
    top_k: int = -1,
    confidence_threshold: float = 0,
    background_label_id: int = 0,
    code_type: str = "caffe.priorboxparameter.corner",
    share_location: bool = True,
    variance_encoded_in_target: bool = False,
    clip_before_nms: bool = False,
    clip_after_nms: bool = False,
    normalized: bool = False,
    num_classes: int = 0,
    input_height: int = 1,
    input_width: int = 1,
    objectness_score: float = 0,
) -> Value:
    """Rows of an image, a class, a score and four corners. A row whose image is -1 ends them.

    The shapes imply the number of classes, and the last three attributes serve only forms that are refused.
    """
    if not normalized:
        raise Unsupported("its priors must be normalized")
    type, count = offsets.type, op.Div(op.dim(priors, 2), 4)
    offsets = op.Reshape(op.cast(offsets, _FLOAT), op.dims(0, count, -1, 4))
    scores = op.Transpose(op.Reshape(op.cast(scores, _FLOAT), op.dims(0, count, -1)), perm=(0, 2, 1))
    priors, classes = op.Reshape(op.cast(priors, _FLOAT), [0, 0, -1, 1, 4]), op.dim(scores, 1)
    if not variance_encoded_in_target:
        offsets = op.Mul(offsets, op.Gather(priors, 1, axis=1))
    is_centred = chosen("code_type", code_type, _IS_CENTRED)
    boxes = _decoded(op, offsets, op.Gather(priors, 0, axis=1), is_centred=is_centred)
    boxes = op.Clip(boxes, 0, 1) if clip_before_nms else boxes
    is_background = op.Unsqueeze(op.Equal(op.Range(0, classes, 1), background_label_id), [1])
    each = op.Min(count, top_k if top_k >= 0 else FAR)
    scores, best = op.many("TopK", 2, op.Where(is_background, -math.inf, scores), op.dims(each))
    boxes = op.Squeeze(boxes, [2]) if share_location else op.Transpose(boxes, perm=(0, 2, 1, 3))
    boxes = op.GatherND(boxes, op.Unsqueeze(best, [3]), batch_dims=boxes.rank - 2)
    scores = _suppressed(op, boxes, scores, nms_threshold, confidence_threshold)
    if (most := keep_top_k[0]) == 0:
        raise Unsupported("it keeps no box")
    room = op.constant(most) if most > 0 else op.Mul(classes, top_k if top_k > 0 else count)
    return op.cast(_listed(op, op.Clip(boxes, 0, 1) if clip_after_nms else boxes, scores, most, room), type)


@rules.reads("RegionYolo")
def region_yolo(
    op: Builder,
    x: Value,
    *,
    coords: int,
    classes: int,
    num: int,
    axis: int,
    end_axis: int,
    do_softmax: bool = True,
    mask: Ints = (),
    anchors: _Floats = (),
) -> Value:
    """Squashes the centre and the scores of each region. The anchors are a note for the caller."""
    regions = num if do_softmax else len(mask)
    if isinstance(x.shape[1], int) and x.shape[1] != regions * (coords + 1 + classes):
        raise InvalidModelError(f"its {x.shape[1]} channels are not those of {regions} regions")
    split = op.Reshape(x, op.dims(0, regions, coords + 1 + classes, -1))
    centre, size, sureness, scores = op.many("Split", 4, split, [2, coords - 2, 1, classes], axis=2)
    scores = op.Softmax(scores, axis=2) if do_softmax else op.Sigmoid(scores)
    y, shape = op.Concat(op.Sigmoid(centre), size, op.Sigmoid(sureness), scores, axis=2), op.Shape(x)
    if do_softmax:
        first, last = normal_axis(axis, x.rank), normal_axis(end_axis, x.rank)
        shape = op.dims(op.Shape(x, end=first), -1, op.Shape(x, start=last + 1))
    return op.Reshape(y, shape)


@rules.reads("ReorgYolo")
def reorg_yolo(op: Builder, x: Value, *, stride: Ints) -> Value:
    """Darknet's order: it moves blocks as if the elements already had a wider and shallower shape."""
    step, shape = stride[0], op.Shape(x)
    depth, area = [1, step * step, 1, 1], [1, 1, step, step]
    moved = op.SpaceToDepth(op.Reshape(x, op.Mul(op.Div(shape, depth), area)), blocksize=step)
    return op.Reshape(moved, op.Div(op.Mul(shape, depth), area))
