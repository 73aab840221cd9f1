"""The old ops whose meaning differs from that of their present namesakes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Graph, Value
from graphferry.opset import Builder, OpRules, known_dim, known_ints, normal_axis
from graphferry_onnx._read.lifting import LEGACY

rules = OpRules()


@rules.decomposes(f"{LEGACY}.Softmax", f"{LEGACY}.LogSoftmax", f"{LEGACY}.Hardmax", at_once=True)
def softmax(op: Builder, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13 these work on all axes from `axis` on, as one."""
    kind = op.node.op_type
    if axis == -1 or (
        x.fact.shape is not None and all(d == 1 for d in x.shape[normal_axis(axis, x.rank) + 1 :])
    ):
        return op.call(kind, x, axis=axis)
    return op.Reshape(op.call(kind, op.Flatten(x, axis=axis), axis=1), op.Shape(x), allowzero=1)


@rules.decomposes(f"{LEGACY}.Clip", at_once=True)
def clip(op: Builder, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return op.Clip(x, min, max)


@rules.decomposes(f"{LEGACY}.Pad", at_once=True)
def pad(op: Builder, x: Value, *, pads: tuple[int, ...], mode: str = "constant", value: float = 0.0) -> Value:
    return op.Pad(x, pads, value or None, mode=mode)


@rules.decomposes(f"{LEGACY}.Resize", f"{LEGACY}.Upsample", at_once=True)
def resize(op: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The nearest source is rounded down along axes that grow, and up along those that shrink."""
    resized = functools.partial(op.Resize, mode=mode, coordinate_transformation_mode="asymmetric")
    known = scales.array()
    if mode != "nearest" or op.node.op_type == "Upsample" or (known is not None and (known >= 1).all()):
        return resized(x, None, scales, nearest_mode="floor")
    x = resized(x, None, op.Min(scales, 1), nearest_mode="ceil")
    if known is not None and (known <= 1).all():
        return x
    return resized(x, None, op.Max(scales, 1), nearest_mode="floor")


@rules.decomposes(f"{LEGACY}.Dropout", at_once=True)
def dropout(op: Builder, x: Value, ratio: Value | None = None) -> list[Value | None]:
    """Before opset 10 the mask has the type of the data."""
    return [x, op.Expand(op.constant(1, x.type), op.Shape(x)) if len(op.node.outputs) > 1 else None]


@rules.decomposes(f"{LEGACY}.GroupNormalization", at_once=True)
def group_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Before opset 21 there is one scale and one bias for each group, not for each channel."""
    groups = np.repeat(np.arange(num_groups), known_dim(x, 1) // num_groups)
    return op.GroupNormalization(
        x, op.Gather(scale, groups), op.Gather(bias, groups), num_groups=num_groups, epsilon=epsilon
    )


@rules.decomposes(f"{LEGACY}.PRelu", at_once=True)
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    """Before opset 7 a vector of slopes runs along the channels."""
    return op.PRelu(x, op.Unsqueeze(slope, range(1, x.rank - 1)) if slope.rank == 1 and x.rank > 2 else slope)


@rules.decomposes(f"{LEGACY}.Tile", at_once=True)
def tile(op: Builder, x: Value, tiles: Value, axis: Value | None = None) -> Value:
    if axis is None:
        return op.Tile(x, tiles)
    repeated = normal_axis(known_ints(axis)[0], x.rank)
    return op.Tile(
        x, op.dims(*(op.cast(tiles, ElementType.INT64) if k == repeated else 1 for k in range(x.rank)))
    )


@rules.decomposes(f"{LEGACY}.Broadcasting", at_once=True)
def broadcasting(op: Builder, a: Value, b: Value, *, op_type: str, axis: int) -> Value:
    """Before opset 7 a binary op may align its second operand at an axis of the first."""
    trailing = a.rank - normal_axis(axis, a.rank) - b.rank
    return op.call(op_type, a, op.Unsqueeze(b, range(b.rank, b.rank + trailing)) if trailing > 0 else b)


@rules.decomposes(f"{LEGACY}.BatchNormalization", at_once=True)
def batch_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int,
) -> Sequence[Value]:
    """With spatial=0 there may be statistics for each position, not only for each channel."""
    if spatial or (scale.rank == 1 and not training_mode):
        operands, count = (x, scale, bias, mean, variance), 3 if training_mode else 1
        return op.many(
            "BatchNormalization",
            count,
            *operands,
            epsilon=epsilon,
            momentum=momentum,
            training_mode=training_mode,
        )
    if training_mode or scale.rank != x.rank - 1:
        raise Unsupported("spatial=0 is supported for inference, with statistics in the shape of one sample")
    return [op.Add(op.Mul(op.Sub(x, mean), op.Div(scale, op.Sqrt(op.Add(variance, epsilon)))), bias)]


@rules.decomposes(f"{LEGACY}.LabelEncoder", at_once=True)
def label_encoder(
    op: Builder,
    x: Value,
    *,
    classes_strings: tuple[str, ...],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    """The first version maps strings to their places in a list, or places to strings."""
    encode, places = functools.partial(op.call, "ai.onnx.ml.LabelEncoder", x), range(len(classes_strings))
    if x.type is ElementType.STRING:
        return encode(keys_strings=classes_strings, values_int64s=places, default_int64=default_int64)
    return encode(keys_int64s=places, values_strings=classes_strings, default_string=default_string)


@rules.decomposes(f"{LEGACY}.Scan", at_once=True)
def scan(
    op: Builder,
    lengths: Value | None,
    *operands: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: tuple[int, ...] | None = None,
) -> Sequence[Value]:
    """In opset 8 all operands have a batch axis, and each sample may have a length of its own."""
    own = len(operands) - op.node.captures
    states, outputs = own - num_scan_inputs, len(op.node.outputs)
    attributes: dict[str, Any] = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}

    def scan_sample(op: Builder, index: Value) -> list[Value]:
        sample = [op.Gather(x, index) for x in operands[:own]]
        if lengths is not None:
            length = op.Gather(lengths, index)
            sample[states:] = [op.Slice(x, [0], [length]) for x in sample[states:]]
        captured = operands[own:]
        results = list(
            op.many(
                "Scan", outputs, *sample, *captured, body=body.copy(), captures=len(captured), **attributes
            )
        )
        if lengths is not None:
            missing = op.dims(0, op.Sub(op.dim(operands[states], 1), length))
            results[states:] = [op.Pad(x, missing, None, [0]) for x in results[states:]]
        return results

    return op.loop(op.dim(operands[states], 0), [], scan_sample)
