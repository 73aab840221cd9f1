"""How the inputs and outputs of a converted file differ from its source's."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Dim, ElementType, Fact, Graph, Value, bounds
from graphferry.passes._shaping import Shaping
from graphferry.plugin import Outline

SAME_PREPROCESSING = "if it was converted with --mean, --layout or the like, give the same flags to verify"
_LISTED = 4


def with_cuts(shaping: Shaping, graph: Graph, outline: Outline, label: Path) -> tuple[Shaping, list[str]]:
    """The shaping with what the file itself shows of it, and a note on each such finding.

    An inner tensor of the source at either end of the converted model shows where it was cut.
    """
    inner = {name for node in graph for value in node.outputs for name in value.names}
    found, notes = shaping.copy(), []
    if not shaping.get("outputs") and (ends := set(outline.outputs) & (inner - set(graph.output_names))):
        found["outputs"] = list(outline.outputs)
        lost = [name for name in graph.output_names if name not in outline.outputs]
        notes.append(
            f"{label} ends at the source's inner {_some(sorted(ends))}"
            + (f" and lacks {_some(lost)}: what lies between was not compared" if lost else " as well")
        )
    if not shaping.get("inputs") and (starts := inner & outline.inputs.keys()):
        found["inputs"] = list(outline.inputs)
        notes.append(f"{label} starts at the source's inner {_some(sorted(starts))}")
    if outline.states and not shaping.get("freeze"):  # A merged decoder keeps the branch with the cache.
        flags = [
            v.name for v in graph.inputs if v.fact.type is ElementType.BOOL and v.fact.static_shape == (1,)
        ]
        found["freeze"] = {name: [True] for name in flags if name not in outline.inputs}
    return found, notes


def decoder_names(graph: Graph, outline: Outline) -> dict[str, str]:
    """For a stateful decoder, GenAI's name for each input and output that had another in the source."""
    if not (outline.states and "beam_idx" in outline.inputs):
        return {}
    from graphferry.passes._states.ports import find_roles

    ports, found = _ports([value.name for value in graph.inputs], outline), {}
    with contextlib.suppress(Unsupported):
        roles = find_roles(graph, [value for value in graph.inputs if value.name not in ports])
        found = {name: role for role, name in roles.items() if name not in outline.inputs}
    lost = [n for n in graph.output_names if n not in outline.outputs and not _is_state(n, outline)]
    return found | ({lost[0]: "logits"} if lost and "logits" not in graph.output_names else {})


def renamed_inputs(graph: Graph, outline: Outline, label: Path, known: Mapping[str, str]) -> dict[str, str]:
    """The file's name for each further input that it has under another. It raises if one is not there."""
    names = [known.get(value.name, value.name) for value in graph.inputs]
    lost = [name for name in _ports(names, outline) if name not in outline.inputs]
    new = [name for name in outline.inputs if name not in names]
    if len(lost) > len(new):
        raise InvalidModelError(
            f"{label} lacks the inputs {lost}; if they were frozen or cut off, "
            "give the same --freeze, --input and --output as to convert"
        )
    return dict(zip(lost, new, strict=False))


def check_preprocessing(graph: Graph, outline: Outline, label: Path) -> None:
    """Raise if the file takes an image in another type or layout, which one array cannot give to both."""
    for value in graph.inputs:
        own, theirs = value.fact, outline.inputs.get(value.name)
        if theirs and _is_another_image(own, theirs):
            raise InvalidModelError(
                f"in {label} the input {value.name!r} is {theirs}, not {own}; {SAME_PREPROCESSING}"
            )


def changes(graph: Graph, outline: Outline, label: Path) -> Iterator[str]:
    """A note on each change that could surprise a program which was written for the source."""
    inputs = [value.name for value in graph.inputs]
    for kind, ours, theirs in (
        ("inputs", inputs, outline.inputs),
        ("outputs", graph.output_names, outline.outputs),
    ):
        if new := [name for name in theirs if name not in ours]:
            yield f"{label} has the {kind} {_some(new)}, which the source has not"
        before, after = (
            [n for n in dict.fromkeys(ours) if n in theirs],
            [n for n in dict.fromkeys(theirs) if n in ours],
        )
        if moved := [(a, b) for a, b in zip(before, after, strict=True) if a != b]:
            yield f"the {kind} of {label} are in another order: {moved[0][1]!r} is where {moved[0][0]!r} was"
    reshaped = [
        f"{value.name!r} is {outline.inputs[value.name]}, not {value.fact}"
        for value in graph.inputs
        if value.name in outline.inputs and _is_reshaped(value, outline)
    ]
    if reshaped:
        yield f"in {label} the input {'; '.join(reshaped[:_LISTED])}"
    if outline.states:
        yield f"{label} keeps {len(outline.states)} inputs as state, which was set and read back"


def shape_for(value: Value, outline: Outline | None) -> Sequence[Dim] | None:
    """An input's shape, with the dims that the conversion fixed or bounded."""
    fact = outline.inputs.get(value.name) if outline else None
    own, theirs = value.fact.shape, fact.shape if fact else None
    if own is None or theirs is None or len(own) != len(theirs):
        return own if theirs is None else theirs
    return [b if _is_tighter(b, a) else a for a, b in zip(own, theirs, strict=True)]


def _ports(names: Sequence[str], outline: Outline) -> list[str]:
    """Those of the source's inputs that have not become state."""
    held = {max((n for n in names if state.startswith(n)), key=len, default="") for state in outline.states}
    return [name for name in names if name not in held]


def _is_state(output: str, outline: Outline) -> bool:
    return any(state.endswith(output) for state in outline.states)


def _is_reshaped(value: Value, outline: Outline) -> bool:
    own, theirs = value.fact.shape, outline.inputs[value.name].shape
    return own is not None and theirs is not None and list(map(bounds, own)) != list(map(bounds, theirs))


def _is_another_image(own: Fact, theirs: Fact) -> bool:
    """Whether two images differ in type, or the channels are first in one and last in the other."""
    a, b = own.shape or (), theirs.shape or ()
    if not (own.type and theirs.type and len(a) == len(b) == 4):
        return False
    has_moved = any(isinstance(a[old], int) and a[old] == b[new] != b[old] for old, new in ((1, 3), (3, 1)))
    return own.type is not theirs.type or has_moved


def _is_tighter(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) or (
        not isinstance(b, int) and (bounds(a)[0] > bounds(b)[0] or bounds(a)[1] < bounds(b)[1])
    )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, names[:_LISTED])) + more
