"""The passes that turn caches and other recurrent ports into `Model.states`."""

import re
from collections import Counter
from dataclasses import replace

from graphferry.errors import Unsupported, UsageError
from graphferry.graph import Graph, Model
from graphferry.passes._states.caches import find_caches
from graphferry.passes._states.decoder import convert_decoder
from graphferry.passes._states.merged import split_branches
from graphferry.passes._states.recurrent import describe_ports, keep_states
from graphferry.rewrite._context import PassContext

_YES, _NO = ("true", "yes", "1"), ("", "false", "no", "0")


def make_stateful(model: Model, context: PassContext) -> bool:
    """Make states of the pairs that the option names, or else of the caches that the graph shows."""
    text = context.options["stateful"]
    if text.strip().lower() in _NO:
        return False
    pairs = _parse_pairs(text, model.graph)
    if not pairs:
        if model.states:
            return False
        try:
            return _as_decoder(model, {}, context)
        except Unsupported as reason:
            context.note(f"The model keeps its other inputs, and is not one for GenAI: {reason}")
    keep_states(model, split_branches(model.graph, context.ops), pairs, context)
    return True


def make_decoder(model: Model, context: PassContext) -> bool:
    """Convert a language model, and refuse any other."""
    try:
        return _as_decoder(model, _parse_pairs(context.options["stateful"], model.graph), context)
    except Unsupported as reason:
        count = len(find_caches(split_branches(model.graph, context.ops).cached))
        raise Unsupported(
            f"it is not a decoder with a cache that GenAI can run: {reason}.\n"
            "Looked for: token ids, optionally a mask and positions, logits, and past keys and values that "
            "it returns with rows appended (with optimum, export --task text-generation-with-past).\n"
            f"Found: {count} caches. {describe_ports(model.graph)}"
        ) from None


def expose_states(model: Model, context: PassContext) -> bool:
    """For a format with no state: leave the ports. A first value stays an output unless it is zeros."""
    graph, initial = model.graph, {state.initial: state.input for state in model.states if state.initial}
    kept = []
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        if name in initial:
            if value.fact.uniform == 0 or 0 in (value.fact.shape or ()):
                continue
            context.warn(f"the state {initial[name]!r} must start as the output {name!r}, not as zeros")
        kept.append((value, name))
    graph.set_outputs([value for value, _ in kept], [name for _, name in kept])
    input, output, _ = model.states[0]
    context.note(f"The format has no state, so feed outputs back to inputs, such as {output!r} to {input!r}")
    return True


def _as_decoder(model: Model, pairs: dict[str, str], context: PassContext) -> bool:
    counts: list[str] = []  # They hold only if the attempt succeeds.
    convert_decoder(
        model, split_branches(model.graph, context.ops), pairs, replace(context, count=counts.append)
    )
    for name in counts:
        context.count(name)
    return True


def _parse_pairs(text: str, graph: Graph) -> dict[str, str]:
    """The output for each input in `a=b,c=d`."""
    words = re.split(r"[,;\s]+", re.sub(r"\s*=\s*", "=", text))
    pairs = [word.partition("=")[::2] for word in words if word.lower() not in _YES + _NO]
    inputs = {value.name for value in graph.inputs}
    for name, output in pairs:
        if not output:
            raise UsageError(f"--stateful takes pairs such as INPUT=OUTPUT, not {name!r}")
        if name not in inputs or output not in graph.output_names:
            missing = f"input {name!r}" if name not in inputs else f"output {output!r}"
            raise UsageError(
                f"--stateful {name}={output}: the model has no {missing}. {describe_ports(graph)}"
            )
    for side in [name for name, _ in pairs], [output for _, output in pairs]:
        if repeated := [name for name, count in Counter(side).items() if count > 1]:
            raise UsageError(f"--stateful names {repeated[0]!r} twice")
    if pairs and len(pairs) == len(graph.outputs):
        raise UsageError("--stateful would leave the model with no output")
    return dict(pairs)
