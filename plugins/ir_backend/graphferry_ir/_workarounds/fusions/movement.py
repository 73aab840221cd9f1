"""Ops that move data, which a device would drop or share wrongly."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._lowerings._integers import is_shape
from graphferry_ir._workarounds._neighbours import REMOVABLE, coming_from
from graphferry_ir._workarounds._workaround import Workaround

shared_vector = Workaround(
    "abs-moved-into-concat", "`Abs` of a vector from `Concat` also changes the vector for its other readers."
)
dropped_slice = Workaround(
    "slice-dropped-before-gather", "A `Slice` from 0 before `GatherElements` is dropped."
)
dropped_axis = Workaround(
    "unsqueeze-dropped-with-gather",
    "A `Gather` along the axis that `Unsqueeze` has just added is dropped, as if its index were a scalar.",
)
filled_operand = Workaround(
    "filled-tensor-never-empty",
    "Arithmetic is moved ahead of `Expand`, whose dims of 0 become 1.",
)

_ARITHMETIC = "Add Divide FloorMod Maximum Minimum Mod Multiply Power Subtract".split()
_SLICED = coming_from(["ir.Slice"], REMOVABLE)


@shared_vector.separates("Abs")
def joined_vector(y: Value, x: Value) -> Iterator[Value]:
    if x.node and x.node.op_type == "Concat" and len(x.fact.shape or ()) == 1 and not is_shape(x):
        yield x


@dropped_slice.separates("GatherElements")
def sliced_table(y: Value, x: Value, indices: Value) -> Iterator[Value]:
    if _SLICED.match(x):
        yield x


@dropped_axis.separates("Gather")
def new_axis(y: Value, x: Value, indices: Value, axis: Value) -> Iterator[Value]:
    if x.node and x.node.op_type == "Unsqueeze" and x.fact.shape and x.fact.static_shape is None:
        known, numbers = indices.fact.value, axis.ints()
        if known and known.shape and numbers and x.shape[numbers[0]] == 1:
            yield x


@filled_operand.separates(*_ARITHMETIC)
def expanded_operand(y: Value, a: Value, b: Value) -> Iterator[Value]:
    for x, other in (a, b), (b, a):
        is_expanded = x.node and x.node.op_type == "Broadcast"
        if is_expanded and x.fact.static_shape is None and other.fact.static_shape is not None:
            yield x
