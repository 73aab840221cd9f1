"""Streams a lowered model into IR v11: an .xml file, and a .bin file beside it."""

from array import array
from collections.abc import Mapping
from typing import Any

from lxml import etree

from graphferry.errors import OutputError, Unsupported
from graphferry.formats import UniqueNames
from graphferry.graph import ElementType, Graph, Model, Node, Value, source_names
from graphferry.plugin import Export, OutputFile
from graphferry_ir._releases import oldest_release, release_of
from graphferry_ir._vocabulary import KEEP_FLOAT32, attribute_text, shape_text, type_name
from graphferry_ir._write.bodies import BODIES, Bodies
from graphferry_ir._write.constants import is_shared, unshare_constants
from graphferry_ir._write.interface import interface_names, separate_outputs
from graphferry_ir._write.layers import END, layer_text, result_text
from graphferry_ir._write.model_info import input_layouts, model_info
from graphferry_ir._write.names import in_list, tensor_name, xml_text
from graphferry_ir._write.states import attach_states
from graphferry_ir._write.weights import Weights

_EDGE = b'<edge from-layer="%d" from-port="%d" to-layer="%d" to-port="%d"/>\n'
_EDGES_AT_ONCE = 1024
_HALVES = (ElementType.FLOAT16, ElementType.BFLOAT16)


def write(model: Model, export: Export, runtime_options: Mapping[str, str] = {}) -> None:
    if export.path.suffix.lower() == ".bin":
        raise OutputError(f"{export.path} is the name that the weights would take; end the output in .xml")
    graph, document = model.graph, export.open(export.path)
    weights = Weights(export, export.open(export.path.with_suffix(".bin")))
    attach_states(model)
    separate_outputs(graph, export.options)
    if release_of(export.options) < "2025.4":  # Those are slow even without the source names.
        unshare_constants(graph)
    export.note(oldest_release(graph, export.options))
    # Unbuffered, so that what is already text can go to the file between lxml's own writes.
    with etree.xmlfile(document, encoding="utf-8", buffered=False) as xml:
        xml.write_declaration()
        # Some releases look for the version only in the first few hundred bytes.
        with xml.element("net", {"version": "11", "name": xml_text(graph.name or "model")}):
            _Writer(xml, document, weights, interface_names(graph, export), input_layouts(model)).graph(
                graph, is_main=True
            )
            xml.write(model_info(model, runtime_options))


def _widens_weights(convert: Node) -> bool:
    """Unless such a Convert is marked, the runtime expands the weights as it compiles the model."""
    weights = convert.inputs[0]
    is_half = weights is not None and weights.fact.value is not None and weights.type in _HALVES
    return is_half and convert.outputs[0].fact.type is ElementType.FLOAT


class _Writer:
    def __init__(
        self,
        xml: Any,
        document: OutputFile,
        weights: Weights,
        interface: Mapping[Value, str],
        layouts: Mapping[Value, str],
    ) -> None:
        self._xml, self._document, self._weights, self._interface = xml, document, weights, interface
        self._layouts = layouts
        self._layer_names = UniqueNames()
        self._tensor_names = dict.fromkeys(interface.values())

    def graph(self, graph: Graph, *, is_main: bool = False) -> None:
        """Layers are numbered in order: the inputs, the nodes, then the outputs."""
        xml, write = self._xml, self._document.write
        layers: dict[Value, int] = {}
        edges = array("i")  # The layer and the port at each end.
        with xml.element("layers"):
            write(b"\n")
            for number, value in enumerate(graph.inputs):
                layers[value] = number
                write(self._parameter(number, value))
            for number, node in enumerate(graph, len(graph.inputs)):
                for k, operand in enumerate(node.inputs):
                    if operand is None:
                        raise Unsupported(f"{node} omits an operand, which IR cannot express")
                    edges.fromlist([layers[operand], _port(operand), number, k])
                for value in node.outputs:
                    layers[value] = number
                try:
                    text = self._constant(number, node) if node.is_constant else self._op(number, node)
                except Unsupported as error:
                    raise Unsupported(f"{node}: {error}") from error
                if node.op_type in BODIES:
                    self._with_bodies(text, BODIES[node.op_type](node))
                else:
                    write(text)
            for number, value in enumerate(graph.outputs, len(graph.inputs) + len(graph)):
                edges.fromlist([layers[value], _port(value), number, 0])
                name = self._interface[value] if is_main else value.name
                layer = self._layer_names.claim(xml_text(f"{name}/result"))
                write(result_text(number, layer, in_list(name) if is_main else ""))
        with xml.element("edges"):
            write(b"\n")
            for start in range(0, len(edges), 4 * _EDGES_AT_ONCE):
                numbers = tuple(edges[start : start + 4 * _EDGES_AT_ONCE])
                write(_EDGE * (len(numbers) // 4) % numbers)

    def _parameter(self, id: int, value: Value) -> bytes:
        fact = value.fact
        try:
            if fact.kind != "tensor":
                raise Unsupported(f"IR has no {fact.kind} type")
            data = {"shape": shape_text(fact.shape), "element_type": type_name(value.type)}
        except Unsupported as error:
            raise Unsupported(f"the input {value.name!r}: {error}") from error
        name = self._layer_names.claim(xml_text(value.name or "Parameter"))
        ports = [(fact, self._names(value))]
        return layer_text(id, name, "Parameter", data, 0, ports, layout=self._layouts.get(value, ""))

    def _constant(self, id: int, node: Node) -> bytes:
        value = node.outputs[0]
        data = {"element_type": type_name(value.type), "shape": shape_text(value.shape)}
        data["offset"], data["size"] = map(str, self._weights.add(value))
        return self._layer(id, node, "Const", data, has_sources=bool(node.rt_info) and not is_shared(node))

    def _op(self, id: int, node: Node) -> bytes:
        data = {}
        for key, value in node.attributes.items() if node.op_type not in BODIES else ():
            if value is not None:
                data[key] = attribute_text(value)
        return self._layer(id, node, node.op_type, data, has_sources=True)

    def _layer(self, id: int, node: Node, type: str, data: dict[str, str], has_sources: bool) -> bytes:
        name = self._layer_names.claim(xml_text(node.name or type))
        ports = []
        for value in node.outputs:
            ports.append((value.fact, self._names(value)))
        sources = xml_text(",".join(source_names(node))) if has_sources else ""
        marks: tuple[str, ...] = ("decompression",) if type == "Convert" and _widens_weights(node) else ()
        if KEEP_FLOAT32 in node.rt_info:
            marks += ("precise",)
        return layer_text(id, name, type, data, len(node.inputs), ports, sources, marks)

    def _with_bodies(self, layer: bytes, bodies: Bodies) -> None:
        self._document.write(layer.removesuffix(END))
        self._xml.write(*bodies.maps)
        for tag, body in bodies.graphs.items():
            with self._xml.element(tag):
                self.graph(body)
        self._document.write(END)

    def _names(self, value: Value) -> str:
        """List those of a value's names that no other has taken."""
        if value in self._interface:
            return in_list(self._interface[value])
        names = []
        for name in map(tensor_name, value.names):
            if name not in self._tensor_names:
                self._tensor_names[name] = None
                names.append(in_list(name))
        return ",".join(names)


def _port(value: Value) -> int:
    """Number an output. A layer's ports count on from its inputs."""
    return len(value.node.inputs) + value.index if value.node else 0
