"""Ops that trade the pixels of an image for channels."""

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Fact, Node, Value
from graphferry.opset import Builder, OpRules, unknown_shape
from graphferry.opset._facts.shapes import same_dim

rules = OpRules()


@rules.facts("DepthToSpace", "SpaceToDepth")
def block_facts(x: Value, *, blocksize: int, node: Node) -> Fact:
    shape = unknown_shape(4) if x.fact.shape is None else x.shape
    if len(shape) != 4 or blocksize < 1:
        raise InvalidModelError("it needs an input of four axes and a positive blocksize")
    batch, channels, *image = shape
    if node.op_type == "DepthToSpace":
        same_dim(channels % blocksize**2, 0, "the channels that the blocks leave over and 0")
        return Fact(x.fact.type, (batch, channels // blocksize**2, *(dim * blocksize for dim in image)))
    for dim in image:
        same_dim(dim % blocksize, 0, "the pixels that the blocks leave over and 0")
    return Fact(x.fact.type, (batch, channels * blocksize**2, *(dim // blocksize for dim in image)))


def _blocks_first(mode: str) -> bool:
    if mode not in ("CRD", "DCR"):
        raise Unsupported(f"{mode=} is not supported")
    return mode == "DCR"


@rules.decomposes("DepthToSpace")
def depth_to_space(op: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels, height, width = (op.dim(x, axis) for axis in range(4))
    depth, block = op.Div(channels, blocksize**2), [blocksize] * 2
    if _blocks_first(mode):
        cut, perm = op.dims(batch, block, depth, height, width), (0, 3, 4, 1, 5, 2)
    else:
        cut, perm = op.dims(batch, depth, block, height, width), (0, 1, 4, 2, 5, 3)
    moved = op.Transpose(op.Reshape(x, cut, allowzero=1), perm=perm)
    return op.Reshape(moved, [batch, depth, op.Mul(height, blocksize), op.Mul(width, blocksize)], allowzero=1)


@rules.decomposes("SpaceToDepth")
def space_to_depth(op: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels = op.dim(x, 0), op.dim(x, 1)
    rows, columns = (op.Div(op.dim(x, axis), blocksize) for axis in (2, 3))
    cut = op.Reshape(x, [batch, channels, rows, blocksize, columns, blocksize], allowzero=1)
    moved = op.Transpose(cut, perm=(0, 3, 5, 1, 2, 4) if _blocks_first(mode) else (0, 1, 3, 5, 2, 4))
    return op.Reshape(moved, [batch, op.Mul(channels, blocksize**2), rows, columns], allowzero=1)
