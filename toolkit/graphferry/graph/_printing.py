"""Prints a graph as text, one line for each node. No weight is read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from graphferry.graph._graph import Graph, Node, Value

_SHOWN_ELEMENTS = 8


def graph_text(graph: Graph) -> str:
    """The text of a graph. Values with no name, or a repeated one, are numbered."""
    return "\n".join(_Printer().graph(graph, f"graph {graph.name}".rstrip()))


class _Printer:
    def __init__(self) -> None:
        self._labels: dict[Value | None, str] = {None: "_"}
        self._taken: set[str] = set()

    def graph(self, graph: Graph, title: str) -> Iterator[str]:
        yield f"{title}({', '.join(map(self._declared, graph.inputs))}):"
        for node in graph:
            yield from (f"  {line}" for line in self._node(node))
        yield f"  return {', '.join(map(self._label, graph.outputs))}"

    def _node(self, node: Node) -> Iterator[str]:
        results, subgraphs = ", ".join(map(self._declared, node.outputs)), node.subgraphs
        if node.is_constant and not node.inputs:
            yield f"{results} = {_constant(node)}"
            return
        bodies = {key: value for key, value in node.attributes.items() if any(value is g for g in subgraphs)}
        attributes = (f"{key}={value!s:.60}" for key, value in node.attributes.items() if key not in bodies)
        yield f"{results} = {node.op}({', '.join([*map(self._label, node.inputs), *attributes])})"
        for key, body in bodies.items():
            yield from (f"  {line}" for line in self.graph(body, key))

    def _declared(self, value: Value) -> str:
        return f"{self._label(value)}: {value.fact}"

    def _label(self, value: Value | None) -> str:
        if value is not None and value not in self._labels:
            name = value.names[0] if value.names else ""
            self._labels[value] = name if name and name not in self._taken else f"{name}%{len(self._labels)}"
            self._taken.add(name)
        return self._labels[value]


def _constant(node: Node) -> str:
    tensor = node.outputs[0].fact.value
    if tensor and tensor.size <= _SHOWN_ELEMENTS and isinstance(tensor.storage, np.ndarray):
        return str(tensor.storage.tolist())
    return "Constant" if node.op == "Constant" else "postponed"
