"""Streams a lowered model into IR v11: an .xml file, and a .bin file beside it."""

from collections.abc import Mapping
from typing import Any

from lxml import etree

from graphferry.errors import OutputError, Unsupported
from graphferry.formats import UniqueNames
from graphferry.graph import ElementType, Graph, Model, Node, Value, source_names
from graphferry.plugin import Export, OutputFile
from graphferry_ir._releases import oldest_release, release_of
from graphferry_ir._vocabulary import KEEP_FLOAT32, VERSIONS, attribute_text, shape_text, type_name
from graphferry_ir._write.bodies import Bodies
from graphferry_ir._write.constants import is_shared, unshare_constants
from graphferry_ir._write.interface import interface_names, separate_outputs
from graphferry_ir._write.layers import END, Layer
from graphferry_ir._write.model_info import input_layouts, model_info
from graphferry_ir._write.names import name_list, tensor_name, xml_text
from graphferry_ir._write.states import attach_states
from graphferry_ir._write.weights import Weights

_EDGE = b'<edge from-layer="%d" from-port="%d" to-layer="%d" to-port="%d"/>\n'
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
        self._tensor_names = set(interface.values())

    def graph(self, graph: Graph, *, is_main: bool = False) -> None:
        """Layers are numbered in order: the inputs, the nodes, then the outputs."""
        xml, write = self._xml, self._document.write
        ports: dict[Value, tuple[int, int]] = {}
        edges = bytearray(b"\n")
        with xml.element("layers"):
            write(b"\n")
            for number, value in enumerate(graph.inputs):
                ports[value] = number, 0
                write(self._parameter(str(number), value).encode())
            for number, node in enumerate(graph, len(graph.inputs)):
                for k, operand in enumerate(node.inputs):
                    if operand is None:
                        raise Unsupported(f"{node} omits an operand, which IR cannot express")
                    edges += _EDGE % (*ports[operand], number, k)
                for k, value in enumerate(node.outputs, len(node.inputs)):
                    ports[value] = number, k
                self._node(str(number), node)
            for number, value in enumerate(graph.outputs, len(graph.inputs) + len(graph)):
                edges += _EDGE % (*ports[value], number, 0)
                name = self._interface[value] if is_main else value.name
                head = self._head(str(number), f"{name}/result", "Result", "opset1")
                if is_main:
                    head["output_names"] = name_list([name])
                write(Layer(head, {}, 1, []).encode())
        with xml.element("edges"):
            write(edges)

    def _parameter(self, id: str, value: Value) -> Layer:
        fact = value.fact
        try:
            if fact.kind != "tensor":
                raise Unsupported(f"IR has no {fact.kind} type")
            data = {"shape": shape_text(fact.shape), "element_type": type_name(value.type)}
        except Unsupported as error:
            raise Unsupported(f"the input {value.name!r}: {error}") from error
        head = self._head(id, value.name, "Parameter", "opset1")
        return Layer(head, data, 0, [(fact, self._names(value))], layout=self._layouts.get(value, ""))

    def _node(self, id: str, node: Node) -> None:
        bodies, attributes = None, node.attributes
        try:
            if node.is_constant:
                value = node.outputs[0]
                data = {"element_type": type_name(value.type), "shape": shape_text(value.shape)}
                data["offset"], data["size"] = map(str, self._weights.add(value))
                head = self._head(id, node.name, "Const", "opset1")
            else:
                bodies = Bodies.of(node) if attributes else None
                data = {k: attribute_text(v) for k, v in attributes.items() if v is not None and not bodies}
                version = data.pop("version", None) or VERSIONS.get(node.op_type, "opset1")
                head = self._head(id, node.name, node.op_type, version)
        except Unsupported as error:
            raise Unsupported(f"{node}: {error}") from error
        text = Layer(
            head,
            data,
            len(node.inputs),
            [(value.fact, self._names(value)) for value in node.outputs],
            "" if is_shared(node) else xml_text(",".join(source_names(node))),
            node.op_type == "Convert" and _widens_weights(node),
            KEEP_FLOAT32 in node.rt_info,
        ).encode()
        if bodies is None:
            self._document.write(text)
            return
        self._document.write(text.removesuffix(END))
        self._xml.write(*bodies.maps)
        for tag, body in bodies.graphs.items():
            with self._xml.element(tag):
                self.graph(body)
        self._document.write(END)

    def _head(self, id: str, name: str, type: str, version: str) -> dict[str, str]:
        return {
            "id": id,
            "name": self._layer_names.claim(xml_text(name or type)),
            "type": type,
            "version": version,
        }

    def _names(self, value: Value) -> str:
        if value in self._interface:
            return name_list([self._interface[value]])
        names = []
        for name in map(tensor_name, value.names):
            if name not in self._tensor_names:
                self._tensor_names.add(name)
                names.append(name)
        return name_list(names) if names else ""
