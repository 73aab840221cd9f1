"""Rewrites a decoder-only language model into the form that runtimes with a paged cache take.

Its inputs become input_ids, attention_mask, position_ids and beam_idx. Paged attention puts every token
on the batch axis, and drops the mask. So a model for which that would be wrong gets a form that it
cannot load.
"""

from collections.abc import Iterable, Mapping, Sequence

from graphferry.errors import Unsupported
from graphferry.graph import Fact, Graph, Model, Node, Value
from graphferry.passes._states.caches import derived_caches, find_caches, find_fixed_states
from graphferry.passes._states.layers import Layer, append_rows, check_first_branch, normalize, read_layers
from graphferry.passes._states.merged import Branches
from graphferry.passes._states.ports import (
    MASK,
    Ports,
    bind_caches,
    bind_ports,
    find_roles,
    table_rows,
)
from graphferry.passes._states.positions import read_positions
from graphferry.passes._states.probes import Prober
from graphferry.passes._states.rebuild import Rewriter
from graphferry.passes._states.recurrent import listed
from graphferry.passes._states.stacks import unstack_ports
from graphferry.rewrite._context import PassContext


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
    fixed = {graph.value(name): output for name, output in pairs.items()}
    states = fixed | {cache.past: cache.output for cache in caches}
    roles = find_roles(graph, states)
    ports = bind_ports(graph, roles, list(states), ops)
    for state in fixed:
        state.fact = Fact(
            state.type, tuple(dim if isinstance(dim, int) else ports.batch for dim in state.shape)
        )
    bind_caches(graph, caches, ports.batch, ops)
    normalize(graph, ports, context)
    scattered = append_rows(graph, find_caches(graph), ports, context)
    results = _results(graph, ports, states.values())
    layers = _checked_layers(branches, ports, roles, states, context)

    rewriter = Rewriter(graph, ports, context)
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


def _checked_layers(
    branches: Branches, ports: Ports, roles: dict[str, str], states: Iterable[Value], context: PassContext
) -> list[Layer]:
    """Read the layers. In a merged model the other branch takes the prompt, and must mask it alike."""
    graph, first, ops = branches.cached, branches.first, context.ops
    caches = [part for cache in find_caches(graph) for part in (cache, *derived_caches(cache, ops))]
    prober = Prober(graph, ports, ops)
    if not first:
        return read_layers(graph, caches, prober)
    layers = read_layers(graph, caches, prober, lambda sizes: sizes.length == 1)
    its_ports = bind_ports(first, roles, [first.value(state.name) for state in states], ops)
    normalize(first, its_ports, context)
    check_first_branch(layers, prober, first, Prober(first, its_ports, ops))
    return layers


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
    extras = ""
    if windows:
        extras += f", with a window of {windows}"
    if any(mask.slopes for mask in masks):
        extras += ", with ALiBi"
    caution = ". With a GenAI before 2026.4, pass ATTENTION_BACKEND=SDPA, or that may be ignored"
    return f"its masks are causal{extras}{caution if extras else ''}"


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
