"""Rebuilds the attention, the caches and the ports of a decoder whose layers have been read.

Each cache is reordered by beam_idx, extended by Concat, and read by one Attention whose heads are
repeated in plain sight.
"""

import functools
from collections.abc import Callable, Mapping

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Fact, Graph, Model, State, Value, replace_value
from graphferry.opset import Builder, known_dim
from graphferry.opset._standard.attention import masked_attention
from graphferry.passes._fusion.views import View
from graphferry.passes._prune import prune
from graphferry.passes._states.caches import Cache
from graphferry.passes._states.layers import Layer
from graphferry.passes._states.masks import Causal, build_mask, hide_padding
from graphferry.passes._states.ports import (
    BATCH,
    LENGTH,
    PAST,
    Ports,
    is_known,
)
from graphferry.passes._states.probes import Prober
from graphferry.passes._states.sizes import merge_duplicates, size_builder
from graphferry.rewrite._context import PassContext

_FLOAT, _SWAP = ElementType.FLOAT, (0, 2, 1, 3)


class Rewriter:
    """Takes `free_batch` if need be, then `rebuild` for each layer, then `finish`."""

    def __init__(self, graph: Graph, ports: Ports, context: PassContext) -> None:
        self._graph, self._ports, self._context = graph, ports, context
        self._is_flat = False
        self._paged: dict[tuple[Cache, View], tuple[Value, Value]] = {}
        """The new input and the new output of each cache that attention reads."""
        self._mask: Callable[[Causal, int], Value] = functools.cache(
            lambda mask, heads: build_mask(self._at_start(), ports, mask, heads)
        )

    def _at_start(self) -> Builder:
        return Builder(self._graph, self._context.ops, next(iter(self._graph)))

    def free_batch(self, results: dict[str, Value]) -> str:
        """Let a model that was exported for one sequence take any batch, or say why it cannot.

        Outside attention it sees all the tokens as one row.
        """
        if any(y.fact.shape is None or y.rank != 3 or y.shape[:2] != (1, LENGTH) for y in results.values()):
            return "its batch has the fixed size 1"
        ports, op, self._is_flat = self._ports, self._at_start(), True
        for value in ports:
            value.fact = Fact(value.type, (BATCH, *value.shape[1:]))
        for value in ports.tokens, ports.positions:
            replace_value(value, op.Reshape(value, [1, -1]))
        op = self._context.builder(self._graph)
        for name, y in results.items():
            results[name] = op.Reshape(y, op.dims(op.Shape(ports.tokens), op.dim(y, 2)))
            y.names = ()
        return ""

    def _unflattened(self, op: Builder, x: Value) -> Value:
        if not self._is_flat:
            return x
        shape = op.dims(op.Shape(self._ports.tokens), known_dim(x, 1), known_dim(x, 3))
        return op.Transpose(op.Reshape(op.Transpose(x, perm=_SWAP), shape), perm=_SWAP)

    def rebuild(self, layer: Layer, own_padding: bool) -> None:
        """Replace an Attention by one that computes in float32, on caches with the usual axes."""
        op, node = self._context.builder(layer.node), layer.node
        q, k, v, bias = node.inputs
        assert q and k and v  # noqa: PT018
        heads, scale, factor = known_dim(q, 1), node.attributes["scale"], 1.0
        if layer.caches:
            k, v = (self._extended(op, *pair) for pair in layer.caches)
            scale, factor = scale * layer.caches[0][1].factor, layer.caches[1][1].factor
        k, v = (_repeated(op, op.cast(x, _FLOAT), heads) for x in (k, v))
        if layer.mask:
            bias = self._mask(layer.mask, heads if layer.mask.slopes else 1)
        else:
            bias = bias and op.cast(bias, _FLOAT)
            bias = bias if own_padding else hide_padding(op, self._ports, bias, k)
        operands = [self._unflattened(op, op.cast(q, _FLOAT)), k, v]
        y = masked_attention(
            op, operands, bias, scale, node.attributes.get("softcap", 0), guarded=not layer.mask
        )
        if self._is_flat:
            y = op.Transpose(
                op.Reshape(op.Transpose(y, perm=_SWAP), [1, -1, heads, known_dim(y, 3)]), perm=_SWAP
            )
        op.commit([op.cast(y if factor == 1 else op.Mul(y, factor), q.type)])

    def _extended(self, op: Builder, cache: Cache, view: View) -> Value:
        view = view._replace(factor=1.0)
        if (cache, view) not in self._paged:
            past = self._graph.add_input(
                "", Fact(_FLOAT, (self._ports.batch, view.shape[1], PAST, view.shape[3]))
            )
            new = self._unflattened(op, op.cast(view.build(op, cache.new), _FLOAT))
            self._paged[cache, view] = past, op.Concat(op.Gather(past, self._ports.beams), new, axis=2)
        return self._paged[cache, view][1]

    def finish(
        self, model: Model, results: dict[str, Value], states: Mapping[Value, str], can_page: bool
    ) -> None:
        """Give the model its graph, its outputs and its states: the paged ones, and those in `states`."""
        graph, ports, op = self._graph, self._ports, self._at_start()
        presents = dict(zip(graph.output_names, graph.outputs, strict=True))
        kept = {past: (name, presents[name]) for past, name in states.items()}
        for past in kept:
            _reorder(op, past, ports)
        names = {past.name for past in kept}
        for (cache, _), (past, present) in self._paged.items():
            suffix = f"/{len(names)}" * (cache.past.name in names)
            past.names = (cache.past.name + suffix,)
            kept[past] = cache.output + suffix, present
            names.add(past.name)
        if not can_page:  # Paged attention removes beam_idx, and fails if something else still reads it.
            zero = op.cast(op.Min(op.Unsqueeze(ports.beams, [1]), 0), ElementType.INT64)
            replace_value(ports.tokens, op.Add(ports.tokens, zero))

        op = self._context.builder(graph)
        size, logits = size_builder(op, ports), op.cast(results["logits"], _FLOAT)
        outputs = results | {"logits": logits if logits.rank == 3 else op.Unsqueeze(logits, [1])}
        found = []
        for past, (name, present) in kept.items():
            if not all(map(is_known, past.shape)):
                raise Unsupported(f"the shape of its cache {past.name!r}, {past.fact}, is not known")
            found.append(state := State(past.name, name, f"{past.name}/initial"))
            shape = op.dims(*(size(_at_first(dim)) for dim in past.shape))
            outputs |= {name: present, state.initial: op.Expand(op.constant(0, past.type), shape)}
        graph.set_outputs(outputs.values(), outputs)
        prune(graph)
        graph.inputs[:] = [*ports, *kept]
        merge_duplicates(graph, Prober(graph, ports, self._context.ops).independent.__contains__)
        model.graph, model.states = graph, tuple(found)


def _at_first(dim: Dim) -> Dim:
    return dim if isinstance(dim, int) else dim.substitute({"past": 0})


def _repeated(op: Builder, x: Value, heads: int) -> Value:
    """Repeat each head in its place. The targets are constants, so that nothing reads a cache's shape."""
    times = heads // known_dim(x, 1)
    if times == 1:
        return x
    return op.Reshape(op.Expand(op.Unsqueeze(x, [2]), [1, 1, times, 1, 1]), [0, heads, -1, known_dim(x, 3)])


def _reorder(op: Builder, past: Value, ports: Ports) -> None:
    """Make a state follow the beams. Its batch may share an axis with its heads."""
    for axis, dim in enumerate(past.shape):
        if ports.batch != 1 and dim != 0 and isinstance(heads := dim // BATCH, int):
            rows = ports.beams
            if heads != 1:
                rows = op.Reshape(op.Add(op.Mul(op.Unsqueeze(rows, [1]), heads), list(range(heads))), [-1])
            replace_value(past, op.Gather(past, rows, axis=axis))
            return
