"""Makes a model of an IR file. Each variable becomes a state: an input, and an output for its next value."""

import re
from collections.abc import Mapping
from pathlib import Path

from graphferry.errors import InvalidModelError
from graphferry.formats import UniqueNames
from graphferry.graph import Graph, Model, State, Value
from graphferry.opset import Builder
from graphferry_ir._read import interface, version10
from graphferry_ir._read.document import Layer, parse
from graphferry_ir._read.nodes import NodeMaker, blaming
from graphferry_ir._read.weights import Weights
from graphferry_ir._read.wiring import Wiring


def read(path: Path) -> Model:
    document = parse(path)
    if document.version == 10:
        version10.modernize(document.network)
    wiring, weights = Wiring(document.network), Weights(path)
    graph, unique = Graph(document.name), UniqueNames()
    arguments, parameters, variables = {}, {}, _variables(wiring)
    for layer in wiring.of_type("Parameter"):
        with blaming(layer):
            _check_one_output(layer)
            name = unique.claim(interface.input_name(layer))
            fact = interface.input_fact(layer, document.info.get(("input_dims", name), ""))
        arguments[layer], parameters[name] = graph.add_input(name, fact), layer
    for reader, _ in variables:
        with blaming(reader):
            name = unique.claim(interface.state_names(reader)[0])
            arguments[reader] = graph.add_input(name, interface.state_fact(reader))
    ends = NodeMaker(weights, document.version).fill(graph, wiring, arguments)

    outputs, ranks = {}, {}
    for name, layer in _name_results(graph, wiring, ends, unique).items():
        producer, index = wiring.only_source(layer)
        outputs[name], port = ends[layer], producer.outputs[index]
        if document.version == 10:
            outputs[name] = version10.as_returned(Builder(graph, None), ends[layer], port)
        if port.dims:
            ranks[name] = len(port.dims)
    states = []
    for reader, writer in variables:
        past, present, initial = arguments[reader], unique.claim(interface.state_names(reader)[1]), ""
        outputs[present] = ends[writer] if writer else past
        if reader in ends and ends[reader].fact.uniform != 0:
            outputs[initial := unique.claim(f"{past.name}.initial")] = ends[reader]
        states.append(State(past.name, present, initial))
    graph.set_outputs(outputs.values(), outputs)
    metadata = interface.metadata(document, parameters)
    return Model(graph, metadata, weights.paths, tuple(states), output_ranks=ranks)


def _name_results(
    graph: Graph, wiring: Wiring, ends: Mapping[Layer, Value], unique: UniqueNames
) -> dict[str, Layer]:
    """The Result layers, by the names of the outputs. An input may be returned under its own name."""
    results: dict[str, Layer] = {}
    taken = {value.name for value in graph.inputs}
    for layer in wiring.of_type("Result"):
        name, value = interface.output_name(layer, wiring, taken), ends[layer]
        if name in results or value.node or name != value.name:
            name = unique.claim(name)
        taken.add(name)
        results[name] = layer
    return results


def _check_one_output(layer: Layer) -> None:
    if len(layer.outputs) != 1:
        raise InvalidModelError(f"it must have one output, but has {len(layer.outputs)}")


def _variables(wiring: Wiring) -> list[tuple[Layer, Layer | None]]:
    """The ReadValue of each variable, and its Assign. Numbers in their ids decide the order."""
    sides: dict[str, dict[str, Layer]] = {"ReadValue": {}, "Assign": {}}
    for type, found in sides.items():
        for layer in wiring.of_type(type):
            with blaming(layer):
                if not (variable := layer.data.get("variable_id")):
                    raise InvalidModelError("it needs a variable_id")
                if found.setdefault(variable, layer) is not layer:
                    raise InvalidModelError(f"the variable {variable!r} has another {type}")
                if type == "ReadValue":
                    _check_one_output(layer)
                elif variable not in sides["ReadValue"]:
                    raise InvalidModelError(f"no ReadValue reads the variable {variable!r}")
    ids = sorted(sides["ReadValue"], key=lambda id: re.sub(r"\d+", lambda number: number[0].zfill(9), id))
    return [(sides["ReadValue"][id], sides["Assign"].get(id)) for id in ids]
