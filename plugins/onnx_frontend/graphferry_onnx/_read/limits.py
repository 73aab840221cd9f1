"""Bounds on what a small file can make the reader build. Each is far above anything real."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from graphferry.errors import InvalidModelError
from graphferry_onnx._decoders import AttributeReference, Function, GraphIterator, OperationDecoder

MAX_NESTING = 32
"""How deeply subgraphs and function calls may nest."""
MAX_EXPANSION = 500_000
"""How many nodes the calls of functions may add."""
_NAME_BYTES = 512  # Inlined names grow with each caller's. This many bytes count as one more node.

_Arguments: TypeAlias = Mapping[str, GraphIterator]


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InvalidModelError(
            f"subgraphs and function calls nest more than {MAX_NESTING} deep, or a function calls itself"
        )


class Expansion:
    """Counts the nodes that inlining would make, without making any."""

    def __init__(self, callee: Callable[[OperationDecoder], Function | None]) -> None:
        self._callee = callee
        self._operations: dict[GraphIterator, tuple[int, list[OperationDecoder]]] = {}
        self._totals: dict[object, int] = {}
        self._count = 0

    def check(
        self, operations: Iterable[OperationDecoder], arguments: _Arguments, prefix: int = 0, depth: int = 0
    ) -> None:
        """`arguments` are the graphs given to the enclosing call, and `prefix` is the length of its name."""
        for operation in operations:
            graphs = _graphs(operation.attributes, arguments)
            if function := self._callee(operation):
                given = {**_graphs(function.defaults, {}), **graphs}
                self._enter(
                    function.body, given, prefix + len(operation.name or operation.op_type) + 1, depth
                )
            else:
                for graph in graphs.values():
                    self._enter(graph, arguments, prefix, depth)

    def _enter(self, graph: GraphIterator, arguments: _Arguments, prefix: int, depth: int) -> None:
        """Count a graph. A call like an earlier one takes its total, so that none is walked twice."""
        key, before = (graph, tuple(arguments.items()), prefix, depth), self._count
        if key in self._totals:
            self._add(self._totals[key])
            return
        check_nesting(depth + 1)
        if graph not in self._operations:
            decoders = list(graph)
            operations = [decoder for decoder in decoders if isinstance(decoder, OperationDecoder)]
            constants = sum(d.info.is_constant for d in decoders if not isinstance(d, OperationDecoder))
            branching = [
                o for o in operations if self._callee(o) or any(map(_may_nest, o.attributes.values()))
            ]
            self._operations[graph] = max(1, len(operations) + constants), branching
        size, branching = self._operations[graph]
        self._add(size * (1 + prefix // _NAME_BYTES) if prefix else 0)
        self.check(branching, arguments, prefix, depth + 1)
        self._totals[key] = self._count - before

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > MAX_EXPANSION:
            raise InvalidModelError(f"its functions expand to more than {MAX_EXPANSION} nodes")


def _may_nest(attribute: object) -> bool:
    return isinstance(attribute, GraphIterator | AttributeReference)


def _graphs(attributes: Mapping[str, object], arguments: _Arguments) -> dict[str, GraphIterator]:
    bound = (
        (k, arguments.get(v.name) if type(v) is AttributeReference else v) for k, v in attributes.items()
    )
    return {key: value for key, value in bound if isinstance(value, GraphIterator)}
