"""Finds caches: inputs that a model extends and returns. Their names play no part."""

from typing import NamedTuple

from graphferry.graph import Graph, Node, Value
from graphferry.graph._runtime_info import Mark
from graphferry.opset import OpSet, normal_axis
from graphferry.opset._apply import decompose, try_rule
from graphferry.opset._standard.attention import with_plain_operands
from graphferry.passes._prune import prune
from graphferry.rewrite import Pattern, PatternBuilder, Term


class Cache(NamedTuple):
    past: Value
    """The input."""
    output: str
    whole: Value
    """The past and the new rows together, before any cast on the way out."""
    axis: int

    @property
    def node(self) -> Node:
        assert self.whole.node
        return self.whole.node

    @property
    def new(self) -> Value:
        """The rows that a run adds."""
        assert self.node.inputs[-1]
        return self.node.inputs[-1]


def _extended(p: PatternBuilder, whole: Term, past: Term, new: Term, rows: Term, axis: Term) -> Term:
    earlier = p.optional(p.Cast(past, ...))
    joined = p.Concat(earlier, new, axis=axis)
    scattered = p.ScatterElements(p.Pad(earlier, ...), rows, new, axis=axis)
    return p.through(["Cast"], p.bind(whole, p.either(joined, scattered)))


_EXTENDED = Pattern(_extended)
_OWN_CACHE = "own_cache"
"""Tells a decomposition that no caller will see the cache, which may therefore keep all its rows."""


def find_caches(graph: Graph) -> list[Cache]:
    """The caches of a graph whose attention ops are opened, in the order of its outputs."""
    caches: dict[Value, Cache] = {}
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        for match in _EXTENDED.matches(value):
            past, whole = match.bindings["past"], match.bindings["whole"]
            if past.node is None and past.fact.shape:
                axis = normal_axis(match.bindings["axis"], past.rank)
                if not isinstance(past.shape[axis], int):
                    caches.setdefault(past, Cache(past, name, whole, axis))
    return list(caches.values())


def open_attention(graph: Graph, ops: OpSet) -> None:
    """Move caches, masks and rotations out of the ops that have them inside, into nodes of their own."""
    pending = list(reversed(graph))
    while pending:
        node = pending.pop()
        if node.op == "Attention":
            try_rule(node, ops, with_plain_operands)
        elif node.op_type == "RotaryEmbedding" or (node.domain and node.op_type.endswith("Attention")):
            node.rt_info[_OWN_CACHE] = Mark()
            pending += reversed(decompose(node, ops) or ())
    prune(graph)
