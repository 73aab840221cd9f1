"""Turns the layers of a network into nodes.

Constants and control flow become the toolkit's own at once. Any other layer becomes a node of a private
domain, which `_ops` rewrites into standard ops as soon as its operands have facts.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from graphferry.errors import InvalidModelError
from graphferry.graph import FUSED_NAMES, FusedNames, Graph, Node, Value
from graphferry.opset import Builder
from graphferry_ir._read import version10
from graphferry_ir._read.attributes import attributes_of
from graphferry_ir._read.control import read_if, read_loop
from graphferry_ir._read.document import Layer
from graphferry_ir._read.weights import Weights
from graphferry_ir._read.wiring import Wiring
from graphferry_ir._vocabulary import DOMAIN

NEWEST_OPSET = 17
# The ops whose versions differ in more than their attributes. Their rules are told the opset.
_VERSIONED = frozenset("BatchNormInference GatherND Interpolate NonMaxSuppression".split())


class _LayerError(InvalidModelError):
    """An InvalidModelError that already names its layer."""


@contextmanager
def blaming(layer: Layer) -> Iterator[None]:
    """Put a layer's name before the errors that arise, unless one in its body has been named."""
    try:
        yield
    except _LayerError:
        raise
    except InvalidModelError as error:
        raise _LayerError(f"{layer}: {error}") from error


class NodeMaker:
    def __init__(self, weights: Weights, version: int) -> None:
        self._weights, self._version = weights, version

    def fill(self, graph: Graph, wiring: Wiring, arguments: Mapping[Layer, Value]) -> dict[Layer, Value]:
        """Add a network's layers. Returns what each Result, Assign and ReadValue is given."""
        values: dict[Layer, Sequence[Value]] = {}
        ends, op = {}, Builder(graph, None)
        taken = {name for layer in wiring.order for port in layer.outputs for name in port.names}
        for layer in wiring.order:
            operands = [values[producer][index] for producer, index in wiring.sources[layer]]
            last = next(reversed(graph), None)
            if layer.type in ("Result", "Assign") or (layer in arguments and operands):
                wiring.only_source(layer)
                ends[layer] = operands[0]
            with blaming(layer):
                results = [arguments[layer]] if layer in arguments else self._layer(op, layer, operands)
                if len(results) < len(layer.outputs):
                    raise InvalidModelError(f"it cannot have {len(layer.outputs)} outputs")
            values[layer] = results
            _label(graph, last, layer, results, taken)
        return ends

    def _layer(self, op: Builder, layer: Layer, operands: list[Value]) -> Sequence[Value]:
        match layer.type:
            case "Const":
                constant = self._weights.constant(op, layer.data)
                return [version10.as_computed(op, constant) if self._version == 10 else constant]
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
    attributes = attributes_of(layer.data)
    if opset and layer.type in _VERSIONED:
        attributes["opset"] = int(opset[1])
    return Node(layer.type, operands, attributes, outputs=len(layer.outputs), domain=domain)


def _label(graph: Graph, last: Node | None, layer: Layer, results: Sequence[Value], taken: set[str]) -> None:
    """Name the nodes that follow `last`, and a layer's results, after that layer."""
    origins = FusedNames(*(layer.notes.get("fused_names") or layer.name).split(","))
    for node in reversed(graph):
        if node is last:
            break
        is_main = any(value.node is node for value in results[:1])
        node.name = layer.name if is_main else f"{layer.name}/{node.op_type}"
        node.rt_info[FUSED_NAMES] = origins
    for k, (value, port) in enumerate(zip(results, layer.outputs, strict=False)):
        if value.node and not value.names:
            value.names = port.names or tuple({layer.result_name(k)} - taken)
