"""Ops that move data, which a device would drop or share wrongly."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._lowerings._integers import is_shape
from graphferry_ir._workarounds._neighbours import REMOVABLE, coming_from, downstream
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
moved_source = Workaround(
    "transpose-reads-moved-memory",
    "A `Transpose` beside a `Conv` or a recurrent layer gives unset memory if its operand is also joined by "
    "`Concat`, or returned in another shape.",
    devices=("CPU",),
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


@moved_source.separates("Transpose")
def operand_made_elsewhere(y: Value, x: Value, order: Value) -> Iterator[Value]:
    """A Transpose that only cancels a change of layout is skipped, and read where `x` would have been."""
    if x.node and not x.fact.value and _may_be_layout(y, order.ints() or ()):
        for _, node in downstream(x, lambda _, node: node is not y.node and node.op in REMOVABLE):
            is_returned = node is not y.node and node.op in REMOVABLE and node.outputs[0].is_output
            if is_returned or node.op_type == "Concat":
                yield x
                return


def _may_be_layout(y: Value, perm: tuple[int, ...]) -> bool:
    """Whether a Transpose moves the channels or the batch as a layout does, or may once it joins the next."""
    rank = len(perm)
    layouts = (1, 0, 2), (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)
    return rank > 2 and (perm in layouts or any(node.op_type == "Transpose" for node in y.consumers))


@filled_operand.separates(*_ARITHMETIC)
def expanded_operand(y: Value, a: Value, b: Value) -> Iterator[Value]:
    for x, other in (a, b), (b, a):
        is_expanded = x.node and x.node.op_type == "Broadcast"
        if is_expanded and x.fact.static_shape is None and other.fact.static_shape is not None:
            yield x
