"""Moves axis changes of quantized constants into what is stored.

Folding absorbs the axis changes of a plain constant. It never evaluates a dequantizer, so here the
change is made to the codes, scales and zero points instead, each of which then folds to a lazy constant.
A change is declined, and its op stays, if it would split a block or store the weights twice.
"""

from graphferry.errors import Unsupported
from graphferry.graph import Graph, Layout, Node, Value
from graphferry.opset import Builder, OpSet
from graphferry.opset._folding.piecewise import RESHAPES

_AXIS_CHANGES = RESHAPES - {"Identity"} | {"Transpose"}


def absorb_axes(graph: Graph, ops: OpSet) -> None:
    """Rewrite a graph whose facts are inferred. Folding and pruning must follow."""
    for node in graph:
        if node.op_type in _AXIS_CHANGES and not node.domain and not node.is_constant:
            x = node.inputs[0]
            if x and x.fact.stored and x.node and not x.node.is_constant and _has_one_use(x):
                _absorb(node, x.node, x.fact.stored, ops)
        elif node.attributes:
            for subgraph in node.subgraphs:
                absorb_axes(subgraph, ops)


def _has_one_use(value: Value | None) -> bool:
    return value is not None and len(value.consumers) == 1 and not value.is_output


def _absorb(change: Node, dequantizer: Node, old: Layout, ops: OpSet) -> None:
    rule, shape = _RULES.get(dequantizer.op), change.outputs[0].fact.static_shape
    if rule is None or shape is None:
        return
    perm = None
    if change.op_type == "Transpose":
        perm = tuple(change.attributes.get("perm") or range(len(shape))[::-1])
    new = old.reshaped(shape) if perm is None else old.transposed(perm)
    if new is None:
        return
    op = Builder._replacing(change, ops)
    try:
        op.commit([rule(op, dequantizer, old, new, perm)], [dequantizer])
    except Unsupported:
        op.discard()
    else:
        op.graph.remove(dequantizer)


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


_RULES = {"DequantizeLinear": _linear, "DequantizePacked": _packed}
