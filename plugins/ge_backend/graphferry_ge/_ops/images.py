"""Ops on images and volumes. GE's may have their channels last, and the standard ops never do."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_ints
from graphferry_ge._ops._rules import GeRules, int8_zero_point

rules = GeRules()

_Ints: TypeAlias = tuple[int, ...]
_STANDARD = {4: "NCHW", 5: "NCDHW"}


def _order(layout: str) -> list[int]:
    """Where a layout keeps each of the standard axes."""
    standard = _STANDARD.get(len(layout), "")
    if not standard or sorted(layout) != sorted(standard):
        raise Unsupported(f"the format {layout!r} does not say where its channels are")
    return [layout.index(letter) for letter in standard]


def _standard(op: Builder, x: Value, layout: str) -> Value:
    return x if layout in _STANDARD.values() else op.Transpose(x, perm=_order(layout))


def _on_image(op: Builder, x: Value, layout: str, build: Callable[[Value], Value]) -> Value:
    """Apply `build` with the channels first. GE reads the descriptor's format too, so it must agree."""
    if (described := op.node.attributes["x_layout"]) not in ("ND", layout):
        raise InvalidModelError(f"its data_format is {layout}, but its input is {described}")
    y, order = build(_standard(op, x, layout)), _order(layout)
    return (
        y
        if layout in _STANDARD.values()
        else op.Transpose(y, perm=[order.index(k) for k in range(len(order))])
    )


def _spatial(values: _Ints, layout: str, neutral: int = 1) -> list[int]:
    if len(values) != len(layout):
        raise InvalidModelError(f"{list(values)} must have one number for each axis of {layout}")
    batch, channels, *others = (values[axis] for axis in _order(layout))
    if (batch, channels) != (neutral, neutral):
        raise Unsupported(f"{list(values)} acts on the batch or the channels")
    return others


def _window(layout: str, strides: _Ints, pads: _Ints, padding: str = "CALCULATED") -> dict[str, Any]:
    if padding not in ("CALCULATED", "SAME", "VALID"):
        raise Unsupported(f"the padding {padding!r} is not supported")
    if padding == "CALCULATED":
        return {"strides": _spatial(strides, layout), "pads": pads[::2] + pads[1::2]}
    return {"strides": _spatial(strides, layout), "auto_pad": "SAME_UPPER" if padding == "SAME" else "VALID"}


def _plain_filter(op: Builder, w: Value, offset: Value | None) -> Value:
    if offset or not w.type.is_float:
        raise Unsupported("its quantized form is not supported")
    return _standard(op, w, op.node.attributes["filter_layout"])


@rules.reads("Conv2D", "Conv3D")
def conv(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    offset: Value | None,
    *,
    strides: _Ints,
    pads: _Ints,
    dilations: _Ints,
    groups: int,
    data_format: str,
    padding: str = "",
    zero_point: float = 0,
    x_layout: str,
    filter_layout: str,
) -> Value:
    """TensorFlow's graphs bring the attribute padding, which comes before pads."""
    window = _window(data_format, strides, pads, padding if padding in ("SAME", "VALID") else "CALCULATED")
    window |= {"dilations": _spatial(dilations, data_format), "group": groups}
    if x.type is ElementType.INT8 and not offset:
        kernel = _standard(op, w, filter_layout)

        def sums(image: Value) -> Value:
            y = op.ConvInteger(image, kernel, int8_zero_point(op, zero_point), **window)
            return op.Add(y, op.Reshape(bias, [-1] + [1] * (x.rank - 2))) if bias else y

        return _on_image(op, x, data_format, sums)
    operands = _plain_filter(op, w, offset), bias and op.cast(bias, x.type)
    return _on_image(op, x, data_format, lambda image: op.Conv(image, *operands, **window))


@rules.reads("Conv2DTranspose", "Conv3DTranspose")
def conv_transpose(
    op: Builder,
    size: Value,
    x: Value,
    w: Value,
    bias: Value | None,
    offset: Value | None,
    *,
    strides: _Ints,
    pads: _Ints,
    dilations: _Ints,
    groups: int,
    data_format: str,
    output_padding: _Ints,
    x_layout: str,
    filter_layout: str,
) -> Value:
    """`size` is the shape of the result, or zeros. The filter is that of the convolution that is undone."""
    window = _window(data_format, strides, pads) | {
        "dilations": _spatial(dilations, data_format),
        "group": groups,
    }
    window["output_padding"] = _spatial(output_padding, data_format, 0)
    operands = _plain_filter(op, w, offset), bias and op.cast(bias, x.type)
    y = _on_image(op, x, data_format, lambda image: op.ConvTranspose(image, *operands, **window))
    if any(known_ints(size)) and known_ints(size) != y.shape:
        raise Unsupported(
            f"its input_size is {list(known_ints(size))}, but its attributes give {list(y.shape)}"
        )
    return y


def _pool(op: Builder, kind: str, x: Value, layout: str, ksize: _Ints, **window: Any) -> Value:
    kernel = _spatial(ksize, layout)
    return _on_image(op, x, layout, lambda image: op.call(kind, image, kernel_shape=kernel, **window))


@rules.reads("MaxPoolV3")
def max_pool(
    op: Builder,
    x: Value,
    *,
    ksize: _Ints,
    strides: _Ints,
    padding_mode: str,
    pads: _Ints,
    data_format: str,
    x_layout: str,
) -> Value:
    return _pool(op, "MaxPool", x, data_format, ksize, **_window(data_format, strides, pads, padding_mode))


@rules.reads("MaxPool3D")
def max_pool_3d(
    op: Builder,
    x: Value,
    *,
    ksize: _Ints,
    strides: _Ints,
    padding: str,
    pads: _Ints,
    data_format: str,
    x_layout: str,
) -> Value:
    return _pool(op, "MaxPool", x, data_format, ksize, **_window(data_format, strides, pads, padding))


@rules.reads("AvgPoolV2")
def average_pool(
    op: Builder,
    x: Value,
    *,
    ksize: _Ints,
    strides: _Ints,
    padding_mode: str,
    pads: _Ints,
    data_format: str,
    exclusive: bool,
    x_layout: str,
) -> Value:
    window = _window(data_format, strides, pads, padding_mode)
    return _pool(op, "AveragePool", x, data_format, ksize, count_include_pad=int(not exclusive), **window)


@rules.reads("AvgPool3D")
def average_pool_3d(
    op: Builder,
    x: Value,
    *,
    ksize: _Ints,
    strides: _Ints,
    pads: _Ints,
    count_include_pad: bool,
    data_format: str,
    x_layout: str,
) -> Value:
    window = _window(data_format, strides, pads)
    return _pool(op, "AveragePool", x, data_format, ksize, count_include_pad=int(count_include_pad), **window)


@rules.reads("GlobalAveragePool")
def global_average_pool(op: Builder, x: Value, *, x_layout: str) -> Value:
    if x_layout not in ("ND", *_STANDARD.values()):
        raise Unsupported(f"the format {x_layout} is not supported")
    return op.GlobalAveragePool(x)


@rules.reads("BatchNorm")
def batch_norm(
    op: Builder,
    x: Value,
    *vectors: Value | None,
    epsilon: float,
    data_format: str,
    is_training: bool,
    x_layout: str,
) -> Value:
    if is_training or None in vectors:
        raise Unsupported("it is supported for inference only, with a mean and a variance")
    return _on_image(
        op, x, data_format, lambda image: op.BatchNormalization(image, *vectors, epsilon=epsilon)
    )


@rules.reads("InstanceNorm")
def instance_norm(
    op: Builder, x: Value, *vectors: Value, data_format: str, epsilon: float, x_layout: str
) -> Value:
    flat = [op.Reshape(vector, [-1]) for vector in vectors]
    return _on_image(
        op, x, data_format, lambda image: op.InstanceNormalization(image, *flat, epsilon=epsilon)
    )


@rules.reads("GroupNorm")
def group_norm(
    op: Builder,
    x: Value,
    *vectors: Value,
    num_groups: int,
    data_format: str,
    eps: float,
    is_training: bool,
    x_layout: str,
) -> Value:
    attributes = {"num_groups": num_groups, "epsilon": eps}
    return _on_image(op, x, data_format, lambda image: op.GroupNormalization(image, *vectors, **attributes))


@rules.reads("LRN")
def lrn(
    op: Builder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float, x_layout: str
) -> Value:
    """As in TensorFlow, alpha weighs the sum of the squares, not their mean."""
    size = 2 * depth_radius + 1
    attributes = {"size": size, "alpha": alpha * size, "beta": beta, "bias": bias}
    return _on_image(op, x, x_layout, lambda image: op.LRN(image, **attributes))


@rules.reads("DepthToSpace", "SpaceToDepth")
def blocks(
    op: Builder, x: Value, *, block_size: int, data_format: str, mode: str = "DCR", x_layout: str
) -> Value:
    kind = op.node.op_type
    return _on_image(op, x, data_format, lambda image: op.call(kind, image, blocksize=block_size, mode=mode))


def _coordinates(align_corners: bool, half_pixel_centers: bool) -> str:
    if align_corners and half_pixel_centers:
        raise InvalidModelError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


@rules.reads("ResizeNearestNeighborV2")
def resize_nearest(
    op: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool, x_layout: str
) -> Value:
    """TensorFlow takes floor(i * scale) or floor((i + 0.5) * scale), and between corners it rounds up."""
    coordinates = _coordinates(align_corners, half_pixel_centers)
    attributes = {
        "axes": (2, 3),
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": "floor" if coordinates == "asymmetric" else "round_prefer_ceil",
    }
    return _on_image(op, x, x_layout, lambda image: op.Resize(image, None, None, op.dims(size), **attributes))


@rules.reads("ResizeBilinearV2")
def resize_bilinear(
    op: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool, x_layout: str
) -> Value:
    """The result is float32, whatever the image is."""
    coordinates = _coordinates(align_corners, half_pixel_centers)
    attributes = {"axes": (2, 3), "coordinate_transformation_mode": coordinates, "mode": "linear"}
    x = op.cast(x, ElementType.FLOAT)
    return _on_image(op, x, x_layout, lambda image: op.Resize(image, None, None, op.dims(size), **attributes))


@rules.reads("Resize")
def resize(
    op: Builder,
    x: Value,
    *operands: Value | None,
    coordinate_transformation_mode: str,
    mode: str,
    nearest_mode: str,
    x_layout: str,
    as_onnx: bool = False,
    is_from_onnx: bool = False,
) -> Value:
    """ATC makes ResizeBilinearV2 of a linear one, and centres the pixels for pytorch_half_pixel only."""
    if mode == "linear" and not as_onnx:
        if not is_from_onnx and x.fact.static_shape is None:
            raise Unsupported("with free dims and no resize_original_type, ATC has no linear kernel for it")
        coordinate_transformation_mode = _coordinates(
            coordinate_transformation_mode == "align_corners",
            coordinate_transformation_mode == "pytorch_half_pixel",
        )
    roi, scales, sizes = (None if v is None or v.fact.shape == (0,) else v for v in operands)
    return op.Resize(
        x,
        roi,
        scales,
        sizes and op.dims(sizes),
        coordinate_transformation_mode=coordinate_transformation_mode,
        mode=mode,
        nearest_mode=nearest_mode,
    )


@rules.reads("GridSampler2D", "GridSampler3D")
def grid_sample(op: Builder, x: Value, grid: Value, *, padding_mode: str, align_corners: bool) -> Value:
    return op.GridSample(x, grid, padding_mode=padding_mode, align_corners=int(align_corners))


@rules.reads("NonMaxSuppressionV6")
def non_max_suppression(
    op: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None,
    *thresholds: Value | None,
    center_point_box: int,
    as_onnx: bool = False,
) -> Value:
    """There is a row for each box that could be selected, and the spare ones are -1."""
    floats: Sequence[Value | None] = [
        x and op.cast(x, ElementType.FLOAT) for x in (boxes, scores, *thresholds)
    ]
    most = most and op.cast(most, ElementType.INT64)
    found = op.NonMaxSuppression(*floats[:2], most, *floats[2:], center_point_box=center_point_box)
    if not as_onnx:
        limit = op.Min(op.dim(scores, 2), max(known_ints(most)[0], 0) if most else 0)
        rows = op.Mul(op.Mul(op.dim(scores, 0), op.dim(scores, 1)), limit)
        padded = op.Concat(found, op.Expand(op.constant(-1), [rows, 3]), axis=0)
        found = op.Slice(padded, [0], [rows])
    return op.cast(found, ElementType.INT32)
