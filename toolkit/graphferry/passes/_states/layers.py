"""Reads the layers of a decoder: each attention, the caches that it extends, and its mask."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Graph, Model, Node, Value, replace_node
from graphferry.opset import Builder
from graphferry.opset._apply import infer_facts
from graphferry.passes._fold import simplify
from graphferry.passes._fusion.attention import HIDES, fuse_decoder_attention
from graphferry.passes._fusion.softmax import fuse_softmax
from graphferry.passes._fusion.views import View, deepest_view
from graphferry.passes._prune import prune
from graphferry.passes._states.caches import Cache
from graphferry.passes._states.masks import Causal, as_bias, describe_mask
from graphferry.passes._states.ports import LENGTH, PAST, Ports
from graphferry.passes._states.probes import Prober, Sizes
from graphferry.passes._states.sizes import merge_duplicates, reroute_sizes
from graphferry.rewrite._context import PassContext


class Layer(NamedTuple):
    node: Node
    """An Attention with plain operands."""
    caches: tuple[tuple[Cache, View], ...]
    """The caches that its keys and its values are views of, or none."""
    mask: Causal | None
    flaw: str
    """Why the mask is not known to be causal."""


def normalize(graph: Graph, ports: Ports, context: PassContext) -> None:
    """Fuse attention, and leave one copy of each size, mask and table of positions."""
    simplify(graph, context.ops)
    for fuse in fuse_softmax, fuse_decoder_attention:
        fuse(Model(graph), context)
        prune(graph)
    infer_facts(graph, context.ops)
    reroute_sizes(graph, ports, context.ops)
    merge_duplicates(graph, Prober(graph, ports, context.ops).independent.__contains__)


def append_rows(graph: Graph, caches: Sequence[Cache], ports: Ports, context: PassContext) -> bool:
    """Replace each scatter into a cache by a Concat. Returns whether there was one.

    Without padding they are the same. Such a model pads on the right, so it is shown no padding at all, and
    its layers must be made to hide that.
    """
    prober = Prober(graph, ports, context.ops)

    @functools.cache
    def appends(rows: Value, axis: int) -> bool:
        return prober.always(rows, lambda x, sizes: np.moveaxis(x, axis, -1) == sizes.positions)

    scatters = {node: cache for cache in caches if (node := cache.whole.node) and node.op != "Concat"}
    for scatter, cache in scatters.items():
        padded, rows, new = scatter.inputs
        if not rows or cache.whole.shape[cache.axis] != PAST + LENGTH or not appends(rows, cache.axis):
            raise Unsupported(f"its cache {cache.past.name!r} does not grow by the new tokens")
        past = padded and padded.node and padded.node.inputs[0]
        whole = Builder(graph, context.ops, scatter).Concat(past, new, axis=cache.axis)
        replace_node(scatter, [whole], [whole.node] if whole.node else [])
    if scatters:
        readers, op = ports.mask.consumers, Builder(graph, context.ops, next(iter(graph)))
        ones = op.Expand(op.constant(1), op.Shape(ports.mask))
        for node in readers:
            node.set_inputs([ones if x is ports.mask and node.op != "Shape" else x for x in node.inputs])
    return bool(scatters)


def _attentions(graph: Graph) -> list[Node]:
    return [node for node in graph if node.op == "Attention" and len(node.inputs) == 4]


def read_layers(
    graph: Graph, caches: Sequence[Cache], prober: Prober, keep: Callable[[Sizes], bool] = bool
) -> list[Layer]:
    """The layers in order. Masks are checked at the sizes that `keep` approves."""
    by_whole = {cache.whole: cache for cache in caches}

    @functools.cache
    def describe(mask: Value | None) -> tuple[Causal | None, str]:
        try:
            return describe_mask(mask, prober, keep), ""
        except (Unsupported, InvalidModelError) as reason:
            return None, str(reason)

    layers = []
    for node in _attentions(graph):
        views = [deepest_view(x) for x in node.inputs[1:3] if x]
        pairs = [(by_whole[view.source], view) for view in views if view.source in by_whole]
        is_cached = len(pairs) == 2 and all(cache.axis == view.length_axis for cache, view in pairs)
        layers.append(Layer(node, tuple(pairs) if is_cached else (), *describe(node.inputs[3])))
    return layers


def check_first_branch(layers: Sequence[Layer], prober: Prober, first: Graph, its_prober: Prober) -> None:
    """Raise Unsupported unless a merged model masks a prompt as its layers with caches will."""
    others = _attentions(first)
    if not layers or len(others) != len(layers):
        raise Unsupported("the attention of its two branches was not recognised")
    for layer, mask in {
        (layer.mask or layer, other.inputs[3]) for layer, other in zip(layers, others, strict=True)
    }:
        if mask is None:
            raise Unsupported("a token of its prompt sees later ones")
        for sizes, bias in its_prober.samples(mask, as_bias, lambda sizes: not sizes.past):
            if isinstance(layer, Causal):
                agrees = layer.holds(bias, sizes)
            else:
                own = layer.node.inputs[3]
                wanted = as_bias(prober.compute(own, sizes), sizes) if own else np.zeros(())
                agrees = np.allclose(np.maximum(bias, HIDES), np.maximum(wanted, HIDES))
            if not agrees:
                raise Unsupported("its two branches mask a prompt differently")
