"""Turns layers into a model.

Parameters, constants, state and control flow become the toolkit's own at once. Any other layer becomes a node
of a private domain, which `_ops` rewrites into standard ops as soon as its operands have facts.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphferry.errors import InvalidModelError
from graphferry.formats import UniqueNames
from graphferry.graph import FUSED_NAMES, FusedNames, Graph, Model, Node, State, Value
from graphferry.opset import Builder
from graphferry_ir._read import interface
from graphferry_ir._read.attributes import attributes_of
from graphferry_ir._read.control import read_if, read_loop
from graphferry_ir._read.document import Layer, parse
from graphferry_ir._read.weights import Weights
from graphferry_ir._read.wiring import Wiring
from graphferry_ir._vocabulary import DOMAIN

NEWEST_OPSET = 17
_SPELLINGS = {"Relu": "ReLU", "PRelu": "PReLU", "Softmax": "SoftMax", "Xor": "LogicalXor"}
# The ops whose versions differ in more than their attributes. Their rules are told the opset.
_VERSIONED = frozenset("BatchNormInference GatherND Interpolate NonMaxSuppression".split())


class _LayerError(InvalidModelError):
    """An InvalidModelError that already names its layer."""


@contextmanager
def _blaming(layer: Layer) -> Iterator[None]:
    try:
        yield
    except _LayerError:
        raise
    except InvalidModelError as error:
        raise _LayerError(f"{layer}: {error}") from error


def read(path: Path) -> Model:
    document = parse(path)
    wiring, weights, graph, unique = (
        Wiring(document.network),
        Weights(path),
        Graph(document.name),
        UniqueNames(),
    )
    arguments, parameters = {}, {}
    for layer in wiring.of_type("Parameter"):
        with _blaming(layer):
            _check_one_output(layer)
            name = unique.claim(interface.input_name(layer))
            fact = interface.input_fact(layer, document.info.get(("input_dims", name), ""))
        arguments[layer], parameters[name] = graph.add_input(name, fact), layer
    variables = _variables(wiring)
    for reader, _ in variables:
        with _blaming(reader):
            name = unique.claim(interface.state_names(reader)[0])
            arguments[reader] = graph.add_input(name, interface.state_fact(reader))
    ends = _Importer(weights).fill(graph, wiring, arguments)

    outputs, ranks, taken = {}, {}, {value.name for value in graph.inputs}
    for layer in wiring.of_type("Result"):
        name, value = interface.output_name(layer, wiring, taken), ends[layer]
        if (
            name in outputs or value.node or name != value.name
        ):  # An input may be returned under its own name.
            name = unique.claim(name)
        taken.add(name)
        outputs[name] = value
        producer, index = wiring.only_source(layer)
        if dims := producer.outputs[index].dims:
            ranks[name] = len(dims)
    states = []
    for reader, writer in variables:
        past, present, initial = arguments[reader], unique.claim(interface.state_names(reader)[1]), ""
        outputs[present] = ends[writer] if writer else past
        if reader in ends and ends[reader].fact.uniform != 0:
            outputs[initial := unique.claim(f"{past.name}.initial")] = ends[reader]
        states.append(State(past.name, present, initial))
    graph.set_outputs(outputs.values(), outputs)
    return Model(
        graph, interface.metadata(document, parameters), weights.paths, tuple(states), output_ranks=ranks
    )


def _check_one_output(layer: Layer) -> None:
    if len(layer.outputs) != 1:
        raise InvalidModelError(f"it must have one output, but has {len(layer.outputs)}")


def _variables(wiring: Wiring) -> list[tuple[Layer, Layer | None]]:
    """The ReadValue of each variable, and its Assign."""
    sides: dict[str, dict[str, Layer]] = {"ReadValue": {}, "Assign": {}}
    for type, found in sides.items():
        for layer in wiring.of_type(type):
            with _blaming(layer):
                if not (variable := layer.data.get("variable_id")):
                    raise InvalidModelError("it needs a variable_id")
                if found.setdefault(variable, layer) is not layer:
                    raise InvalidModelError(f"the variable {variable!r} has another {type}")
                if type == "ReadValue":
                    _check_one_output(layer)
                elif variable not in sides["ReadValue"]:
                    raise InvalidModelError(f"no ReadValue reads the variable {variable!r}")
    return [(layer, sides["Assign"].get(variable)) for variable, layer in sides["ReadValue"].items()]


class _Importer:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def fill(self, graph: Graph, wiring: Wiring, arguments: Mapping[Layer, Value]) -> dict[Layer, Value]:
        """Add a network's layers. Returns what each Result, Assign and ReadValue is given."""
        values: dict[Layer, Sequence[Value]] = {}
        ends, op = {}, Builder(graph, None)
        for layer in wiring.order:
            operands = [values[producer][index] for producer, index in wiring.sources[layer]]
            last = next(reversed(graph), None)
            if layer.type in ("Result", "Assign") or (layer in arguments and operands):
                wiring.only_source(layer)
                ends[layer] = operands[0]
            with _blaming(layer):
                results = values[layer] = self._layer(op, layer, operands, arguments)
                if len(results) < len(layer.outputs):
                    raise InvalidModelError(f"it cannot have {len(layer.outputs)} outputs")
            _label(graph, last, layer, results)
        return ends

    def _layer(
        self, op: Builder, layer: Layer, operands: list[Value], arguments: Mapping[Layer, Value]
    ) -> Sequence[Value]:
        if layer in arguments:
            return [arguments[layer]]
        match layer.type:
            case "Const":
                return [self._weights.constant(op, layer.data)]
            case "Result" | "Assign":
                return operands
            case "If":
                return read_if(op, layer, operands, self.fill)
            case "Loop" | "TensorIterator":
                return read_loop(op, layer, operands, self.fill)
            case "Parameter":
                raise InvalidModelError("no port map gives it a value")
        return op.graph.insert(_node(layer, operands)).outputs


def _node(layer: Layer, operands: list[Value]) -> Node:
    """An op of an extension, or of an opset that is yet to come, gets a domain that has no rules."""
    opset = re.fullmatch(r"opset([0-9]{1,4})", layer.version)
    is_known = opset and int(opset[1]) <= NEWEST_OPSET and "." not in layer.type
    domain = DOMAIN if is_known else f"{DOMAIN}.{layer.version or 'unversioned'}"
    type, attributes = _SPELLINGS.get(layer.type, layer.type), attributes_of(layer.data)
    if opset and type in _VERSIONED:
        attributes["opset"] = int(opset[1])
    return Node(type, operands, attributes, outputs=len(layer.outputs), domain=domain)


def _label(graph: Graph, last: Node | None, layer: Layer, results: Sequence[Value]) -> None:
    """Name the nodes that follow `last`, and a layer's results, after that layer."""
    origins = FusedNames(*(layer.notes.get("fused_names") or layer.name).split(","))
    for node in reversed(graph):
        if node is last:
            break
        is_main = any(value.node is node for value in results[:1])
        node.name, node.rt_info[FUSED_NAMES] = (
            layer.name if is_main else f"{layer.name}/{node.op_type}",
            origins,
        )
    for value, port in zip(results, layer.outputs, strict=False):
        if value.node and not value.names:
            value.names = port.names
