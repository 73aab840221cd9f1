"""Ranks that only the readers of a value imply: those of inputs, and of ops with a free list."""

from __future__ import annotations

from collections.abc import Callable

from graphferry.graph import Fact, Graph, Node, Value
from graphferry.opset import Builder, OpSet, unknown_shape
from graphferry.passes._control_flow.demands import MAX_RANK, is_open, survivors
from graphferry.passes._control_flow.edits import name_after

_ADDING_AXES = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Unsqueeze": 1}


def assume_input_ranks(graph: Graph, ops: OpSet, note: Callable[[str], None]) -> bool:
    """Give a rank to inputs that declare none: to one on its own, or else to all that are left together."""
    shapeless = [value for value in graph.inputs if is_open(value) and value.is_used]
    groups = [[value] for value in shapeless] + [shapeless] * (len(shapeless) > 1)
    for group in groups:
        ranks = survivors(group, unknown_shape, range(MAX_RANK + 1), ops)
        if ranks and ranks[-1] < MAX_RANK and not (len(ranks) > 1 and _may_be_a_factor(group[0], ranks)):
            for value in group:
                value.fact = Fact(value.fact.type, unknown_shape(ranks[-1]))
                note(f"the input {value.name!r} declares no shape; it was given {_chosen(ranks, 'rank')}")
            return True
    return False


def _may_be_a_factor(value: Value, ranks: list[int]) -> bool:
    """Whether it is only broadcast against other data, which tells nothing of how callers pass it."""
    return ranks[0] == 0 and all(
        any(x and not is_open(x) and x.fact.value is None for x in node.inputs) for node in value.consumers
    )


def _chosen(candidates: list[int], what: str) -> str:
    which = "only one" if len(candidates) == 1 else "greatest"
    return f"{what} {candidates[-1]}, the {which} that the graph allows"


def free_list(node: Node) -> Value | None:
    """The operand whose free length leaves the rank of a node's result open."""
    drops_axes = node.op == "Squeeze" or (
        node.op.startswith("Reduce") and node.attributes.get("keepdims") == 0
    )
    position = 1 if drops_axes else _ADDING_AXES.get(node.op, len(node.inputs))
    vector = node.inputs[position] if position < len(node.inputs) else None
    return vector if vector and vector.fact.static_shape is None and is_open(node.outputs[0]) else None


def assume_length(node: Node, ops: OpSet, note: Callable[[str], None]) -> bool:
    """Fix the length of a node's free list, if the readers of its result allow."""
    vector, x = free_list(node), node.inputs[0]
    if vector is None or x is None:
        return False
    if node.op in _ADDING_AXES:
        lengths = survivors([vector], lambda length: (length,), range(MAX_RANK + 1), ops)
        is_settled = bool(lengths) and lengths[-1] < MAX_RANK
    else:
        fewest = 0 if node.attributes.get("noop_with_empty_axes") else 1
        lengths = survivors(
            [vector], lambda length: (length,), range(fewest, len(x.fact.shape or ()) + 1), ops
        )
        is_settled = len(lengths) == 1
    if is_settled:
        op = Builder._replacing(node, ops)
        fixed = op.Reshape(vector, [lengths[-1]], allowzero=1)
        name_after(node, op)
        node.set_inputs([fixed if value is vector else value for value in node.inputs])
        note(f"{node}: {vector.name!r} has a free length; it was given {_chosen(lengths, 'length')}")
    return is_settled
