"""The builder, through which decompositions, lowerings and passes make nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from graphferry.errors import InvalidModelError, PluginError, Unsupported
from graphferry.graph import (
    Array,
    ElementType,
    Fact,
    Graph,
    Node,
    Tensor,
    Value,
    constant_node,
    copy_runtime_info,
    replace_node,
)
from graphferry.graph._graph import POSTPONED
from graphferry.graph._runtime_info import DECOMPRESSION, PRECISE, Mark, Sticky
from graphferry.opset._facts.inference import infer_outputs
from graphferry.opset._facts.shapes import normal_axis
from graphferry.opset._literals import literal
from graphferry.opset._rule_sets import OpSet
from graphferry.opset._rules import Rule
from graphferry.opset._signatures import signature

Operand: TypeAlias = Value | Tensor | Array | np.generic | float | Sequence[Any] | None
"""A value, None for an omitted operand, or a literal. A list may mix integers with values."""

MAX_DEPTH = 48
"""How deeply decompositions may nest."""
_VALUES = frozenset({Value, type(None)})


class Emitter(Protocol):
    def __call__(self, *inputs: Operand, **attributes: Any) -> Value: ...


class Builder:
    """Adds nodes to a graph and gives them their facts.

    Each standard op is a method: `op.Add(x, 1)`, `op.Transpose(x, perm=(1, 0))`. A literal becomes a
    constant of the type that the op requires there, and an attribute of None is left out.
    """

    def __init__(self, graph: Graph, ops: OpSet | None, before: Node | None = None) -> None:
        """With no `ops`, facts are left for later, as a frontend wants."""
        self.graph = graph
        self._ops = ops
        self._before = before
        self._node: Node | None = None
        self._created: list[Node] = []
        self._warnings: list[str] = []
        self._counts: list[str] = []
        self._in_place: tuple[str, dict[str, Any]] | None = None  # The op that a lowering makes of the node.
        self._captured: dict[Value, Value] | None = None
        self._depth = 0
        self._trial = False

    @classmethod
    def _replacing(cls, node: Node, ops: OpSet | None, depth: int = 0, *, trial: bool = False) -> Builder:
        """A builder for what will stand in a node's place. End with `commit` or `discard`."""
        if node.graph is None:
            raise InvalidModelError(f"{node} is not in a graph")
        if depth > MAX_DEPTH:
            raise Unsupported(f"its decompositions nest more than {MAX_DEPTH} deep")
        builder = cls(node.graph, ops, node)
        builder._node, builder._depth, builder._trial = node, depth, trial
        return builder

    @property
    def node(self) -> Node:
        """The node that is being replaced."""
        if self._node is None:
            raise PluginError("this builder replaces no node")
        return self._node

    def wants(self, output: int) -> bool:
        """Whether an output of the replaced node is used. A rule may return None for the others."""
        outputs = self.node.outputs
        return output < len(outputs) and outputs[output].is_used

    def warn(self, message: str) -> None:
        """Tell the user of a risk in the replaced node."""
        self._warnings.append(message)

    def __getattr__(self, op_type: str) -> Emitter:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.call, op_type)

    def call(self, op: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Add an op of any domain, such as "com.acme.Swoosh", and return its one output."""
        return self._emit(op, 1, inputs, attributes)[0]

    def many(
        self, op: str, outputs: int, /, *inputs: Operand, captures: int = 0, **attributes: Any
    ) -> tuple[Value, ...]:
        """Add an op with several outputs."""
        return self._emit(op, outputs, inputs, {"captures": captures, **attributes})

    def constant(self, value: Any, type: ElementType | None = None) -> Value:
        """A constant. Python floats are float32 and integers int64 unless `type` says otherwise.

        Only a Tensor counts as a weight; other literals keep their precision under compression.
        """
        if isinstance(value, Tensor):
            return self._add(constant_node(value)).outputs[0]
        node = self._add(constant_node(tensor := literal(value, type)))
        if tensor.type.is_float:
            node.rt_info[PRECISE] = Sticky()
        return node.outputs[0]

    def cast(self, x: Value, type: ElementType) -> Value:
        """`x` as another type, or `x` itself if it has that type."""
        return x if x.fact.type is type else self.Cast(x, to=type)

    def decompress(self, x: Value, type: ElementType) -> Value:
        """A cast that is never folded, so that narrow weights stay narrow in the file."""
        if x.fact.type is type:
            return x
        node = self._add(Node("Cast", [self._own(x)], {"to": type}))
        node.rt_info[DECOMPRESSION] = Mark()
        return self._infer(node).outputs[0]

    def postpone(self, x: Value) -> Value:
        """What constants alone make, as one constant that is computed in pieces when it is written.

        Unlike folding, this holds even if it is larger than what it is made from.
        """
        if x.fact.value or x.node is None:
            return x
        x.node.rt_info[POSTPONED] = Mark()
        return self.constant(self._infer(x.node).outputs[0].fact.value)

    def dim(self, x: Value, axis: int) -> Value:
        """The size of one axis, as an int64 scalar. It is a constant when it can be."""
        if x.fact.shape is not None and isinstance(size := x.shape[normal_axis(axis, x.rank)], int):
            return self.constant(size)
        return self.Gather(self.Shape(x), axis)

    def dims(self, *parts: int | Value | Sequence[int]) -> Value:
        """An int64 vector made of integers, scalars and vectors, as Reshape and Expand take."""
        vectors = []
        for part in parts:
            if not isinstance(part, Value):
                flat = [part] if isinstance(part, int) else np.asarray(part).reshape(-1)
                vectors.append(self.constant(flat, ElementType.INT64))
            else:
                vector = part if part.fact.shape and part.rank == 1 else self.Reshape(part, [-1])
                vectors.append(self.cast(vector, ElementType.INT64))
        return (
            self.Concat(*vectors, axis=0)
            if len(vectors) > 1
            else vectors[0]
            if vectors
            else self.constant([])
        )

    def within(self, body: Graph) -> Builder:
        """A builder that appends to a subgraph."""
        inner = Builder(body, self._ops)
        inner._node, inner._depth, inner._warnings = self._node, self._depth, self._warnings
        return inner

    def loop(
        self, count: Value | int, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> tuple[Value, ...]:
        """Add a Loop that runs `step(builder, iteration, *state)` `count` times.

        `step` may use any value from outside. It returns the next state, whose shapes must not change,
        then any further values, which are stacked along a new first axis. So does `loop`.
        """
        inner = self.within(Graph("body"))
        inner._captured = {}
        iteration = inner.graph.add_input("", Fact(ElementType.INT64, ()))
        inner.graph.add_input("", Fact(ElementType.BOOL, ()))
        state = [inner.graph.add_input("", value.fact.without_value()) for value in initial]
        results = [inner._own(value) for value in step(inner, iteration, *state)]
        inner.graph.set_outputs([inner.constant(True), *results])
        captured = list(inner._captured)
        return self.many(
            "Loop", len(results), count, True, *initial, *captured, body=inner.graph, captures=len(captured)
        )

    def commit(self, results: Sequence[Value | None], absorbed: Sequence[Node] = ()) -> list[Node]:
        """Put `results` in the place of the node's outputs. Returns the new nodes that are in use.

        `absorbed` are other nodes whose work the new ones take over.
        """
        node, kept = self.node, []
        for new in reversed(self._created):
            for value in new.outputs:
                if value._uses or value in results:
                    kept.append(new)
                    break
            else:
                self.graph.remove(new)
        kept.reverse()
        for new in kept:
            for subgraph in new.subgraphs if new.attributes else ():
                _adopt(node, subgraph)
        replace_node(node, results, kept, absorbed)
        self._created = []
        return kept

    def discard(self) -> None:
        """Remove all that was built, and forget what was said of it."""
        self._warnings.clear()
        self._counts.clear()
        self._in_place = None
        while self._created:
            self.graph.remove(self._created.pop())

    def _apply(self, rule: Rule) -> Sequence[Value | None]:
        """Run a decomposition, and return its results."""
        node = self.node
        return self._results(rule, node, rule.call(node, (self, *node.inputs)))

    @staticmethod
    def _results(rule: Rule, node: Node, found: object) -> Sequence[Value | None]:
        """Check that a rule gave every output that is used."""
        if type(found) is Value:
            results: Sequence[Value | None] = [found]
        elif isinstance(found, (list, tuple)) and _VALUES.issuperset(map(type, found)):
            results = found
        elif found is NotImplemented:
            raise Unsupported
        else:
            raise PluginError(f"plugin {rule.plugin!r}: the {rule.kind} of {node} did not return values")
        for old in node.outputs:
            if old._uses and (old.index >= len(results) or results[old.index] is None):
                raise Unsupported(f"its output {old.index} is not supported")
        return results

    def _emit(
        self, op: str, outputs: int, inputs: Sequence[Operand], attributes: dict[str, Any]
    ) -> tuple[Value, ...]:
        domain, _, op_type = op.rpartition(".")
        node = Node(op_type, self._operands(op, inputs), outputs=outputs, domain=domain)
        node.captures = attributes.pop("captures", 0)
        for name, value in attributes.items():
            if value is not None:
                node.attributes[name] = _plain(value)
        return self._infer(self._add(node)).outputs

    def _add(self, node: Node) -> Node:
        self._created.append(self.graph.insert(node, self._before))
        return node

    def _infer(self, node: Node) -> Node:
        if self._ops is not None:
            node.name = self._node.name if self._node else ""  # So that an error names the source.
            infer_outputs(node, self._ops, trial_facts, self._depth)
            node.name = ""
        return node

    def _own(self, value: Value) -> Value:
        """The value as this graph sees it: captured, if it comes from outside a loop's body."""
        if self._captured is None or value.graph is self.graph:
            return value
        if value not in self._captured:
            self._captured[value] = self.graph.add_input("", value.fact)
        return self._captured[value]

    def _operand(self, operand: Operand, wanted: ElementType | None = None) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand if operand is None or self._captured is None else self._own(operand)
        if isinstance(operand, (list, tuple)) and Value in map(type, operand):
            return self.cast(self.dims(*operand), wanted or ElementType.INT64)
        return self.constant(operand, wanted)

    def _operands(self, op: str, inputs: Sequence[Operand]) -> Sequence[Value | None]:
        if self._captured is None and _VALUES.issuperset(map(type, inputs)):
            return inputs  # type: ignore[return-value]
        standard = signature(op)
        ports = [standard and standard.input(index) for index in range(len(inputs))]
        types = [port.type if port else None for port in ports]
        bound = {t: x.fact.type for t, x in zip(types, inputs, strict=True) if t and isinstance(x, Value)}
        return [
            self._operand(x, t if isinstance(t, ElementType) else bound.get(t or ""))
            for x, t in zip(inputs, types, strict=True)
        ]


def trial_facts(rule: Rule, node: Node, ops: OpSet, depth: int) -> list[Fact]:
    """The facts of a decomposition's results. It is built beside the node and then removed."""
    builder = Builder._replacing(node, ops, depth + 1, trial=True)
    try:
        return [value.fact if value else Fact() for value in builder._apply(rule)]
    finally:
        builder.discard()


def _adopt(node: Node, subgraph: Graph) -> None:
    """Name the nodes that were built inside a subgraph after the node that they replace."""
    nameless = [inner for inner in subgraph.walk() if not inner.name]
    for inner in nameless:
        inner.name = f"{node.name}/{inner.op_type}"
    copy_runtime_info(node, nameless)


def _plain(value: Any) -> Any:
    """An attribute as nodes hold it: immutable, and free of NumPy's scalars."""
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    if isinstance(value, np.ndarray):
        return Tensor.of(value)
    return value.item() if isinstance(value, np.generic) else value
