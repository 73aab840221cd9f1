"""Makes states of pairs of ports, in any model. Nothing else about the model changes."""

from collections.abc import Mapping

from graphferry.errors import Unsupported, UsageError
from graphferry.graph import Dim, Expr, Fact, Graph, Model, State, Value, replace_value
from graphferry.opset import Builder, known_dim
from graphferry.passes._states.caches import Cache, find_caches
from graphferry.passes._states.merged import Branches
from graphferry.rewrite._context import PassContext


def keep_states(model: Model, branches: Branches, pairs: Mapping[str, str], context: PassContext) -> None:
    """Make states of `pairs`, or if there are none, of the caches. Each starts empty, or as zeros."""
    graph = model.graph
    caches = {cache.past.name: cache for cache in find_caches(branches.cached)}
    pairs = dict(pairs or {name: cache.output for name, cache in caches.items()})
    if not pairs:
        raise Unsupported(
            "--stateful found no cache, which is an input that the model returns with rows appended. "
            f"Name the pairs, as in --stateful INPUT=OUTPUT. {describe_ports(graph)}"
        )
    op = Builder(graph, context.ops, next(iter(graph), None))
    memories: dict[str, str] = {}
    if branches.first and caches.keys() <= pairs.keys():
        _set_flag(op, branches, next(iter(caches.values())))
        memories = _keep_memories(graph, branches, pairs)
    pairs |= memories
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    others = [value for value in graph.inputs if value.name not in pairs and value.fact.shape]
    for past in [value for value in graph.inputs if value.name in pairs]:
        present = outputs[pairs[past.name]]
        if past.name in memories:
            sizes: list[int | Value] = [dim if isinstance(dim, int) else 0 for dim in past.shape]
        else:
            sizes = _first_sizes(op, past, present, caches.get(past.name), others, context)
        model.states += (state := State(past.name, pairs[past.name], f"{past.name}/initial"),)
        outputs[state.initial] = op.Expand(op.constant(0, past.type), op.dims(*sizes))
    graph.set_outputs(outputs.values(), outputs)
    context.note(f"State, which reset_state() clears: {listed(list(pairs))}")


def _set_flag(op: Builder, branches: Branches, cache: Cache) -> None:
    """Let a merged model see for itself whether it has a past."""
    flag, past = op.graph.value(branches.flag), op.graph.value(cache.past.name)
    choice = op.call("Greater" if branches.has_past else "Equal", op.dim(past, cache.axis), 0)
    replace_value(flag, op.Reshape(choice, op.dims([known_dim(flag, k) for k in range(flag.rank)])))
    op.graph.inputs.remove(flag)


def _keep_memories(graph: Graph, branches: Branches, pairs: Mapping[str, str]) -> dict[str, str]:
    """Pair what a merged model computes only in its first run, such as the keys of an encoder's output.

    Later runs read those as inputs and return placeholders. They now return what they read.
    """
    first, cached = branches.first or graph, branches.cached
    unread = {value.name for value in first.inputs if not value.is_used}
    inputs = [x.name for x in cached.inputs if x.name in unread and x.name not in pairs and x.is_used]
    outputs = [name for name, y in zip(cached.output_names, cached.outputs, strict=True) if y.fact.value]
    found = dict(zip(inputs, outputs, strict=True)) if len(inputs) == len(outputs) else {}
    for past, present in ((graph.value(a), graph.value(b)) for a, b in found.items()):
        if not (node := present.node) or node.op != "If" or past not in node.inputs:
            raise Unsupported(f"its If does not both read {past.name!r} and give {present.name!r}")
        body = node.attributes["then_branch" if branches.has_past else "else_branch"]
        results = list(body.outputs)
        results[present.index] = body.inputs[node.inputs.index(past) - len(node.inputs)]
        body.set_outputs(results, body.output_names)
    return found


def _first_sizes(
    op: Builder, past: Value, present: Value, cache: Cache | None, others: list[Value], context: PassContext
) -> list[int | Value]:
    """The shape of a state in the first run. A free dim is 0 if it grows, or else that of another input."""
    if past.fact.shape is None:
        raise UsageError(f"the state {past.name!r} has no shape; give it one with --input")
    after = (cache.new if cache else present).fact.shape or past.shape
    if present.fact.type not in (None, past.type) or len(after) != past.rank:
        raise _mismatch(past, present)
    sources = {dim: (value, axis) for value in others[::-1] for axis, dim in enumerate(value.shape)}
    by_name = {dim.name: place for dim, place in sources.items() if isinstance(dim, Expr) and dim.name}
    sizes: list[int | Value] = []
    shape: list[Dim] = list(past.shape)
    batch = (others[0], 0) if others and not isinstance(others[0].shape[0], int) else None
    for axis, (dim, later) in enumerate(zip(past.shape, after, strict=True)):
        if isinstance(dim, int):
            if isinstance(later, int) and later != dim:
                raise _mismatch(past, present)
            sizes.append(dim)
        elif cache and axis == cache.axis:
            sizes.append(0)
        elif isinstance(later, int):
            sizes.append(later)
            shape[axis] = later
        elif place := by_name.get(dim.name or "") or sources.get(later):
            sizes.append(op.dim(*place))
        elif batch and sum(not isinstance(size, int) for size in past.shape) - bool(cache) == 1:
            context.note(
                f"Axis {axis} of the state {past.name!r} starts with the batch size of {batch[0].name!r}"
            )
            sizes.append(op.dim(*batch))
        else:
            raise UsageError(
                f"axis {axis} of the state {past.name!r}, {past.fact}, needs a size; give it with --input"
            )
    past.fact = Fact(past.type, tuple(shape))
    return sizes


def _mismatch(past: Value, present: Value) -> UsageError:
    return UsageError(
        f"the input {past.name!r}, {past.fact}, cannot be fed from {present.name!r}, {present.fact}"
    )


def describe_ports(graph: Graph) -> str:
    """A sentence that lists a model's inputs and outputs."""
    inputs = [f"{value.name} {value.fact}" for value in graph.inputs]
    return f"Its inputs are {listed(inputs)}, and its outputs {listed(graph.output_names)}"


def listed(items: list[str]) -> str:
    return ", ".join(items[:6]) + f" and {len(items) - 6} more" * (len(items) > 6)
