"""Finds the ops on each channel that the CPU device would fuse, wrongly, into the op before them."""

import math

from graphferry.graph import Node, Value

_MAX_FUSED = 32
_BY_CHANNEL = ("BatchNormalization", "DequantizeLinear", "QuantizeLinear")


def meets_channels(result: Value) -> bool:
    """Whether a value goes on, not yet broadcast, to an op that may have one constant for each of axis 1."""
    chain = [result]
    for value in chain:
        for node in value.consumers:
            made = node.outputs[0]
            if made in chain or made.fact.shape is None or _long_axes(made) != _long_axes(value):
                continue
            if any(x and x not in chain and _is_per_channel(x, node) for x in node.inputs):
                return True
            if len(chain) < _MAX_FUSED and node.op != "MatMul":
                chain.append(made)
    return False


def follows_product(x: Value) -> bool:
    """Whether a lowered value comes from a MatMul, through ops that the device may fuse into it."""
    chain = [x]
    for value in chain:
        if (node := value.node) is None or "Convolution" in node.op_type:
            continue
        if node.op_type == "MatMul":
            return True
        if len(chain) < _MAX_FUSED:
            chain += [v for v in node.inputs if v and v not in chain and len(v.fact.shape or ()) == x.rank]
    return False


def _long_axes(x: Value) -> int:
    return sum(dim != 1 for dim in x.shape)


def _is_per_channel(operand: Value, node: Node) -> bool:
    shape = operand.fact.static_shape
    if not shape or not math.prod(shape) == max(shape) > 1:
        return False
    return node.op in _BY_CHANNEL or shape.index(max(shape)) + node.outputs[0].rank - len(shape) == 1
