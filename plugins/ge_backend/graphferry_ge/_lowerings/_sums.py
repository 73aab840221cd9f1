"""Keeps products that stand for integer sums within float16, the only type in which a 310 multiplies."""

import math

from graphferry.graph import Dim, ElementType, Value
from graphferry_ge._format import STAYS_FLOAT
from graphferry_ge._lowerings._target import Ge

_MAX_SHIFT = 14  # A 1 that is shifted further is no normal float16.


def scaled_sums(ge: Ge, x: Value, depth: Dim) -> Value | None:
    """The node's product with `x` scaled down before it and the result up after, if that is cast to int32.

    Each sum has `depth` products of two bytes. The factor is a power of two, so float32 loses nothing.
    """
    op, node, users = ge.op, ge.node, ge.node.outputs[0].consumers
    if len(users) != 1 or users[0].op != "Cast" or users[0].attributes["to"] != ElementType.INT32:
        return None
    if x.type is not ElementType.FLOAT:
        return None
    node.rt_info[STAYS_FLOAT] = "only static quantization has an int8 form, and these are integer products"
    if ge.chip == "910B" or depth in (0, 1):
        return None
    factor = 2.0 ** (min(math.ceil(math.log2(depth)), _MAX_SHIFT) if isinstance(depth, int) else _MAX_SHIFT)
    return op.Mul(op.call(node.op, op.Mul(x, 1 / factor), *node.inputs[1:], **node.attributes), factor)
