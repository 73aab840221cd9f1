"""Gives one rank to a value that a Loop carries, where that starts with another than it goes on with.

Exporters start such a value as a placeholder: a scalar, or an empty optional.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from graphferry.errors import InvalidModelError
from graphferry.graph import Fact, Graph, Node, Value
from graphferry.opset import Builder, OpSet, size_of, unknown_shape
from graphferry.opset._apply import infer_node
from graphferry.passes._control_flow.demands import MAX_RANK, expect, is_open
from graphferry.passes._control_flow.edits import name_after

_Ranks = dict[int, int]
_RANK_BLIND = frozenset("Expand Identity If Loop Reshape Size Where".split())


def open_states(node: Node) -> dict[int, Value]:
    """The first values, by position, of what a Loop carries with no one rank."""
    if node.op != "Loop" or any(value and is_open(value) for value in node.inputs):
        return {}
    pairs = zip(
        node.inputs[2 : len(node.inputs) - node.captures], node.attributes["body"].inputs[2:], strict=False
    )
    return {k: first for k, (first, state) in enumerate(pairs) if first and is_open(state)}


def settle_states(
    node: Node, ops: OpSet, resolve: Callable[[Graph], object], note: Callable[[str], None]
) -> bool:
    """Find ranks that the body hands back, and reshape the first values to them. `resolve` mends a body."""
    firsts = open_states(node)
    stated = {k: first.rank for k, first in firsts.items()}
    ranks = dict(stated)
    for k in [*firsts, *firsts]:  # Twice, as one may follow from another.
        order = sorted(range(MAX_RANK + 1), key=lambda rank: (rank < ranks[k], rank))
        trials = ((rank, _body_with(node, ranks | {k: rank}, ops)) for rank in order)
        ranks[k] = next(
            (rank for rank, body in trials if body and _rank(body.outputs[1 + k]) == rank), ranks[k]
        )
    if (trial := _body_with(node, ranks, ops)) and any(is_open(trial.outputs[1 + k]) for k in ranks):
        with contextlib.suppress(InvalidModelError):  # The readers of an If in the body may agree on a rank.
            resolve(trial)
            ranks |= {k: found for k in ranks if (found := _rank(trial.outputs[1 + k])) is not None}
    body = _body_with(node, ranks, ops)
    if body is None or not _reads_alike(_body_with(node, stated, ops), body, ops):
        return False
    for k, rank in ranks.items():
        if is_open(body.outputs[1 + k]):
            expect(body, 1 + k, rank, f"{node} carries a value of rank {rank}")
    try:
        if not resolve(body) and ranks == stated:
            return False
    except InvalidModelError:
        return False
    for k, first in firsts.items():
        if _rank(body.outputs[1 + k]) != ranks[k] or (ranks[k] < first.rank and size_of(first.shape) != 1):
            return False
    op, inputs = Builder._replacing(node, ops), list(node.inputs)
    for k, first in firsts.items():
        if (extra := ranks[k] - first.rank) != 0:
            inputs[2 + k] = (
                op.Unsqueeze(first, range(extra)) if extra > 0 else op.Reshape(first, [1] * ranks[k])
            )
            note(f"{node}: its carried value {k} was given rank {ranks[k]} from the start, not {first.rank}")
    name_after(node, op)
    node.set_inputs(inputs)
    node.attributes = {"body": body}
    return True


def _rank(value: Value) -> int | None:
    return None if value.fact.shape is None else value.rank


def _body_with(node: Node, ranks: _Ranks, ops: OpSet) -> Graph | None:
    """A copy of the body whose facts follow from these ranks, unless it cannot take them."""
    body: Graph = node.attributes["body"].copy()
    for k, rank in ranks.items():
        body.inputs[2 + k].fact = Fact(body.inputs[2 + k].fact.type, unknown_shape(rank))
    try:
        for inner in body:
            infer_node(inner, ops)
    except InvalidModelError:
        return None
    return body


def _reads_alike(before: Graph | None, after: Graph, ops: OpSet) -> bool:
    """Whether leading axes of size 1 leave the first round as it was. An If is taken to pass them over."""
    for old, new in zip(before or (), after, strict=False):
        if any(a and b and _rank(a) != _rank(b) for a, b in zip(old.inputs, new.inputs, strict=True)):
            broadcasts = any(rule.elementwise for rule in ops.own("evaluation", old.op))
            if not broadcasts and old.op not in _RANK_BLIND:
                return False
    return True
