"""Finds tensors by name, and says what was probably meant when there is none."""

import difflib
from collections.abc import Collection, Iterable
from itertools import pairwise

from graphferry.errors import InvalidModelError
from graphferry.graph import Graph, Value

_LISTED = 12
_COMPARED = 2000  # A close look at each name of a huge graph would take many seconds.


def tensors_of(graph: Graph) -> dict[str, Value]:
    """The tensors of a graph, without those of its subgraphs, under each of their names."""
    tensors = {name: value for node in graph for value in node.outputs for name in value.names}
    tensors.update(zip(graph.output_names, graph.outputs, strict=True))
    tensors.update((name, value) for value in graph.inputs for name in value.names)
    return tensors


def no_tensor(graph: Graph, name: str, known: Collection[str]) -> InvalidModelError:
    """The error for a name that is not among the `known` tensors of a graph."""
    for node in graph.walk():
        if any(name in value.names for value in node.outputs):
            return InvalidModelError(f"{name!r} lies in a subgraph, where a model cannot be cut")
        if node.name == name and node.graph is graph:
            made = listing(value.name for value in node.outputs if value.names)
            return InvalidModelError(f"{name!r} is a node, not a tensor; it makes {made}")
    return InvalidModelError(f"the model has no tensor {name!r}{nearest(name, known)}")


def no_input(graph: Graph, name: str) -> InvalidModelError:
    names = [value.name for value in graph.inputs]
    return InvalidModelError(
        f"the model has no input {name!r}; its inputs are {listing(_ranked(name, names))}"
    )


def nearest(name: str, known: Collection[str]) -> str:
    """The end of a message: the few names that are most like one."""
    letters = set(pairwise(name))
    likely = sorted(known, key=lambda other: len(letters ^ set(pairwise(other))))
    found = difflib.get_close_matches(name, likely[:_COMPARED], cutoff=0.4)
    return f"; the nearest {'are' if found[1:] else 'is'} {listing(found)}" if found else ""


def listing(names: Iterable[str]) -> str:
    quoted = list(map(repr, names))
    more = f" and {len(quoted) - _LISTED} more" if len(quoted) > _LISTED else ""
    return (", ".join(quoted[:_LISTED]) or "none") + more


def _ranked(name: str, names: list[str]) -> list[str]:
    """A list that will be cut short has the nearest names first."""
    return difflib.get_close_matches(name, names, len(names), 0) if len(names) > _LISTED else names
