"""Ops that move blocks of pixels between the batch, the channels and the spatial axes."""

import math

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Builder, known_ints, normal_axis
from graphferry_ir._ops._rules import Ints, IrRules, chosen

rules = IrRules()

_ORDERS = {"blocks_first": "DCR", "depth_first": "CRD"}


def _shuffled(op: Builder, x: Value, parts: list[int | Value], perm: list[int], *shape: int | Value) -> Value:
    return op.Reshape(op.Transpose(op.Reshape(x, op.dims(*parts)), perm=perm), op.dims(*shape))


@rules.reads("DepthToSpace")
def depth_to_space(op: Builder, x: Value, *, mode: str, block_size: int = 1) -> Value:
    order, count = chosen("mode", mode, _ORDERS), x.rank - 2
    if count == 2:
        return op.DepthToSpace(x, blocksize=block_size, mode=order)
    depth, sizes = op.Div(op.dim(x, 1), block_size**count), [op.dim(x, 2 + k) for k in range(count)]
    channels: list[int | Value] = [block_size] * count
    channels.insert(count if order == "DCR" else 0, depth)
    perm = [0, count + 1 if order == "DCR" else 1]
    for k in range(count):
        perm += [2 + count + k, 1 + k + (order == "CRD")]
    return _shuffled(op, x, [0, *channels, *sizes], perm, 0, depth, *(op.Mul(n, block_size) for n in sizes))


@rules.reads("SpaceToDepth")
def space_to_depth(op: Builder, x: Value, *, mode: str, block_size: int = 1) -> Value:
    order, count = chosen("mode", mode, _ORDERS), x.rank - 2
    if count == 2 and order == "DCR":
        return op.SpaceToDepth(x, blocksize=block_size)
    sizes = [op.Div(op.dim(x, 2 + k), block_size) for k in range(count)]
    parts: list[int | Value] = [0, 0]
    for size in sizes:
        parts += [size, block_size]
    blocks = list(range(3, 2 + 2 * count, 2))
    perm = [0, *([*blocks, 1] if order == "DCR" else [1, *blocks]), *range(2, 2 + 2 * count, 2)]
    return _shuffled(op, x, parts, perm, 0, op.Mul(op.dim(x, 1), block_size**count), *sizes)


@rules.reads("SpaceToBatch")
def space_to_batch(op: Builder, x: Value, block_shape: Value, before: Value, after: Value) -> Value:
    blocks, x = known_ints(block_shape)[1:], op.Pad(x, op.dims(before, after))
    sizes = [op.Div(op.dim(x, axis), block) for axis, block in enumerate(blocks, 1)]
    parts: list[int | Value] = [0]
    for size, block in zip(sizes, blocks, strict=True):
        parts += [size, block]
    perm = [*range(2, len(parts), 2), 0, *range(1, len(parts), 2)]
    return _shuffled(op, x, parts, perm, op.Mul(op.dim(x, 0), math.prod(blocks)), *sizes)


@rules.reads("BatchToSpace")
def batch_to_space(op: Builder, x: Value, block_shape: Value, before: Value, after: Value) -> Value:
    blocks = known_ints(block_shape)[1:]
    count, batch = len(blocks), op.Div(op.dim(x, 0), math.prod(blocks))
    sizes = [op.dim(x, axis) for axis in range(1, count + 1)]
    perm = [count, *(axis for k in range(count) for axis in (count + 1 + k, k))]
    y = _shuffled(op, x, [*blocks, batch, *sizes], perm, batch, *map(op.Mul, sizes, blocks))
    return op.Slice(y, op.dims(before), op.Sub(op.Shape(y), op.dims(after)))


@rules.reads("ShuffleChannels")
def shuffle_channels(op: Builder, x: Value, *, axis: int = 1, group: int = 1) -> Value:
    axis = normal_axis(axis, x.rank)
    parts: list[int | Value] = [
        *[0] * axis,
        group,
        op.Div(op.dim(x, axis), group),
        op.Shape(x, start=axis + 1),
    ]
    return _shuffled(op, x, parts, [*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)], op.Shape(x))


@rules.reads("Col2Im")
def col2im(
    op: Builder,
    x: Value,
    size: Value,
    kernel: Value,
    *,
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    pads_begin: Ints = (0, 0),
    pads_end: Ints = (0, 0),
) -> Value:
    columns = x if x.rank == 3 else op.Unsqueeze(x, [0])
    pads = pads_begin + pads_end
    y = op.Col2Im(columns, op.dims(size), op.dims(kernel), strides=strides, dilations=dilations, pads=pads)
    return y if x.rank == 3 else op.Squeeze(y, [0])


@rules.reads("ExtractImagePatches", auto_pad="valid")
def extract_image_patches(op: Builder, x: Value, *, sizes: Ints, strides: Ints, rates: Ints) -> Value:
    if math.prod(sizes) > 1024:
        raise Unsupported("its patches have more than 1,024 pixels")
    reach = [(size - 1) * rate for size, rate in zip(sizes, rates, strict=True)]
    ends = op.Sub(op.Shape(x, start=2), reach)
    corners = [[i * rates[0], j * rates[1]] for i in range(sizes[0]) for j in range(sizes[1])]
    return op.Concat(*(op.Slice(x, at, op.Add(ends, at), [2, 3], strides) for at in corners), axis=1)
