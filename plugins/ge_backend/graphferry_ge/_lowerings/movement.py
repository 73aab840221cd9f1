"""Ops that reshape, cut, join, reorder, pad and generate elements."""

from collections.abc import Sequence

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Expr, Fact, Tensor, Value, bounds
from graphferry.opset import (
    known_elements,
    length_of,
    normal_axes,
    normal_axis,
    pad_then_crop,
    reachable_limit,
    unknown_shape,
)
from graphferry_ge._lowerings._target import Ge, GeLowerings
from graphferry_ge.opdesc._descs import TYPE_CODES

lowers = GeLowerings()

_INT32, _INT64 = ElementType.INT32, ElementType.INT64


@lowers("Shape")
def shape(ge: Ge, x: Value, *, start: int, end: int | None) -> Value:
    rank = Expr.unknown() if x.fact.shape is None else x.rank
    whole = ge.Shape(x, dtype=TYPE_CODES[_INT64], out=Fact(_INT64, (rank,)))
    if start == 0 and end is None:
        return whole
    return ge.StridedSliceV2(whole, [start], [2**31 - 1 if end is None else end], [0], [1])


@lowers("Size")
def size(ge: Ge, x: Value) -> Value:
    return ge.Size(x, dtype=TYPE_CODES[_INT64])


@lowers("Reshape")
def reshape(ge: Ge, x: Value, shape: Value, *, allowzero: int) -> Value:
    fixed = ge.node.outputs[0].fact.static_shape
    if fixed is not None and shape.fact.value is None:
        return ge.Reshape(x, ge.op.dims(fixed), allowzero=1)
    return ge.Reshape(x, shape, allowzero=allowzero)


@lowers("Flatten")
def flatten(ge: Ge, x: Value, *, axis: int) -> Value:
    return ge.Flatten(x, axis=axis)


@lowers("Squeeze")
def squeeze(ge: Ge, x: Value, axes: Value | None = None) -> Value:
    known = () if axes is None else axes.ints()
    if known is None:
        return ge.SqueezeV3(x, axes)
    if axes and not known:  # To GE, no axes mean all.
        return x
    return ge.Squeeze(x, axis=known if x.fact.shape is None else normal_axes(known, x.rank))


@lowers("Unsqueeze")
def unsqueeze(ge: Ge, x: Value, axes: Value) -> Value:
    if (known := axes.ints()) is None:
        return ge.UnsqueezeV3(x, axes)
    if x.fact.shape is not None:
        known = tuple(sorted(normal_axes(known, x.rank + len(known))))
    return ge.Unsqueeze(x, axes=known) if known else x


@lowers("Transpose")
def transpose(ge: Ge, x: Value, *, perm: tuple[int, ...] | None) -> Value:
    order = perm or range(x.rank)[::-1]
    return ge.Transpose(x, ge.op.constant(list(order), _INT32)) if order else x


@lowers("Concat")
def concat(ge: Ge, *parts: Value, axis: int) -> Value:
    kept = [x for x in parts if x.fact.shape is None or x.shape[axis] != 0] or parts[:1]
    if len(kept) == 1:
        return kept[0]
    if kept[0].type in (ElementType.DOUBLE, ElementType.STRING):  # Which ConcatD lacks.
        return ge.ConcatV2(*kept, axis, N=len(kept))
    return ge.ConcatD(*kept, concat_dim=axis, N=len(kept))


@lowers("Split")
def split(
    ge: Ge, x: Value, sizes: Value | None = None, *, axis: int, num_outputs: int | None
) -> Sequence[Value]:
    """GE takes no empty part, so where there may be one the parts are slices."""
    op, outputs = ge.op, ge.node.outputs
    count, axis = len(outputs), normal_axis(axis, x.rank)
    lengths = [output.shape[axis] for output in outputs]
    if all(bounds(length)[0] >= 1 for length in lengths):
        if all(length == lengths[0] for length in lengths):
            return ge.many("Split", [None] * count, axis, x, num_split=count)
        if sizes or all(isinstance(length, int) for length in lengths):
            at = op.constant(axis, _INT32)
            return ge.many("SplitV", [None] * count, x, sizes or lengths, at, num_split=count)
    parts, start = [], op.constant(0)
    chunk = op.Div(op.Add(op.dim(x, axis), count - 1), count)
    for k in range(count):
        end = op.Add(start, op.cast(op.Gather(sizes, k), _INT64) if sizes else chunk)
        parts.append(op.Slice(x, [start], [end], [axis]))
        start = end
    return parts


@lowers("Slice")
def slice_(
    ge: Ge, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    op, count = ge.op, length_of(starts)
    operands = starts, ends, axes or op.dims(range(count)), steps or op.dims([1] * count)
    return ge.StridedSliceV2(x, *(op.cast(operand, _INT64) for operand in operands)) if count else x


@lowers("Expand")
def expand(ge: Ge, x: Value, shape: Value) -> Value:
    if x.type is ElementType.DOUBLE:  # Which Expand lacks.
        return ge.op.Mul(x, ge.op.ConstantOfShape(shape, value=np.ones(1)))
    return ge.Expand(x, shape)


@lowers("Range")
def range_(ge: Ge, start: Value, limit: Value, delta: Value) -> Value:
    """GE's Range is TensorFlow's, which fails where ONNX's is empty, so the limit is held at the start."""
    op = ge.op
    if start.type.is_float and start.type.bits < 32:  # GE's result would be float32 in any case.
        return op.cast(op.Range(*(op.cast(x, ElementType.FLOAT) for x in (start, limit, delta))), start.type)
    start, limit, delta = (op.Reshape(x, []) for x in (start, limit, delta))
    return ge.Range(start, reachable_limit(op, start, limit, delta), delta)


@lowers("ConstantOfShape")
def constant_of_shape(ge: Ge, shape: Value, *, value: Tensor | None) -> Value:
    return ge.Fill(shape, ge.op.constant(value.numpy().reshape(()), value.type) if value else 0.0)


@lowers("Pad")
def pad(ge: Ge, x: Value, pads: Value, fill: Value | None = None, *, mode: str) -> Value:
    amounts = known_elements(pads)
    if mode not in ("constant", "edge", "reflect"):
        raise Unsupported(f"PadV3 has no {mode=}")
    value = ge.op.Reshape(fill, []) if fill and mode == "constant" and fill.fact.shape != (0,) else None
    if not x.rank:
        return x
    if not amounts or any(bounds(amount)[0] < 0 for amount in amounts):
        if mode != "constant":
            raise Unsupported("PadV3 needs pads that are known not to crop")
        grown = Fact(x.type, unknown_shape(x.rank))  # GE does not say what a negative pad does.
        return pad_then_crop(
            ge.op, x, pads, lambda more: ge.PadV3(x, more, value, paddings_contiguous=False, out=grown)
        )
    room = (
        bounds(size - amount)[1] for amount, size in zip(amounts, x.shape * 2, strict=True) if amount != 0
    )
    if mode == "reflect" and min(room, default=1) < 1:
        raise Unsupported("PadV3 reflects only once")
    return ge.PadV3(x, pads, value, mode=mode, paddings_contiguous=False)


@lowers("DepthToSpace")
def depth_to_space(ge: Ge, x: Value, *, blocksize: int, mode: str) -> Value:
    if blocksize < 2 or mode not in ("DCR", "CRD"):
        raise Unsupported(f"DepthToSpace takes no {blocksize=} with {mode=}")
    return ge.DepthToSpace(x, block_size=blocksize, mode=mode, data_format="NCHW")


@lowers("SpaceToDepth")
def space_to_depth(ge: Ge, x: Value, *, blocksize: int) -> Value:
    if blocksize < 2:
        raise Unsupported(f"SpaceToDepth takes no {blocksize=}")
    return ge.SpaceToDepth(x, block_size=blocksize, data_format="NCHW")
