"""Puts nodes in an order in which they can run."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def topological_order(
    nodes: Iterable[_Node],
    producers: Callable[[_Node], Iterable[_Node]],
    cycle_error: Callable[[list[_Node]], Exception],
) -> list[_Node]:
    """The nodes with producers first, and otherwise as they came. A cycle raises `cycle_error(its nodes)`."""
    order: dict[_Node, None] = {}
    for root in nodes:
        path = {root: iter(producers(root))} if root not in order else {}
        while path:
            for producer in path[next(reversed(path))]:
                if producer in path:
                    raise cycle_error(list(path)[list(path).index(producer) :])
                if producer not in order:
                    path[producer] = iter(producers(producer))
                    break
            else:
                order[path.popitem()[0]] = None
    return list(order)
