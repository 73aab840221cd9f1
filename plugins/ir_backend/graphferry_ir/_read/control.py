"""If, Loop and TensorIterator, as the toolkit's If and Loop. What needs facts is left to private ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Fact, Graph, Value
from graphferry.opset import Builder
from graphferry_ir._read.attributes import TYPES, element_type, shape_of
from graphferry_ir._read.document import Layer
from graphferry_ir._read.wiring import Wiring
from graphferry_ir._vocabulary import DOMAIN

Fill: TypeAlias = Callable[[Graph, Wiring, Mapping[Layer, Value]], dict[Layer, Value]]
"""Adds a body's layers to a graph, given the value of each Parameter. Returns that of each Result."""
_SLICING = {"start": 0, "end": -1, "stride": 1, "part_size": 1}


class _Tie(NamedTuple):
    """An entry of a port map."""

    port: int
    inner: Layer
    purpose: str
    slicing: dict[str, Any]
    """The attributes that cut an input into parts, or join those of an output."""


class _Body:
    def __init__(self, owner: Layer, prefix: str) -> None:
        if f"{prefix}body" not in owner.bodies:
            raise InvalidModelError(f"it has no {prefix}body")
        self.owner, self.wiring = owner, Wiring(owner.bodies[f"{prefix}body"])
        entries = owner.maps.get(f"{prefix}port_map", [])
        self.inputs = [self._tie(entry, "Parameter") for tag, entry in entries if tag == "input"]
        self.outputs = [self._tie(entry, "Result") for tag, entry in entries if tag == "output"]

    def layer(self, entry: Mapping[str, str], key: str, type: str) -> Layer:
        layer = self.wiring.layers.get(_number(entry, key))
        if layer is None or layer.type != type:
            raise InvalidModelError(f"its {key} {entry[key]:.20} is no {type} of its body")
        return layer

    def _tie(self, entry: Mapping[str, str], type: str) -> _Tie:
        slicing = {}
        if "axis" in entry:
            slicing = {key: _number(entry, key) for key in ("axis", *_SLICING) if key in entry}
        inner = self.layer(entry, "internal_layer_id", type)
        return _Tie(_number(entry, "external_port_id"), inner, entry.get("purpose", ""), slicing)

    def position(self, tie: _Tie) -> int:
        """Which operand of the owner an input stands for. The runtime takes the port's id for it."""
        if not 0 <= tie.port < len(self.owner.inputs):
            raise InvalidModelError(f"its port map names the input port {tie.port}, which it lacks")
        return tie.port

    def results(self) -> list[_Tie]:
        """The tie of each output of the owner. Only the order of the ports' ids counts."""
        ties = sorted((tie for tie in self.outputs if tie.port >= 0), key=lambda tie: tie.port)
        if not ties or len(ties) != len(self.owner.outputs):
            raise InvalidModelError(
                f"it has {len(self.owner.outputs)} outputs, but its port map has {len(ties)}"
            )
        return ties


def _number(entry: Mapping[str, str], key: str) -> int:
    try:
        return int(np.int64(entry[key]))
    except (KeyError, ValueError, OverflowError):
        raise InvalidModelError(f"an entry of its port map has no number as its {key}") from None


def read_if(op: Builder, layer: Layer, operands: Sequence[Value], fill: Fill) -> Sequence[Value]:
    if not operands:
        raise InvalidModelError("it has no condition")
    branches: dict[str, Any] = {}
    for side in "then", "else":
        body, graph = _Body(layer, f"{side}_"), Graph(f"{side}_branch")
        captured = [graph.add_input("") for _ in operands]
        values = fill(graph, body.wiring, {tie.inner: captured[body.position(tie)] for tie in body.inputs})
        graph.set_outputs([values[tie.inner] for tie in body.results()])
        branches[graph.name] = graph
    return op.many("If", len(layer.outputs), operands[0], *operands, captures=len(operands), **branches)


def read_loop(op: Builder, layer: Layer, operands: Sequence[Value], fill: Fill) -> Sequence[Value]:
    """The Loop carries the values with back edges, then those of which only the last is wanted."""
    body, graph = _Body(layer, ""), Graph("body")
    inner, ties = Builder(graph, None), body.results()
    back = {
        body.layer(edge, "to-layer", "Parameter"): body.layer(edge, "from-layer", "Result")
        for _, edge in layer.maps.get("back_edges", [])
    }
    carried = [tie for tie in body.inputs if tie.inner in back and tie.port >= 0]
    finals = [back[tie.inner] for tie in carried]
    lasts = list(dict.fromkeys(tie.inner for tie in ties if not tie.slicing and tie.inner not in finals))
    rows = list(dict.fromkeys(tie.inner for tie in ties if tie.slicing))

    iteration = graph.add_input("", Fact(ElementType.INT64, ()))
    graph.add_input("", Fact(ElementType.BOOL, ()))
    arguments = {tie.inner: graph.add_input("") for tie in carried}
    for _ in lasts:
        graph.add_input("")
    captured = [graph.add_input("") for _ in operands]
    for tie in body.inputs:
        if tie.port < 0:
            arguments[tie.inner] = _counter(inner, iteration, tie.inner)
        elif tie.slicing:
            arguments[tie.inner] = inner.call(
                f"{DOMAIN}.Part", captured[body.position(tie)], iteration, **tie.slicing
            )
        else:
            arguments.setdefault(tie.inner, captured[body.position(tie)])
    values = fill(graph, body.wiring, arguments)
    flags = [values[tie.inner] for tie in body.outputs if tie.purpose == "execution_condition"]
    go_on = inner.Reshape(flags[0], []) if flags else inner.constant(True)
    graph.set_outputs([go_on, *(values[result] for result in (*finals, *lasts, *rows))])

    initial = [operands[body.position(tie)] for tie in carried]
    initial += [_placeholder(op, body.wiring, result) for result in lasts]
    inputs = *_control(op, body, operands), *initial, *operands
    results = op.many("Loop", len(graph.outputs) - 1, *inputs, body=graph, captures=len(operands))
    last, stacked = (
        dict(zip(finals + lasts, results, strict=False)),
        dict(zip(rows, results[len(initial) :], strict=True)),
    )
    return [
        op.call(f"{DOMAIN}.Joined", stacked[t.inner], **t.slicing) if t.slicing else last[t.inner]
        for t in ties
    ]


def _control(op: Builder, body: _Body, operands: Sequence[Value]) -> tuple[Value, Value]:
    """The trip count and the first condition."""
    if body.owner.type == "Loop":
        if len(operands) < 2:
            raise InvalidModelError("it needs a trip count and a condition")
        return op.call(f"{DOMAIN}.TripCount", operands[0]), op.Reshape(operands[1], [])
    sliced = next((tie for tie in body.inputs if tie.slicing), None)
    if sliced is None:
        raise InvalidModelError("it slices none of its inputs, so the number of its iterations is not known")
    return op.call(f"{DOMAIN}.PartCount", operands[body.position(sliced)], **sliced.slicing), op.constant(
        True
    )


def _counter(op: Builder, iteration: Value, parameter: Layer) -> Value:
    """The number of the iteration, in the type and rank that the body declares for it."""
    shape, type = shape_of(parameter.data.get("shape", "")), parameter.data.get("element_type", "i64")
    return op.Reshape(op.Cast(iteration, to=element_type(type)), [1] * len(shape or ()))


def _placeholder(op: Builder, wiring: Wiring, result: Layer) -> Value:
    """What stands for a body's result before the first iteration: zeros, as its port describes it."""
    producer, index = wiring.only_source(result)
    port = producer.outputs[index]
    if (type := TYPES.get(port.precision.lower())) is None:
        raise InvalidModelError(f"{producer} states no precision for a result of the loop")
    sizes = [dim if isinstance(dim, int) else 0 for dim in shape_of(",".join(port.dims)) or ()]
    return op.Expand(op.constant(np.full((), "" if type is ElementType.STRING else 0, type.dtype)), sizes)
