"""Streams a lowered model into an ONNX file. The graph is encoded in memory, and its weights follow it."""

from collections.abc import Mapping

from graphferry.errors import OutputError
from graphferry.formats import UniqueNames, block_header, block_record, number_record
from graphferry.graph import ElementType, Graph, Model, Node, Tensor, Value, constant_node
from graphferry.plugin import Export
from graphferry_onnx._write.forms import Form, is_kept
from graphferry_onnx._write.opsets import choose_opsets, lacks_kernel
from graphferry_onnx._write.origin import Origin
from graphferry_onnx._write.ports import Interface, inner_port
from graphferry_onnx._write.records import attribute_message, entries, string_record, tensor_data, tensor_head
from graphferry_onnx._write.schemas import NEWEST, port_at
from graphferry_onnx._write.weights import LARGE, Weight, embed, embedded_size, write_side_file

MAX_BYTES = 2**31 - 1
"""The most that protobuf parses as one message."""
# The first opset of each version of the file format. From version 4 a weight need not be an input.
_IR_VERSIONS = {1: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}


def write(model: Model, export: Export) -> None:
    graph, origin, asked = model.graph, Origin(model), export.options["opset"]
    _separate_outputs(graph, is_main=True)
    opsets, forms = choose_opsets([n for n in graph.walk() if not n.is_constant], origin.opsets, asked)
    if opsets[""] > NEWEST:
        export.warn(f"onnxruntime 1.32 loads no opset above {NEWEST}")
    elif not asked and origin.opsets.get("", opsets[""]) != opsets[""]:
        export.note(f"the opset is {opsets['']}, not the source's {origin.opsets['']}, to suit its ops")
    if stranded := {form.op for node, form in forms.items() if lacks_kernel(node, form, asked)}:
        export.warn(f"in opset {opsets['']} onnxruntime has no CPU kernel for {', '.join(sorted(stranded))}")
    encoder = _Encoder(forms, origin, export)
    body, weights = encoder.main(graph), encoder.weights
    head = number_record(1, _ir_version(opsets[""], origin)) + origin.model
    for domain, version in opsets.items():
        head += block_record(8, string_record(1, domain) + number_record(2, version))
    head += entries(14, model.metadata.items())
    file, room = export.open(export.path), MAX_BYTES - len(head + block_header(7, MAX_BYTES))
    if weights and (export.options["external_weights"] or len(body) + embedded_size(weights) > room):
        body, weights = body + write_side_file(weights, export), []
    if len(body) > room:
        raise OutputError("the graph passes protobuf's limit of 2 GB even without its large weights")
    file.write(head + block_header(7, len(body) + embedded_size(weights)))
    file.write(body)
    embed(weights, export, file)


def _ir_version(opset: int, origin: Origin) -> int:
    needed = max(version for first, version in _IR_VERSIONS.items() if first <= opset)
    return max(needed, origin.ir_version if origin.ir_version <= max(_IR_VERSIONS.values()) else 0)


def _separate_outputs(graph: Graph, *, is_main: bool) -> None:
    """A value has one name, so each further name takes an Identity. So does what a subgraph only hands on."""
    for node in graph:
        for subgraph in node.subgraphs if node.attributes else ():
            _separate_outputs(subgraph, is_main=False)
    owners = {value: value.name for value in graph.inputs}
    outputs: list[Value] = []
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        is_foreign = not is_main and (value.node is None or value.node.is_constant or value in owners)
        if is_foreign or owners.setdefault(value, name) != name:
            copy = graph.insert(Node("Identity", [value], domain="onnx", name=name)).outputs[0]
            copy.fact, copy.names = value.fact.without_value(), (name,)
            value = copy
        outputs.append(value)
    graph.set_outputs(outputs, graph.output_names)


class _Encoder:
    """Names are unique in the whole model. Large constants of subgraphs go to the main graph, once each."""

    def __init__(self, forms: Mapping[Node, Form], origin: Origin, export: Export) -> None:
        self._forms, self._origin, self._export = forms, origin, export
        self._names: dict[Value, str] = {}
        self._tensor_names, self._node_names = UniqueNames(), UniqueNames()
        self._stored: dict[Tensor, str] = {}
        self._written: set[Value] = set()
        self.weights: list[Weight] = []

    def main(self, graph: Graph) -> bytes:
        """The GraphProto, without its large weights."""
        inputs = [(value, value.name) for value in graph.inputs]
        outputs = list(zip(graph.outputs, graph.output_names, strict=True))
        for value, name in inputs + outputs:
            if value not in self._names:
                self._names[value] = self._tensor_names.claim(name or "unnamed")
        interface = Interface(graph, self._origin, self._export)
        parts = [self._contents(graph), self._origin.main]
        for field, ports in (11, inputs), (12, outputs):
            for value, _ in ports:
                parts.append(
                    block_record(field, interface.port(self._names[value], value.fact, is_input=field == 11))
                )
        return b"".join(parts)

    def _subgraph(self, graph: Graph, owner: Node) -> bytes:
        own = len(graph.inputs) - owner.captures
        for inner, outer in zip(
            graph.inputs[own:], owner.inputs[len(owner.inputs) - owner.captures :], strict=True
        ):
            self._names[inner] = self._name(outer) if outer else ""
        parts = [self._contents(graph), self._origin.graphs.get(graph.name, b"")]
        for field, values in (11, graph.inputs[:own]), (12, graph.outputs):
            parts += [block_record(field, inner_port(self._name(value), value.fact)) for value in values]
        return b"".join(parts)

    def _contents(self, graph: Graph) -> bytes:
        """The nodes, and the constants that their forms read."""
        parts = [string_record(2, graph.name or "graph")]
        for node in graph:
            if form := self._forms.get(node):
                for value in (*form.inputs, *node.inputs[len(node.inputs) - node.captures :]):
                    if value and value.node and value.node.is_constant:
                        parts.append(self._constant(value))
                parts.append(block_record(1, self._node(node, form)))
                if form.schema is None:  # No inference knows the op, so what is known of its results is kept.
                    typed = [v for v in node.outputs if v.is_used and v.fact.type and not v.is_output]
                    parts += [block_record(13, inner_port(self._name(v), v.fact)) for v in typed]
        parts += [self._constant(value) for value in graph.outputs if value.node and value.node.is_constant]
        return b"".join(parts)

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = self._tensor_names.claim(value.name or "value")
        return self._names[value]

    def _constant(self, value: Value) -> bytes:
        """The initializer of a small constant at its first use. A large one is set aside."""
        tensor = value.fact.value
        if value in self._written or tensor is None:
            return b""
        self._written.add(value)
        if tensor in self._stored and value not in self._names:
            self._names[value] = self._stored[tensor]
            return b""
        name = self._name(value)
        head = tensor_head(tensor) + string_record(8, name) + self._origin.weights.get(name, b"")
        if tensor.nbytes < LARGE or tensor.type is ElementType.STRING:
            return block_record(5, head + tensor_data(self._export.resolve_constant(value)))
        self._stored[tensor] = name
        self.weights.append(Weight(value, tensor, head))
        return b""

    def _node(self, node: Node, form: Form) -> bytes:
        domain, _, op_type = form.op.rpartition(".")
        parts = [string_record(1, self._name(value) if value else "") for value in form.inputs]
        results = [self._name(value) if _is_written(form, value) else "" for value in form.outputs]
        while form.schema and not results[-1] and op_type != "BatchNormalization":
            results.pop()
        parts += [string_record(2, name) for name in results]
        parts += [string_record(3, self._node_names.claim(node.name or op_type)), string_record(4, op_type)]
        for name, value in form.attributes.items():
            if value is not None:
                parts.append(
                    self._attribute(node, name, value, form.schema.kinds[name] if form.schema else None)
                )
        if domain:
            parts.append(string_record(7, domain))
        if notes := self._origin.nodes:
            parts.append(notes.get(node.name) or notes.get(results[0], b""))
        return b"".join(parts)

    def _attribute(self, node: Node, name: str, value: object, kind: int | None) -> bytes:
        def encode(item: Graph | Tensor) -> bytes:
            if isinstance(item, Graph):
                return self._subgraph(item, node)
            return tensor_head(item) + tensor_data(
                self._export.resolve_constant(constant_node(item, node.name).outputs[0])
            )

        return block_record(5, attribute_message(name, value, kind, encode))


def _is_written(form: Form, result: Value) -> bool:
    if is_kept(result):
        return True
    port = form.schema and port_at(form.schema.outputs, result.index)
    return bool(port and not port.optional)
