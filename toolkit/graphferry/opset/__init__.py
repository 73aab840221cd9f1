"""What ops mean, and the means to define more: rules, the builder, and shape arithmetic."""

from graphferry.opset._apply import infer_facts
from graphferry.opset._builder import Builder, Operand
from graphferry.opset._facts.shapes import (
    broadcast,
    known_dim,
    known_ints,
    length_of,
    normal_axes,
    normal_axis,
    size_of,
    unknown_shape,
)
from graphferry.opset._folding.piecewise import Steps
from graphferry.opset._forms import known_elements, merge_heads, pad_then_crop, reachable_limit, split_heads
from graphferry.opset._rule_sets import Lowerings, OpRules, OpSet
from graphferry.opset._signatures import OPSET, standard_ops
from graphferry.opset._target import Target

__all__ = [
    "OPSET",
    "Builder",
    "Lowerings",
    "OpRules",
    "OpSet",
    "Operand",
    "Steps",
    "Target",
    "broadcast",
    "infer_facts",
    "known_dim",
    "known_elements",
    "known_ints",
    "length_of",
    "merge_heads",
    "normal_axes",
    "normal_axis",
    "pad_then_crop",
    "reachable_limit",
    "size_of",
    "split_heads",
    "standard_ops",
    "unknown_shape",
]
