"""Moves axis changes of quantized constants into what is stored.

Folding absorbs the axis changes of a plain constant. It never evaluates a dequantizer, so here the
change is made to the codes, scales and zero points instead, each of which then folds to a lazy constant.
A change is declined, and its op stays, if it would split a block or store the weights twice.
"""

from graphferry.errors import Unsupported
from graphferry.graph import Layout, Node, Value
from graphferry.opset import Builder
from graphferry.opset._folding.piecewise import RESHAPES
from graphferry.opset._folding.policy import DEQUANTIZERS
from graphferry.rewrite import Rewrites

rewrites = Rewrites()

_AXIS_CHANGES = RESHAPES - {"Identity"} | {"Transpose"}


@rewrites.replaces(lambda p, x: p.call(_AXIS_CHANGES, p.bind(x, p.call(DEQUANTIZERS, ...)), ...))
def move_axes_into_codes(op: Builder, x: Value) -> Value | None:
    """Transpose(Dequantize(codes))  ->  Dequantize(Transpose(codes)), and likewise for reshapes."""
    old, shape, perm = x.fact.stored, op.node.outputs[0].fact.static_shape, None
    if old is None or shape is None or x.node is None or not _has_one_use(x):
        return None
    if op.node.op == "Transpose":
        perm = tuple(op.node.attributes.get("perm") or range(len(shape))[::-1])
    new = old.reshaped(shape) if perm is None else old.transposed(perm)
    return new and (_linear if x.node.op == "DequantizeLinear" else _packed)(op, x.node, old, new, perm)


def _has_one_use(value: Value) -> bool:
    return len(value.consumers) == 1 and not value.is_output


def _linear(op: Builder, node: Node, old: Layout, new: Layout, perm: tuple[int, ...] | None) -> Value:
    """The three forms of DequantizeLinear each stay what they are, since runtimes treat them apart."""

    def changed(x: Value, shape: tuple[int, ...]) -> Value:
        return op.Reshape(x, shape) if perm is None else op.Transpose(x, perm=perm)

    codes, *parameters = (value for value in node.inputs if value)
    if perm is not None and not _has_one_use(codes):
        raise Unsupported("the weights would be stored twice")
    attributes = dict(node.attributes)
    if attributes.get("block_size") and parameters[0].shape == old.grid:
        axes = [axis for axis, size in enumerate(new.block) if size > 1] or [0]
        if len(axes) > 1 or not new.shape:
            raise Unsupported("a block would not lie along one axis")
        attributes.update(axis=axes[0], block_size=new.block[axes[0]])
        parameters = [changed(value, new.grid) for value in parameters]
    elif axes := [axis for axis, count in enumerate(new.grid) if count > 1]:
        if len(axes) > 1 or new.block[axes[0]] > 1:
            raise Unsupported("the scales would not run along one axis")
        attributes.update(axis=axes[0])
    else:
        attributes.update(axis=0, block_size=0)
        parameters = [op.Reshape(value, []) if value.rank else value for value in parameters]
    return op.DequantizeLinear(changed(codes, new.shape), *parameters, **attributes)


def _packed(op: Builder, node: Node, old: Layout, new: Layout, perm: tuple[int, ...] | None) -> Value:
    """Each block is one run of bytes, so the shape can be relabelled but nothing can move."""
    moved = [axis for axis in perm or () if old.shape[axis] > 1]
    if moved != sorted(moved) or new.block[-1:] != old.block[-1:]:
        raise Unsupported("the blocks would not stay whole and in order")
    return op.DequantizePacked(node.inputs[0], **{**node.attributes, "shape": new.shape})
