"""Merged decoders, which hold two graphs and choose by a flag whether there is a past."""

from typing import NamedTuple

import numpy as np

from graphferry.graph import ElementType, Graph
from graphferry.opset import OpSet
from graphferry.passes._fold import simplify
from graphferry.passes._shaping.freeze import freeze
from graphferry.passes._states.caches import find_caches, open_attention


class Branches(NamedTuple):
    """Copies of a model, with its attention ops opened."""

    cached: Graph
    first: Graph | None = None
    """What a merged model runs while it has no past."""
    flag: str = ""
    has_past: bool = True
    """The value of the flag that chooses `cached`."""


def split_branches(graph: Graph, ops: OpSet) -> Branches:
    """The graph that extends caches, and for a merged model the other one."""
    flags = [x.name for x in graph.inputs if x.fact.type is ElementType.BOOL and x.fact.shape in ((), (1,))]
    for flag in flags if any(node.op == "If" for node in graph) else ():
        true, false = (_opened(graph, ops, {flag: choice}) for choice in (True, False))
        counts = [len(find_caches(branch)) for branch in (true, false)]
        if any(counts) and not all(counts):
            return Branches(true, false, flag) if counts[0] else Branches(false, true, flag, False)
    return Branches(_opened(graph, ops, {}))


def _opened(graph: Graph, ops: OpSet, flags: dict[str, bool]) -> Graph:
    graph = graph.copy()
    for name, choice in flags.items():
        freeze(graph, graph.value(name), np.array(choice))
        simplify(graph, ops)
    open_attention(graph, ops)
    return graph
