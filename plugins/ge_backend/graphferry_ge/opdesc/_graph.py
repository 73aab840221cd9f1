"""Ops, their ports, and the graphs that hold them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from graphferry.errors import InvalidModelError
from graphferry.formats import UniqueNames
from graphferry_ge.opdesc._descs import Attribute, TensorDesc

_NOTHING = TensorDesc()


class Output:
    """An output port."""

    __slots__ = ("_readers", "desc", "index", "name", "op")

    def __init__(self, op: OpDesc, index: int, name: str, desc: TensorDesc) -> None:
        self.op, self.index, self.name, self.desc = op, index, name, desc
        self._readers = 0

    @property
    def readers(self) -> int:
        """The number of inputs that it feeds."""
        return self._readers


class Input:
    """An input port."""

    __slots__ = ("_source", "desc", "name", "optional")

    def __init__(self, name: str, desc: TensorDesc, optional: bool) -> None:
        self.name, self.desc, self.optional = name, desc, optional
        self._source: Output | None = None

    @property
    def source(self) -> Output | None:
        """The output that feeds it."""
        return self._source

    def connect(self, source: Output | None, desc: TensorDesc | None = None) -> None:
        """Feed it from an output, or from nothing. Without `desc` it takes that output's type and shape."""
        if self._source is not None:
            self._source._readers -= 1
        if source is not None:
            source._readers += 1
        self._source = source
        self.desc = desc or (TensorDesc(*source.desc[:3]) if source else _NOTHING)


_Port = TypeVar("_Port", Input, Output)


class OpDesc:
    """One op: its type, attributes, ports and subgraphs. OpDescBuilder is the short way to make one."""

    __slots__ = (
        "attributes", "control_inputs", "graph", "inputs", "name", "outputs", "stands_for", "subgraphs",
        "type",
    )  # fmt: skip

    def __init__(self, name: str, type: str, attributes: dict[str, Attribute] | None = None) -> None:
        self.name = name
        self.type = type
        self.attributes = {} if attributes is None else attributes
        self.inputs: list[Input] = []
        self.outputs: list[Output] = []
        self.subgraphs: dict[str, ComputeGraph | None] = {}
        """Each place for a subgraph, in order, and what is bound to it."""
        self.control_inputs: tuple[OpDesc, ...] = ()
        """Ops that must run first, though no data comes from them."""
        self.stands_for: OpDesc | None = None
        """For a PlaceHolder, the op in the parent graph. As in GE, this is not saved."""
        self.graph: ComputeGraph | None = None

    def add_input(self, name: str, desc: TensorDesc = _NOTHING, *, optional: bool = False) -> Input:
        self.inputs.append(port := Input(name, desc, optional))
        return port

    def add_output(self, name: str, desc: TensorDesc = _NOTHING) -> Output:
        self.outputs.append(port := Output(self, len(self.outputs), name, desc))
        return port

    def input(self, key: int | str) -> Input:
        """An input, by position or name."""
        return self._find(self.inputs, key, "input")

    def output(self, key: int | str = 0) -> Output:
        """An output, by position or name."""
        return self._find(self.outputs, key, "output")

    def remove_input(self, key: int | str) -> None:
        """Drop an input with its descriptor and its edge. Later inputs move up."""
        port = self.input(key)
        port.connect(None)
        self.inputs.remove(port)

    def remove_unconnected_inputs(self) -> None:
        """Drop every input that nothing feeds."""
        self.inputs = [port for port in self.inputs if port.source]

    def remove_output(self, key: int | str) -> None:
        """Drop an output that feeds nothing. Later outputs move up."""
        port = self.output(key)
        if port.readers:
            raise InvalidModelError(f"the output {port.name!r} of {self} is still in use")
        self.outputs.remove(port)
        for index, output in enumerate(self.outputs):
            output.index = index

    def remove_unused_outputs(self) -> None:
        """Drop every output that feeds nothing. Later outputs move up, and their readers follow."""
        self.outputs = [port for port in self.outputs if port.readers]
        for index, output in enumerate(self.outputs):
            output.index = index

    def bind_subgraph(self, name: str, graph: ComputeGraph) -> None:
        """Put a graph in one of the op's places, such as "then_branch"."""
        if name not in self.subgraphs:
            raise InvalidModelError(f"{self} has no subgraph {name!r}; it has {list(self.subgraphs)}")
        if graph.parent is not None and self.subgraphs[name] is not graph:
            raise InvalidModelError(f"the graph {graph.name!r} already belongs to {graph.parent}")
        if earlier := self.subgraphs[name]:
            earlier.parent = None
        self.subgraphs[name], graph.parent = graph, self

    def _find(self, ports: list[_Port], key: int | str, side: str) -> _Port:
        for index, port in enumerate(ports):
            if key in (index, port.name):
                return port
        raise InvalidModelError(f"{self} has no {side} {key!r}; it has {[port.name for port in ports]}")

    def __str__(self) -> str:
        return f"op {self.name!r} ({self.type})"

    def __repr__(self) -> str:
        return f"<{self}>"


class ComputeGraph:
    """Ops with distinct names, in any order."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attributes: dict[str, Attribute] = {}
        self.parent: OpDesc | None = None
        """The op that owns it, if it is a subgraph."""
        self._ops: dict[OpDesc, str] = {}
        self._names: dict[str, OpDesc] = {}
        self._unique = UniqueNames()

    def add(self, op: OpDesc) -> OpDesc:
        if op.graph is not None:
            raise InvalidModelError(f"{op} is already in the graph {op.graph.name!r}")
        if self._names.setdefault(op.name, op) is not op:
            raise InvalidModelError(f"the graph {self.name!r} has two ops named {op.name!r}")
        self._ops[op], op.graph = op.name, self
        return op

    def remove(self, op: OpDesc) -> None:
        """Take out an op whose outputs feed nothing."""
        if op.graph is not self or any(port.readers for port in op.outputs):
            raise InvalidModelError(f"{op} is still in use, or is not in the graph {self.name!r}")
        for port in op.inputs:
            port.connect(None)
        del self._names[self._ops.pop(op)]
        op.graph = None

    def unused_name(self, wanted: str) -> str:
        """The name itself, or else the name with a number that makes it new. The choice is repeatable."""
        return self._unique.outside(self._names, wanted)

    def __getitem__(self, name: str) -> OpDesc:
        """The op that was added under a name."""
        if name not in self._names:
            raise InvalidModelError(f"the graph {self.name!r} has no op named {name!r}")
        return self._names[name]

    def __iter__(self) -> Iterator[OpDesc]:
        return iter(list(self._ops))

    def graphs(self) -> list[ComputeGraph]:
        """This graph, then its subgraphs at every depth."""
        found = [self]
        for graph in found:
            found += [g for op in graph._ops for g in op.subgraphs.values() if g and g is not self]
        return found


@dataclass(eq=False)
class GeModel:
    """What one .air file holds."""

    graph: ComputeGraph
    name: str = ""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    source_files: list[Path] = field(default_factory=list)
    """The files that its weights are read from, which `save` will not overwrite."""
