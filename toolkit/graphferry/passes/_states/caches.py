"""Finds caches: inputs that a model extends and returns. Their names play no part."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphferry.graph import ElementType, Graph, Node, Shape, Value
from graphferry.graph._runtime_info import Mark
from graphferry.opset import Builder, OpSet, normal_axis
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
    new: Value
    """The rows that a run adds."""
    axis: int


def _extended(p: PatternBuilder, whole: Term, past: Term, new: Term, rows: Term, axis: Term) -> Term:
    earlier = p.optional(p.Cast(past, ...))
    joined = p.Concat(earlier, new, axis=axis)
    scattered = p.ScatterElements(p.Pad(earlier, ...), rows, new, axis=axis)
    return p.through(["Cast"], p.bind(whole, p.either(joined, scattered)))


_EXTENDED = Pattern(_extended)
_OPENED = ("Einsum", "FusedMatMul", "RotaryEmbedding")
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
                    caches.setdefault(past, Cache(past, name, whole, match.bindings["new"], axis))
    return list(caches.values())


def derived_caches(cache: Cache, ops: OpSet) -> Iterator[Cache]:
    """What is cut or copied from a cache row by row, such as its keys where it holds values too."""
    for node in list(cache.whole.consumers):
        if node.graph and _works_by_row(node, cache):
            op = Builder(node.graph, ops, node)
            news = op.many(node.op, len(node.outputs), cache.new, *node.inputs[1:], **node.attributes)
            yield from (cache._replace(whole=y, new=new) for y, new in zip(node.outputs, news, strict=True))


def _works_by_row(node: Node, cache: Cache) -> bool:
    whole, axis = cache.whole, cache.axis
    if node.op not in ("Gather", "Slice", "Split", "Tile") or not all(x.ints() for x in node.inputs[1:] if x):
        return False
    steps = [step for x in node.inputs[4:] if x for step in x.ints() or ()]
    shapes = [y.fact.shape or () for y in node.outputs]
    return min(steps, default=1) > 0 and all(
        len(s) == whole.rank and s[axis] == whole.shape[axis] for s in shapes
    )


def find_fixed_states(graph: Graph, caches: Sequence[Cache]) -> dict[str, str]:
    """Pair the inputs that carry a state of fixed size beside the caches, as a convolution's do.

    Each goes with the nearest output of its type and shape. Unless that pairs them all, none is paired.
    """
    pasts, presents = {cache.past for cache in caches}, {cache.output for cache in caches}
    outputs = {
        y: name for y, name in zip(graph.outputs, graph.output_names, strict=True) if name not in presents
    }
    pairs = {}
    for past in graph.inputs:
        form = _fixed_form(past)
        if form and past not in pasts and past.is_used:
            nearest = _nearest(past, {y for y in outputs if _fixed_form(y) == form})
            if len(nearest) != 1:
                return {}
            pairs[past.name] = outputs[nearest.pop()]
    return pairs if len(set(pairs.values())) == len(pairs) else {}


def _fixed_form(value: Value) -> tuple[ElementType, Shape] | None:
    """The type and the dims after the batch, if they are those of a state of fixed size."""
    type, dims = value.fact.type, (value.fact.shape or ())[1:]
    return (type, dims) if type and type.is_float and dims and all(isinstance(d, int) for d in dims) else None


def _nearest(start: Value, targets: set[Value]) -> set[Value]:
    """The targets that the fewest nodes lead to."""
    ring, seen = {start}, set()
    while ring and ring.isdisjoint(targets):
        seen |= ring
        ring = {y for x in ring for node in x.consumers if node.op != "Shape" for y in node.outputs} - seen
    return ring & targets


def open_attention(graph: Graph, ops: OpSet) -> None:
    """Move caches, masks and rotations out of the ops that have them inside, into nodes of their own."""
    pending = list(reversed(graph))
    while pending:
        node = pending.pop()
        if node.op == "Attention":
            try_rule(node, ops, with_plain_operands)
        elif node.op_type in _OPENED or (node.domain and node.op_type.endswith("Attention")):
            node.rt_info[_OWN_CACHE] = Mark()
            pending += reversed(decompose(node, ops) or ())
    prune(graph)
