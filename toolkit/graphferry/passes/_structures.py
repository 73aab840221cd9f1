"""Resolves away what no backend has: sequences and optionals."""

from collections.abc import Callable

from graphferry.graph import Graph
from graphferry.opset import OpSet


def resolve_structures(graph: Graph, ops: OpSet, warn: Callable[[str], None]) -> None:
    """Rewrite a simplified graph, and leave it simplified."""
