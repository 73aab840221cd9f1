"""Resolves away what no backend has: sequences, optionals, and ranks that are left open."""

from __future__ import annotations

from graphferry.errors import Refusal
from graphferry.graph import Graph, Model, Node
from graphferry.passes._fold import simplify
from graphferry.rewrite._context import PassContext


def resolve_control_flow(model: Model, context: PassContext) -> bool:
    """Rewrite a simplified graph, and leave it simplified.

    Each round learns ranks that the next may need. What stays unresolved is refused when it is lowered.
    """
    graph, changed = model.graph, True
    while changed and ((nodes := list(filter(_is_notable, graph.walk()))) or _has_shapeless_input(graph)):
        # Most models have none of these, and are spared the imports.
        from graphferry.passes._control_flow.ranks import resolve_ranks
        from graphferry.passes._control_flow.sequences import SEQUENCE_OPS, resolve_sequences

        has_sequences = any(node.op in SEQUENCE_OPS for node in nodes)
        changed = (has_sequences and resolve_sequences(graph, context.ops)) or resolve_ranks(model, context)
        if changed:
            simplify(graph, context.ops)
    return False


def open_ranks(graph: Graph) -> list[Refusal]:
    """A refusal for each place where a rank has stayed open."""
    if not _has_shapeless_input(graph) and not any(map(_is_notable, graph.walk())):
        return []
    from graphferry.passes._control_flow.obstacles import rank_obstacles

    return list(rank_obstacles(graph))


def _has_shapeless_input(graph: Graph) -> bool:
    return any(value.fact.shape is None for value in graph.inputs)


def _is_notable(node: Node) -> bool:
    for value in node.outputs:
        if value.fact.shape is None and value._uses:
            return True
    op = node.op_type
    return op == "If" or "Sequence" in op or "Optional" in op
