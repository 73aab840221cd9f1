"""Finds inputs that take each side of an If."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from graphferry._verify._seeding import compared_with
from graphferry._verify._subjects import Arrays, Subject
from graphferry.errors import InvalidModelError
from graphferry.graph import Array, Graph, Node, Value

_MOST_TRIES = 40
_OTHER_SHAPES = 6


class Branches:
    """The Ifs that the inputs decide, and which of their sides have been taken."""

    def __init__(self, graph: Graph, source: Subject) -> None:
        self._source = source
        self._conditions: dict[str, Node] = {}
        deciders: list[Value] = []
        hidden: list[Value] = []  # A runtime cannot show the conditions in a body.
        for node in graph:
            if (condition := _open_condition(node)) and _inputs_behind([condition]):
                self._conditions[condition.name] = node
                deciders.append(condition)
            hidden += _deciding_operands(node)
        self._settings = [value for value in _inputs_behind(hidden) if value.fact.static_shape in ((), (1,))]
        self._deciders = _inputs_behind(deciders)
        self._taken: set[tuple[str, bool]] = set()

    def take(self, inputs: Arrays) -> bool:
        """Note the sides that inputs take, and say whether one is new."""
        sides = self._sides(inputs) - self._taken
        self._taken |= sides
        return bool(sides)

    def others(
        self, first: Arrays, seeded: Iterable[Arrays], run: Callable[[Arrays], Arrays]
    ) -> Iterator[tuple[Arrays, Arrays]]:
        """Sets of inputs that take sides which `first` does not, each with the outputs from `run`."""
        self.take(first)
        bases = itertools.chain([first], itertools.islice(seeded, _OTHER_SHAPES))
        varied = (inputs for base in bases for inputs in (base, *_variants(base, self._deciders)))
        for inputs in itertools.islice(varied, 1, _MOST_TRIES) if self.untaken() else ():
            try:
                if self._sides(inputs) - self._taken:
                    outputs = run(inputs)
                    self.take(inputs)
                    yield inputs, outputs
            except InvalidModelError:
                continue
            if not self.untaken():
                break
        for inputs in itertools.islice(_variants(first, self._settings), _OTHER_SHAPES):
            try:
                outputs = run(inputs)
            except InvalidModelError:
                continue
            yield inputs, outputs

    def untaken(self) -> list[str]:
        """Each side that no inputs took."""
        return [
            f"the {'then' if side else 'else'} branch of {node}"
            for name, node in self._conditions.items()
            for side in (True, False)
            if (name, side) not in self._taken
        ]

    def _sides(self, inputs: Arrays) -> set[tuple[str, bool]]:
        inner = [name for name in self._conditions if name not in inputs]
        found = {**inputs, **(self._source.run(inputs, inner) if inner else {})}
        return {(name, bool(found[name].any())) for name in self._conditions if name in found}


def _open_condition(node: Node) -> Value | None:
    condition = node.inputs[0] if node.op == "If" else None
    return condition if condition and condition.fact.value is None else None


def _deciding_operands(node: Node) -> list[Value]:
    """The captured operands on which an If in one of a node's bodies depends."""
    found: list[Value | None] = []
    for body in node.subgraphs:
        deciders = [v for inner in body for v in (_open_condition(inner), *_deciding_operands(inner)) if v]
        places = [body.inputs.index(value) - len(body.inputs) for value in _inputs_behind(deciders)]
        found += [node.inputs[place] for place in places if place >= -node.captures]
    return [value for value in found if value]


def _inputs_behind(values: list[Value]) -> list[Value]:
    """The inputs of their graph on which values depend, the nearest first."""
    found, seen = list(dict.fromkeys(values)), set(values)
    for value in found:
        for operand in value.node.inputs if value.node else ():
            if operand and operand not in seen:
                seen.add(operand)
                found.append(operand)
    return [value for value in found if value.node is None]


def _variants(inputs: Arrays, values: list[Value]) -> Iterator[Arrays]:
    """The inputs with one of `values` changed."""
    for value in values:
        array = inputs[value.name]
        for other in _other_values(value, array):
            if not np.array_equal(other := np.broadcast_to(other, array.shape).astype(array.dtype), array):
                yield {**inputs, value.name: other}


def _other_values(value: Value, array: Array) -> list[Array | float]:
    if array.dtype.kind == "b":
        return [~array, True, False]
    if array.dtype.kind == "f":
        return [-np.abs(array), np.abs(array), array * 100, array / 100, 0]
    if array.dtype.kind in "iu":
        larger: list[Array | float] = [array + 1, 100] if array.size == 1 else []
        return [*compared_with(value), array // 2, 0, *larger]
    return []
