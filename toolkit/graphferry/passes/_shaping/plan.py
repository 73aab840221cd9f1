"""The shaping options, read against one graph, and the order in which they are applied."""

from __future__ import annotations

from dataclasses import dataclass

from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Array, Dim, ElementType, Graph, Tensor, Value
from graphferry.opset import OpSet, infer_facts
from graphferry.passes._shaping import bind, cut, names, syntax
from graphferry.passes._shaping.arguments import Shaping
from graphferry.passes._shaping.freeze import freeze

_NO_PATH = (
    "\n  --output names a tensor. The file to write comes second: graphferry convert SOURCE DESTINATION"
)


@dataclass(frozen=True)
class Plan:
    """What is asked for. Every name in it is known to the graph."""

    dims: dict[str, Dim]
    inputs: list[str]
    """The tensors that are listed as inputs, in order."""
    shapes: dict[str, syntax.Spans]
    types: dict[str, ElementType]
    outputs: list[str]
    frozen: dict[str, Array]

    @staticmethod
    def of(graph: Graph, shaping: Shaping) -> Plan:
        """Read the options. The graph is not changed."""
        tensors = names.tensors_of(graph)
        dims, frozen = syntax.parse_dims(shaping.get("dims")), syntax.parse_freeze(shaping.get("freeze"))
        outputs = syntax.parse_outputs(shaping.get("outputs"), tensors)
        entries = syntax.parse_inputs(shaping.get("inputs"), tensors)
        inputs = [entry.name for entry in entries]
        if "" in inputs:
            inputs = _by_position(graph, len(entries), frozen)
        free = inputs or [value.name for value in graph.inputs if value.name not in frozen]
        shapes = syntax.parse_input_shape(shaping.get("input_shape"), free)
        for name in (*inputs, *outputs):
            if name not in tensors:
                raise InvalidModelError(
                    f"{names.no_tensor(graph, name, tensors)}{_NO_PATH * (name in outputs)}"
                )
        for name in (*frozen, *(name for name in shapes if name not in inputs)):
            if name not in tensors or tensors[name].node:
                raise names.no_input(graph, name)
        if len({tensors[name] for name in inputs}) < len(inputs):
            raise InvalidModelError(f"two of {names.listing(inputs)} are names of one tensor")
        for name, (_, shape, _) in zip(inputs, entries, strict=True):
            if shape is not None and shapes.setdefault(name, shape) != shape:
                raise UsageError(f"{name!r} is given two shapes")
        types = {name: entry.type for name, entry in zip(inputs, entries, strict=True) if entry.type}
        return Plan(bind.resolve(dims, bind.symbols_of(graph)), inputs, shapes, types, outputs, frozen)

    def apply(self, graph: Graph, ops: OpSet) -> dict[str, Tensor]:
        """Shape the graph, and return the values of the frozen inputs.

        The outputs are cut before any fact is inferred, so a new shape need not suit what is cut away.
        """
        tensors = names.tensors_of(graph)
        for value in graph.inputs:
            self._declare(value)
        named = {name: tensors[name] for name in (*self.inputs, *self.shapes, *self.frozen)}
        if self.outputs:
            cut.cut_outputs(graph, {name: tensors[name] for name in self.outputs}, set(named.values()))
        constants = {name: freeze(graph, named.pop(name), array) for name, array in self.frozen.items()}
        if any(value.node for value in named.values()):
            self._cut_inputs(graph, named, ops)
        else:
            cut.reorder(graph, [named[name] for name in self.inputs if name in named])
        return constants

    def _declare(self, value: Value) -> None:
        """Give an input, old or new, what the options say of it."""
        if type := self.types.get(value.name):
            bind.set_type(value, type)
        if value.name in self.shapes:
            bind.set_shape(value, self.shapes[value.name])
        bind.bind(value, self.dims)

    def _cut_inputs(self, graph: Graph, named: dict[str, Value], ops: OpSet) -> None:
        inner = [name for name, value in named.items() if value.node]
        infer_facts(graph, ops)
        tensors = names.tensors_of(graph)  # Inference replaces the nodes that it decomposes at once.
        made = {name: cut.cut_input(graph, name, tensors[name]) for name in inner if name in tensors}
        for name, value in made.items():
            self._declare(value)
            if value.fact.type is None:
                example = f"{name}[1,3]{{float32}}"
                raise InvalidModelError(
                    f"the element type of {name!r} is not known; give it as in {example!r}"
                )
        cut.keep_only(graph, list((named | made).values()))
        if idle := [name for name in inner if name not in made or not made[name].is_used]:
            raise InvalidModelError(
                f"no output depends on {names.listing(idle)}, so the cut there does nothing"
            )


def _by_position(graph: Graph, count: int, frozen: dict[str, Array]) -> list[str]:
    inputs = [value.name for value in graph.inputs if value.name not in frozen]
    if count != len(inputs):
        raise InvalidModelError(
            f"shapes without names must be one for each input, {names.listing(inputs)}, but there are {count}"
        )
    return inputs
