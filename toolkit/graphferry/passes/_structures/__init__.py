"""Resolves away what no backend has: sequences, optionals, and ranks that depend on a condition."""

from collections.abc import Callable

from graphferry.graph import Graph
from graphferry.opset import OpSet
from graphferry.passes._fold import simplify
from graphferry.passes._structures.ranks import RankResolver, needs_rank
from graphferry.passes._structures.sequences import SEQUENCE_OPS, resolve_sequences


def resolve_structures(graph: Graph, ops: OpSet, warn: Callable[[str], None]) -> None:
    """Rewrite a simplified graph, and leave it simplified.

    Each round learns ranks that the next may need. What stays unresolved is refused when it is lowered.
    """
    while True:
        nodes = [node for node in graph.walk() if node.op_type in _NOTABLE]
        has_sequences = any(node.op in SEQUENCE_OPS for node in nodes)
        if not (has_sequences and resolve_sequences(graph, ops)):
            ranks = RankResolver(ops)
            if not any(map(needs_rank, nodes)) or not ranks.run(graph):
                return
            for message in ranks.warnings:
                warn(message)
        simplify(graph, ops)


_NOTABLE = SEQUENCE_OPS | {"If", "Squeeze"}
