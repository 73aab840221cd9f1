"""Checks the edges of a network, and puts its layers in order."""

from graphferry.errors import InvalidModelError
from graphferry.formats import topological_order
from graphferry_ir._read.document import Layer, Network


class Wiring:
    """For each layer, the layer and the output that feed each of its operands."""

    def __init__(self, network: Network) -> None:
        self.layers: dict[int, Layer] = {}
        for layer in network.layers:
            if self.layers.setdefault(layer.id, layer) is not layer:
                raise InvalidModelError(f"{layer} has the id {layer.id}, which another layer has too")
        outputs = {
            (layer.id, port.id): (layer, k)
            for layer in network.layers
            for k, port in enumerate(layer.outputs)
        }
        inputs = {(layer.id, port) for layer in network.layers for port in layer.inputs}
        feeds: dict[tuple[int, ...], tuple[Layer, int]] = {}
        for edge in network.edges:
            start, end = edge[:2], edge[2:]
            if start not in outputs or end not in inputs:
                side, (number, port) = ("output", start) if start not in outputs else ("input", end)
                lack = (
                    f"{self.layers[number]} has no {side} port {port}"
                    if number in self.layers
                    else f"no layer has the id {number}"
                )
                raise InvalidModelError(f"the edge from layer {edge[0]} to layer {edge[2]} dangles: {lack}")
            if feeds.setdefault(end, outputs[start]) != outputs[start]:
                raise InvalidModelError(f"two edges lead to port {end[1]} of {self.layers[end[0]]}")
        self.sources: dict[Layer, list[tuple[Layer, int]]] = {}
        for layer in network.layers:
            try:
                self.sources[layer] = [feeds[layer.id, port] for port in layer.inputs]
            except KeyError as error:
                raise InvalidModelError(f"no edge leads to port {error.args[0][1]} of {layer}") from None
        self.order = topological_order(
            network.layers, lambda layer: (x for x, _ in self.sources[layer]), _cycle
        )

    def of_type(self, type: str) -> list[Layer]:
        """The layers of one type, in the order of the file."""
        return [layer for layer in self.layers.values() if layer.type == type]

    def only_source(self, layer: Layer) -> tuple[Layer, int]:
        """What feeds a layer that must have one operand."""
        if len(layer.inputs) != 1:
            raise InvalidModelError(f"{layer} must have one input, but has {len(layer.inputs)}")
        return self.sources[layer][0]


def _cycle(layers: list[Layer]) -> InvalidModelError:
    names = ", ".join(repr(layer.name) for layer in layers[:5])
    return InvalidModelError(f"its edges form a cycle, through {names}")
