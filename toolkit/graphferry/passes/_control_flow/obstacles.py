"""Names the places where a rank stays open, for a backend whose runtime needs all of them."""

from collections.abc import Iterator

from graphferry.errors import Refusal
from graphferry.graph import Graph, Node
from graphferry.passes._control_flow.assumptions import free_list
from graphferry.passes._control_flow.demands import is_open
from graphferry.passes._control_flow.ranks import only_squeezes
from graphferry.passes._control_flow.states import open_states

_SQUEEZED = "a free axis is squeezed only if it has size 1"
_ADVICE = (
    "the rank of its result is known only at run time, as {}; "
    "fix the dims or the inputs that it depends on (--dim, --input, --freeze)"
)


def rank_obstacles(graph: Graph) -> Iterator[Refusal]:
    """A refusal for each input and node at which an open rank starts."""
    for value in graph.inputs:
        if is_open(value) and value.is_used:
            advice = f"give one, as in --input '{value.name}[?,?]'"
            yield Refusal(value.name, "an input", f"it declares no shape, nor is its rank implied; {advice}")
    for node in graph.walk():
        if cause := _cause(node):
            yield Refusal(node.name, node.op, _ADVICE.format(cause))


def _cause(node: Node) -> str | None:
    if any(value and is_open(value) for value in node.inputs):
        return None
    if open_states(node) and not any(inner.domain for inner in node.attributes["body"].walk()):
        return "a carried value changes its rank"
    results = [value.index for value in node.outputs if is_open(value) and value.is_used]
    if not results:
        return None
    if node.op == "If":
        ranked = [k for k in results if not any(is_open(branch.outputs[k]) for branch in node.subgraphs)]
        cause = _SQUEEZED if only_squeezes(node) else "its branches differ in rank"
        return cause if ranked else None
    if vector := free_list(node):
        return f"{vector.name!r} has a free length"
    return _SQUEEZED if node.op == "Squeeze" else None
