"""Makes inner tensors the inputs of a graph, and orders the inputs."""

from collections.abc import Collection, Sequence

from graphferry.errors import InvalidModelError
from graphferry.graph import Expr, Graph, Value, bounds, replace_value
from graphferry.passes._prune import prune
from graphferry.passes._shaping.names import listing


def cut_outputs(graph: Graph, outputs: dict[str, Value], kept: Collection[Value]) -> None:
    """Return other tensors. Inputs that fed only what is cut away go too, unless they are to be `kept`."""
    idle = {value for value in graph.inputs if not value.is_used}
    graph.set_outputs(outputs.values(), outputs)
    prune(graph)
    graph.inputs[:] = [value for value in graph.inputs if value.is_used or value in idle or value in kept]


def cut_input(graph: Graph, name: str, inner: Value) -> Value:
    """Feed the readers of an inner tensor, whose fact is inferred, from a new input."""
    fact = inner.fact.without_value()
    if fact.shape:  # Nothing obliges the caller to keep unnamed dims equal, as the producers did.
        dims = (_afresh(dim) if isinstance(dim, Expr) and "" in dim.symbols else dim for dim in fact.shape)
        fact = fact._replace(shape=tuple(dims))
    value = graph.add_input("", fact)
    replace_value(inner, value)
    value.names = (name,)
    return value


def _afresh(dim: Expr) -> Expr:
    low, high = bounds(dim)
    return Expr.unknown(max(low, 0), high)


def keep_only(graph: Graph, inputs: Sequence[Value]) -> None:
    """Drop all other inputs, and what only they fed. The outputs must not need them."""
    prune(graph)
    if unfed := [value for value in graph.inputs if value.is_used and value not in inputs]:
        reader = next(iter(unfed[0].consumers), None)
        raise InvalidModelError(
            f"the cut leaves {listing(value.name for value in unfed)} unfed, which the outputs still need"
            + (f", first at {reader}" if reader else "")
            + "; list it among the inputs, or cut each path that leads from it"
        )
    graph.inputs[:] = inputs


def reorder(graph: Graph, listed: Sequence[Value]) -> None:
    """Put some inputs in the order given. The others keep their places."""
    moved, order = set(listed), iter(listed)
    graph.inputs[:] = [next(order) if value in moved else value for value in graph.inputs]
