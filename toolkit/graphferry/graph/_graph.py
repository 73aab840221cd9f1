"""Models, graphs, nodes and values.

A graph keeps its nodes in a linked list, producers first, and each value knows its consumers. So an
edit costs time only in what it touches.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, final

from graphferry.errors import InvalidModelError, Unknown, UsageError
from graphferry.graph._dim import Shape
from graphferry.graph._fact import Fact
from graphferry.graph._printing import graph_text
from graphferry.graph._tensor import Tensor
from graphferry.graph._types import Array, ElementType

POSTPONED = "postponed_constant"
"""The runtime-info key that marks a node as postponed. Only its presence counts."""

_UNKNOWN = Fact()
_FEW = 8  # Readers.
_WIDE = 64  # Inputs.


@final
class Value:
    """An edge: an input of a graph, or an output of a node.

    `type`, `shape` and `rank` decline the current rule when they are unknown; `fact` never does.
    """

    __slots__ = ("_graph", "_rt_info", "_uses", "fact", "index", "names", "node")

    def __init__(self, node: Node | None, index: int, fact: Fact = _UNKNOWN) -> None:
        self.node = node
        self.index = index
        self.fact = fact
        self.names: tuple[str, ...] = ()
        self._rt_info: dict[str, object] | None = None  # Few values have any.
        self._uses: tuple[Node, ...] | dict[Node, None] = ()  # A dict is large, so only many get one.
        self._graph: Graph | None = None

    @property
    def rt_info(self) -> dict[str, object]:
        if self._rt_info is None:
            self._rt_info = {}
        return self._rt_info

    @rt_info.setter
    def rt_info(self, entries: dict[str, object]) -> None:
        self._rt_info = entries

    @property
    def name(self) -> str:
        """Its first name, or else its producer's."""
        return self.names[0] if self.names else self.node.name if self.node else ""

    @property
    def graph(self) -> Graph | None:
        return self.node.graph if self.node else self._graph

    @property
    def type(self) -> ElementType:
        if self.fact.type is None:
            raise Unknown(f"the element type of {self.name!r} is not known")
        return self.fact.type

    @property
    def shape(self) -> Shape:
        if self.fact.shape is None:
            raise Unknown(f"the rank of {self.name!r} is not known")
        return self.fact.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def array(self) -> Array | None:
        """Its value if that is known. This loads it, so it is not for weights."""
        return None if self.fact.value is None else self.fact.value.numpy()

    def ints(self) -> tuple[int, ...] | None:
        """Its flat value if that is known, for axes, shapes and the like."""
        array = self.array()
        return None if array is None else tuple(map(int, array.reshape(-1).tolist()))

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read it, each once."""
        nodes, graph = list(self._uses), self.graph
        if graph is not None and graph._sink in self._uses:
            nodes.remove(graph._sink)
        return nodes

    @property
    def is_output(self) -> bool:
        """Whether its graph returns it."""
        graph = self.graph
        return graph is not None and graph._sink in self._uses

    @property
    def is_used(self) -> bool:
        """Whether a node reads it or its graph returns it."""
        return bool(self._uses)

    def _add_use(self, node: Node) -> None:
        if not (uses := self._uses):
            self._uses = (node,)
        elif isinstance(uses, dict):
            uses[node] = None
        elif node not in uses:
            self._uses = (*uses, node) if len(uses) < _FEW else dict.fromkeys((*uses, node))

    def _drop_use(self, node: Node) -> None:
        if node in (uses := self._uses):
            if isinstance(uses, dict):
                del uses[node]
            elif uses[0] is node:
                self._uses = uses[1:]
            else:
                k = uses.index(node)
                self._uses = uses[:k] + uses[k + 1 :]

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self.fact}>"


@final
class Node:
    """One use of an op. An input of None is an omitted optional operand.

    Attributes are ints, floats, strings, tuples of those, Tensors and Graphs. A subgraph sees nothing
    outside itself: the node's last `captures` inputs are passed to each subgraph as its last inputs.
    """

    __slots__ = (
        "_moves", "_next", "_previous", "attributes", "captures", "domain", "graph", "inputs", "name",
        "op_type", "outputs", "rt_info",
    )  # fmt: skip
    _moves: list[tuple[Value, Value]]

    def __init__(
        self,
        op_type: str,
        inputs: Sequence[Value | None] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
        name: str = "",
        captures: int = 0,
    ) -> None:
        self.op_type = op_type
        self.domain = domain
        self.name = name
        self.captures = captures
        self.attributes: dict[str, Any] = dict(attributes) if attributes else {}
        self.inputs = tuple(inputs)
        self.outputs = (Value(self, 0),) if outputs == 1 else _values(self, outputs)
        self.rt_info: dict[str, object] = {}
        self.graph: Graph | None = None
        self._previous = self._next = self

    @property
    def op(self) -> str:
        """The op type, behind its domain unless that is the standard one."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def is_constant(self) -> bool:
        """Whether backends write it as data: it is a Constant, or it is postponed."""
        return (self.op_type == "Constant" and not self.domain) or POSTPONED in self.rt_info

    @property
    def subgraphs(self) -> list[Graph]:
        for value in self.attributes.values():
            if type(value) is Graph:  # Rare, and a plain loop is the quickest way to find none.
                return [value for value in self.attributes.values() if type(value) is Graph]
        return []

    def set_inputs(self, inputs: Iterable[Value | None]) -> None:
        """Rewire it. Never assign to `inputs`: the values must learn of the change."""
        self._release_inputs()
        self.inputs = tuple(inputs)
        if self.graph is not None:
            self._claim_inputs()

    def _claim_inputs(self) -> None:
        for value in self.inputs:
            if value is not None:
                value._add_use(self)

    def _release_inputs(self) -> None:
        for value in self.inputs:
            if value is not None:
                value._drop_use(self)

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"

    def __repr__(self) -> str:
        return f"<{self}>"


class _Rewired(Node):  # type: ignore[misc]
    """The state of a wide node whose inputs have been replaced, but not read since.

    Rebuilding its tuple for each of them would take quadratic time, so the first reader does it for all.
    """

    __slots__ = ()

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        inputs = list(vars(Node)["inputs"].__get__(self))
        places: dict[Value | None, list[int]] = {}
        for k, value in enumerate(inputs):
            places.setdefault(value, []).append(k)
        for old, new in self._moves:
            for k in places.pop(old, ()):
                inputs[k] = new
                places.setdefault(new, []).append(k)
        self.inputs = settled = tuple(inputs)
        return settled

    @inputs.setter
    def inputs(self, inputs: tuple[Value | None, ...]) -> None:
        vars(Node)["inputs"].__set__(self, inputs)
        self.__class__, self._moves = Node, []  # type: ignore[assignment]


def replace_input(node: Node, old: Value, new: Value) -> None:
    """Make a node read one value wherever it read another."""
    if type(node) is _Rewired:
        node._moves.append((old, new))
    elif len(node.inputs) < _WIDE:
        node.inputs = tuple([new if value is old else value for value in node.inputs])
    else:
        node.__class__, node._moves = _Rewired, [(old, new)]
    old._drop_use(node)
    new._add_use(node)


def append_input(node: Node, value: Value) -> None:
    """Make a node in a graph read one more value."""
    node.inputs += (value,)
    value._add_use(node)


def _values(node: Node, count: int) -> tuple[Value, ...]:
    return tuple(Value(node, index) for index in range(count))


class Graph:
    """Nodes in an order in which they can run, with inputs and named outputs.

    A loop over a graph may insert and remove nodes. It visits those inserted after the current one.
    """

    __slots__ = ("_count", "_sink", "inputs", "name", "output_names")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.output_names: list[str] = []
        self._sink = Node("Return", outputs=0)  # Closes the ring of nodes, and consumes the outputs.
        self._sink.graph = self
        self._count = 0

    def add_input(self, name: str, fact: Fact = _UNKNOWN) -> Value:
        value = Value(None, 0, fact)
        value.names = (name,) if name else ()
        value._graph = self
        self.inputs.append(value)
        return value

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._sink.inputs  # type: ignore[return-value]  # None is never stored here.

    def set_outputs(self, values: Iterable[Value], names: Iterable[str] | None = None) -> None:
        """Say what it returns. An output keeps its name whichever value comes to feed it."""
        self._sink.set_inputs(values)
        self.output_names = [value.name for value in self.outputs] if names is None else list(names)

    def value(self, name: str) -> Value:
        """The input, output or inner value with a name. The search takes time in the size of the graph."""
        if name in self.output_names:
            return self.outputs[self.output_names.index(name)]
        for value in itertools.chain(self.inputs, (value for node in self for value in node.outputs)):
            if name in value.names:
                return value
        raise UsageError(f"the graph has no value named {name!r}")

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Put a node before another, or at the end."""
        if node.graph is not None:
            raise InvalidModelError(f"{node} is already in a graph")
        following = before or self._sink
        node.graph, node._previous, node._next = self, following._previous, following
        following._previous._next = node
        following._previous = node
        node._claim_inputs()
        self._count += 1
        return node

    def hoist(self, values: Iterable[Value]) -> Node | None:
        """Move the nodes that some values are made by to the front, and return the node that follows them."""
        needed, moved, rest = set(values), [], None
        for node in reversed(self):
            if needed.isdisjoint(node.outputs):
                rest = node
            else:
                needed.update(filter(None, node.inputs))
                moved.append(node)
        for node in moved:
            node._previous._next, node._next._previous = node._next, node._previous
            node._previous, node._next = self._sink, self._sink._next
            node._previous._next = node._next._previous = node
        return rest

    def after(self, node: Node) -> Node | None:
        """The node that follows one, if any does."""
        return None if node._next is self._sink else node._next

    def remove(self, node: Node) -> None:
        """Take out a node whose outputs are unused."""
        for value in node.outputs:
            if value._uses:
                raise InvalidModelError(f"{node} cannot be removed while {value.name!r} is in use")
        node._previous._next, node._next._previous = node._next, node._previous
        node._release_inputs()
        node.graph = None
        self._count -= 1

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return graph_text(self)

    def __iter__(self) -> Iterator[Node]:
        node = self._sink._next
        while node is not self._sink:
            if node.graph is self:
                yield node
            node = node._next

    def __reversed__(self) -> Iterator[Node]:
        node = self._sink._previous
        while node is not self._sink:
            if node.graph is self:
                yield node
            node = node._previous

    def walk(self) -> Iterator[Node]:
        """Its nodes, each followed by those of its subgraphs."""
        node, end = self._sink._next, self._sink  # Every pass walks, so this is `__iter__` written out.
        while node is not end:
            if node.graph is self:
                yield node
                for attribute in node.attributes.values() if node.attributes else ():
                    if type(attribute) is Graph:
                        for subgraph in node.subgraphs:
                            yield from subgraph.walk()
                        break
            node = node._next

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one. Tensors are shared."""
        copy = Graph(self.name)
        value_map = {value: _copy_metadata(copy.add_input(""), value) for value in self.inputs}
        for node in self:
            copy.insert(copy_node(node, value_map))
        copy.set_outputs([value_map[value] for value in self.outputs], self.output_names)
        return copy


def copy_node(node: Node, value_map: dict[Value, Value]) -> Node:
    """A copy of a node that reads the copies of its inputs. Its outputs are added to `value_map`."""
    try:
        inputs = [value and value_map[value] for value in node.inputs]
    except KeyError as error:
        problem = f"{node} reads {error.args[0].name!r}, which is not made before it in the same graph"
        raise InvalidModelError(problem) from None
    attributes = {k: v.copy() if type(v) is Graph else v for k, v in node.attributes.items()}
    copy = Node(node.op_type, inputs, attributes, outputs=len(node.outputs), domain=node.domain)
    copy.name, copy.captures, copy.rt_info = node.name, node.captures, dict(node.rt_info)
    for new, old in zip(copy.outputs, node.outputs, strict=True):
        value_map[old] = _copy_metadata(new, old)
    return copy


def _copy_metadata(new: Value, old: Value) -> Value:
    new.names, new.fact, new._rt_info = old.names, old.fact, dict(old._rt_info) if old._rt_info else None
    return new


def constant_node(tensor: Tensor, name: str = "") -> Node:
    """A Constant, not yet in a graph."""
    node = Node("Constant", (), {"value": tensor}, name=name)
    node.outputs[0].fact = Fact(tensor.type, tensor.shape, tensor)
    return node


class State(NamedTuple):
    """The names of an input and of the output that feeds it in the next run, as a decoder's cache does.

    Both stay ports of the graph, so no pass needs to know of them. `initial` names a further output, which
    gives the input its value in the first run and so depends on no state. Without it, that value is zeros.
    """

    input: str
    output: str
    initial: str = ""


@dataclass(eq=False)
class Model:
    """A graph, its metadata, and the files that its tensors are read from."""

    graph: Graph
    metadata: dict[str, str] = field(default_factory=dict)
    source_files: list[Path] = field(default_factory=list)
    states: tuple[State, ...] = ()
    """The ports that a format with state keeps inside the model."""
    output_ranks: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """The rank that the source declares for each output. It counts only where the graph leaves one open."""
    origin: Mapping[str, Callable[[], bytes]] = field(default_factory=dict, kw_only=True, repr=False)
    """Under a format's name, what its backend can fetch of the source that the graph has no place for."""

    def copy(self) -> Model:
        """A model that can be edited apart from this one. Tensors are shared."""
        return replace(
            self, graph=self.graph.copy(), metadata=dict(self.metadata), source_files=list(self.source_files)
        )
