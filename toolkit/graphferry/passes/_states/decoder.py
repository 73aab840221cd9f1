"""Rewrites a decoder-only language model into the form that runtimes with a paged cache take.

Its inputs become input_ids, attention_mask, position_ids and beam_idx. Each cache is reordered by
beam_idx, extended by Concat, and read by one Attention whose heads are repeated in plain sight.

Paged attention puts every token on the batch axis, and drops the mask. So a model for which that would
be wrong is made to read beam_idx elsewhere too, and then cannot be loaded that way.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Fact, Graph, Model, Node, State, Value, replace_value
from graphferry.opset import Builder, known_dim
from graphferry.opset._standard.attention import masked_attention
from graphferry.passes._fusion.views import View
from graphferry.passes._prune import prune
from graphferry.passes._states.caches import Cache, derived_caches, find_caches, find_fixed_states
from graphferry.passes._states.layers import Layer, append_rows, check_first_branch, normalize, read_layers
from graphferry.passes._states.masks import Causal, build_mask, hide_padding
from graphferry.passes._states.merged import Branches
from graphferry.passes._states.ports import (
    BATCH,
    LENGTH,
    MASK,
    PAST,
    Ports,
    bind_caches,
    bind_ports,
    find_roles,
    is_known,
    table_rows,
)
from graphferry.passes._states.positions import read_positions
from graphferry.passes._states.probes import Prober
from graphferry.passes._states.recurrent import listed
from graphferry.passes._states.sizes import merge_duplicates, size_builder
from graphferry.passes._states.stacks import unstack_ports
from graphferry.plugin import PassContext

_FLOAT, _SWAP = ElementType.FLOAT, (0, 2, 1, 3)


def convert_decoder(model: Model, branches: Branches, pairs: Mapping[str, str], context: PassContext) -> None:
    """Make `branches.cached` the model's graph. `pairs` are further states, such as a convolution's.

    For any other kind of model this raises Unsupported, and the model stays as it was.
    """
    graph, ops = branches.cached, context.ops
    for branch in filter(None, [graph, branches.first]):
        unstack_ports(branch, ops, [*pairs, *pairs.values()])
    caches = find_caches(graph)
    if not caches:
        raise Unsupported("no output is an input with rows appended")
    pasts = {cache.past.name for cache in caches}
    pairs = {a: b for a, b in pairs.items() if a not in pasts} or find_fixed_states(graph, caches)
    states = {graph.value(name): output for name, output in pairs.items()}
    states |= {cache.past: cache.output for cache in caches}
    roles = find_roles(graph, states)
    ports = bind_ports(graph, roles, list(states), ops)
    for state in states.keys() - {cache.past for cache in caches}:
        shape = tuple(dim if isinstance(dim, int) else ports.batch for dim in state.shape)
        state.fact = Fact(state.type, shape)
    bind_caches(graph, caches, ports.batch, ops)
    normalize(graph, ports, context)
    scattered = append_rows(graph, find_caches(graph), ports, context)
    caches = [part for cache in find_caches(graph) for part in (cache, *derived_caches(cache, ops))]
    prober = Prober(graph, ports, ops)
    results = _results(graph, ports, states.values())
    if first := branches.first:  # The other branch takes the prompt, so this one may lack a causal mask.
        layers = read_layers(graph, caches, prober, lambda sizes: sizes.length == 1)
        its_ports = bind_ports(first, roles, [first.value(state.name) for state in states], ops)
        normalize(first, its_ports, context)
        check_first_branch(layers, prober, first, Prober(first, its_ports, ops))
    else:
        layers = read_layers(graph, caches, prober)

    rewriter = _Rewriter(graph, ports, context)
    needed = _needed(results.values(), layers)
    states = {past: name for past, name in states.items() if past in needed}
    # What else carries the past may count places or hide padding in its own way, which must then stay.
    counted = "" if states else read_positions(graph, needed, ports, ops)
    obstacle = _obstacle(layers, states) or counted
    if ports.batch == 1 and not obstacle:
        obstacle = rewriter.free_batch(results)
    own_padding = MASK in roles and not scattered
    for layer in layers:
        rewriter.rebuild(layer, own_padding)
    rewriter.finish(model, results, states, can_page=not obstacle)

    counts_padding = counted or not all(layer.mask for layer in layers)
    if (states and not own_padding) or (counts_padding and MASK not in roles):
        context.warn("the model may not hide padding, so give it no batch of prompts that differ in length")
    if renamed := [f"{name} is now {role}" for role, name in roles.items() if name != role]:
        context.note(f"By their use in the graph, {', '.join(renamed)}")
    if pairs:
        context.note(f"Besides the caches, these are state: {listed([f'{a}={b}' for a, b in pairs.items()])}")
    context.note(
        f"{len(model.states) - len(pairs)} caches are state. "
        + (
            f"Paged attention will not load the model, so GenAI uses its SDPA backend: {obstacle}"
            if obstacle
            else f"Both of GenAI's attention backends run the model: {_summary(layers)}"
        )
    )


def _results(graph: Graph, ports: Ports, states: Iterable[str]) -> dict[str, Value]:
    """The outputs that stay, the logits first."""
    hidden, rows = set(states), table_rows(ports.tokens)
    results = {
        name: y for name, y in zip(graph.output_names, graph.outputs, strict=True) if name not in hidden
    }
    for name, y in sorted(results.items(), key=lambda item: item[0] != "logits"):
        width = y.fact.shape[-1] if y.fact.shape and y.rank in (2, 3) and y.type.is_float else None
        if width and (name == "logits" or (isinstance(width, int) and abs(width - rows) <= rows // 8)):
            return {"logits": results.pop(name), **results}
    raise Unsupported(f"no output has a score for each of its {rows} tokens")


def _obstacle(layers: Sequence[Layer], others: Iterable[Value]) -> str:
    """Why paged attention would go wrong, if it would."""
    for layer in layers:
        if not layer.caches:
            return f"{layer.node} does not read its keys and values straight from caches"
        if not layer.mask:
            return f"the mask of {layer.node} is not known to be causal, since {layer.flaw}"
        if layer.mask.window and layer.mask.slopes:
            return f"{layer.node} has both a window and ALiBi"
        if layer.node.attributes.get("softcap"):
            return f"{layer.node} caps its scores"
    return next((f"{past.name!r} is read by something other than plain attention" for past in others), "")


def _summary(layers: Sequence[Layer]) -> str:
    masks = [layer.mask for layer in layers if layer.mask]
    windows = " or ".join(map(str, sorted({mask.window for mask in masks if mask.window})))
    has_slopes = any(mask.slopes for mask in masks)
    return (
        "its masks are causal" + f", with a window of {windows}" * bool(windows) + ", with ALiBi" * has_slopes
    )


class _Rewriter:
    """Edits a decoder whose layers have been read."""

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
        if not can_page:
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


def _needed(results: Iterable[Value], layers: Sequence[Layer]) -> set[Value]:
    """The values that the results will still depend on once the layers are rebuilt."""
    operands: dict[Node, Sequence[Value | None]] = {}
    for node, caches, mask, _ in layers:
        q, k, v, bias = node.inputs
        new = [cache.new for cache, _ in caches]
        operands[node] = [q, None if mask else bias, *(new if caches else (k, v))]
    queue = list(results)
    found = set(queue)
    for value in queue:
        fresh = {x for x in operands.get(value.node, value.node.inputs) if x} - found if value.node else set()
        found |= fresh
        queue += fresh
    return found
