"""Resolves away what no backend has: sequences, optionals, and ranks that depend on a condition."""

from collections.abc import Callable

from graphferry.graph import Graph, Node
from graphferry.opset import OpSet
from graphferry.passes._fold import simplify


def resolve_control_flow(graph: Graph, ops: OpSet, warn: Callable[[str], None]) -> None:
    """Rewrite a simplified graph, and leave it simplified.

    Each round learns ranks that the next may need. What stays unresolved is refused when it is lowered.
    """
    while nodes := list(filter(_is_notable, graph.walk())):
        # Most models have none of these, and are spared the imports.
        from graphferry.passes._control_flow.ranks import RankResolver, needs_rank
        from graphferry.passes._control_flow.sequences import SEQUENCE_OPS, resolve_sequences

        has_sequences = any(node.op in SEQUENCE_OPS for node in nodes)
        if not (has_sequences and resolve_sequences(graph, ops)):
            ranks = RankResolver(ops)
            if not any(map(needs_rank, nodes)) or not ranks.run(graph):
                return
            for message in ranks.warnings:
                warn(message)
        simplify(graph, ops)


def _is_notable(node: Node) -> bool:
    op = node.op_type
    if op == "Squeeze":
        return any(value.fact.shape is None for value in node.outputs)
    return op == "If" or "Sequence" in op or "Optional" in op
