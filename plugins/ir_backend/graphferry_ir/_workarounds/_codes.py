"""Finds where OpenVINO's CPU device would go wrong by computing on 8-bit codes instead of floats."""

import math

from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Target
from graphferry_ir._workarounds._walks import LINEAR, REMOVABLE, is_weight, upstream, with_fusion_barrier

_CODES = (ElementType.INT8, ElementType.UINT8)
_KEEPING_CODES = LINEAR | REMOVABLE | {"Concat", "Gather", "Interpolate", "MaxPool", "ReLU", "VariadicSplit"}


def prevent_int8_propagation(ir: Target, x: Value) -> Value:
    """Fenced, if the device could move its dequantization past the next op and compute on the codes."""
    return with_fusion_barrier(ir, x) if is_dequantized(x) else x


def is_dequantized(x: Value) -> bool:
    """Whether a value was just made from 8-bit codes of the run."""
    return x.type.is_float and not all(map(is_weight, codes_of(x)))


def codes_of(x: Value) -> list[Value]:
    """The 8-bit integers that a value was just made from."""
    casts = (n for n in upstream(x, lambda n: n.op_type in _KEEPING_CODES) if n.op_type == "Convert")
    return [v for node in casts for v in node.inputs if v and v.type in _CODES]


def fake_quantize_would_move(x: Value) -> bool:
    """Whether the device would move a FakeQuantize of this value to where it goes wrong.

    A reduction would keep its running result in 8 bits, and the parts of a Concat would get wrong codes.
    So would a channel whose factor is negative.
    """
    nodes = upstream(x, lambda node: node.op_type in _KEEPING_CODES)
    return any(node.op_type.startswith(("Concat", "Reduce")) or _scales_channels(node) for node in nodes)


def _scales_channels(node: Node) -> bool:
    if node.op_type not in ("BatchNormInference", "Divide", "Multiply") or is_weight(node.outputs[0]):
        return False
    return any(x and math.prod(x.fact.static_shape or ()) > 1 and is_weight(x) for x in node.inputs)
