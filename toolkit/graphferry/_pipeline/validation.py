"""Catches the slips that a graph made or edited by hand can have, before anything builds on them."""

from collections.abc import Iterator, Mapping
from typing import Any

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Expr, Fact, Graph, Model, Value

_DEEPEST = 32


def checked_copy(model: Model) -> Model:
    """A caller's model as the toolkit's own, with a name for each node, so that errors can point at it."""
    check_graph(model.graph)
    model = model.copy()
    model.metadata = dict(_flat_texts(model.metadata, "", _DEEPEST))
    for position, node in enumerate(model.graph.walk()):
        node.name = node.name or f"{node.op_type}_{position}"
    return model


def _flat_texts(metadata: Mapping[Any, Any], prefix: str, room: int) -> Iterator[tuple[str, str]]:
    """Metadata as files hold it. Nested keys are joined by dots, and a value that is not text is JSON."""
    import json

    for key, value in metadata.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping) and room:
            yield from _flat_texts(value, f"{name}.", room - 1)
            continue
        try:
            text = (
                value if isinstance(value, str) else json.dumps(value, default=lambda array: array.tolist())
            )
        except (AttributeError, RecursionError, TypeError, ValueError):
            problem = f"the metadata {name[:80]!r} is a {type(value).__name__} that cannot be written as text"
            raise InvalidModelError(f"{problem}; give a string") from None
        yield name, text


def check_graph(graph: Graph) -> None:
    """Raise InvalidModelError unless the ports are well formed and the nodes are in order."""
    for value in graph.inputs:
        if not _is_fact(value.fact):
            raise InvalidModelError(
                f"the fact of the input {value.name!r} must have an ElementType and a tuple of integers "
                'and symbols, as in Fact(ElementType.FLOAT, (Expr.symbol("batch"), 3))'
            )
    if len(graph.output_names) != len(graph.outputs):
        raise InvalidModelError(f"it has {len(graph.outputs)} outputs, but the names {graph.output_names}")
    ports: dict[tuple[str, str], Value] = {}
    inputs = [("inputs", value.name, value) for value in graph.inputs]
    outputs = [("outputs", *pair) for pair in zip(graph.output_names, graph.outputs, strict=True)]
    for kind, name, value in inputs + outputs:
        if name and ports.setdefault((kind, name), value) is not value:
            raise InvalidModelError(f"two different {kind} are named {name!r}")
    _check_order(graph)


def _is_fact(fact: object) -> bool:
    return (
        isinstance(fact, Fact)
        and isinstance(fact.type, ElementType | None)
        and isinstance(fact.shape, tuple | None)
        and all(isinstance(dim, Expr) or (isinstance(dim, int) and dim >= 0) for dim in fact.shape or ())
    )


def _check_order(graph: Graph) -> None:
    made = {None, *graph.inputs}
    for node in graph:
        if not made.issuperset(node.inputs):
            raise InvalidModelError(f"{node} reads a value that is not made before it in the same graph")
        made.update(node.outputs)
        for subgraph in node.subgraphs if node.attributes else ():
            _check_order(subgraph)
    if not made.issuperset(graph.outputs):
        raise InvalidModelError(f"the graph {graph.name!r} returns a value that is not made in it")
