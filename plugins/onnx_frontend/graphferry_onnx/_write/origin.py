"""What an ONNX source says that the graph has no place for: doc strings, the producer, declared types.

The reader keeps the source's bytes without their weights. They are parsed again only for this writer.
"""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphferry.formats import block_record, number_record, protobuf_schema
from graphferry.graph import Model
from graphferry_onnx._read.faults import corrupt

_MESSAGES = {
    "Model": "1 ir_version int64, 2 producer bytes, 3 release bytes, 4 domain bytes, 5 version int64, "
    "6 doc bytes, 7 graph Graph, 8 opsets Opset*, 25 functions Function*",
    "Opset": "1 domain bytes, 2 version int64",
    "Function": "9 opsets Opset*",
    "Graph": "1 nodes Node*, 2 name bytes, 5 weights Tensor*, 10 doc bytes, 11 inputs Port*, "
    "12 outputs Port*, 16 metadata bytes*",
    "Node": "2 outputs bytes*, 3 name bytes, 5 attributes Attribute*, 6 doc bytes, 9 metadata bytes*",
    "Attribute": "6 graph Graph",
    "Tensor": "8 name bytes, 12 doc bytes, 16 metadata bytes*",
    "Port": "1 name bytes, 2 type bytes, 3 doc bytes, 4 metadata bytes*",
    "Type": "1 tensor TensorType, 6 denotation bytes",
    "TensorType": "1 type int32, 2 shape Shape",
    "Shape": "1 dims Dim*",
    "Dim": "1 size int64, 2 name bytes",
}
_CLASSES: dict[str, Any] = {
    name: message_factory.GetMessageClass(message)
    for name, message in descriptor_pool.DescriptorPool()
    .AddSerializedFile(protobuf_schema(_MESSAGES))
    .message_types_by_name.items()
}


def _parse(message: str, data: bytes) -> Any:
    try:
        return _CLASSES[message].FromString(data)
    except DecodeError as error:
        raise corrupt("a record cannot be decoded") from error


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _notes(message: Any, doc: int, metadata: int) -> bytes:
    """The records of a message's doc string and metadata, given their field numbers."""
    records = [block_record(metadata, entry) for entry in message.metadata]
    return (block_record(doc, message.doc) if message.doc else b"") + b"".join(records)


class Origin:
    """The notes of a model's source, as encoded records by name. A source that is not ONNX has none."""

    def __init__(self, model: Model) -> None:
        source = _parse("Model", model.origin.get("onnx", bytes)())
        self.ir_version: int = source.ir_version
        imports = [*(entry for function in source.functions for entry in function.opsets), *source.opsets]
        self.opsets: Mapping[str, int] = {
            "" if entry.domain == b"ai.onnx" else _text(entry.domain): entry.version for entry in imports
        }
        texts = {2: source.producer, 3: source.release, 4: source.domain, 6: source.doc}
        if not source.producer:
            texts[2] = b"graphferry"
        self.model = b"".join(block_record(field, text) for field, text in texts.items() if text)
        self.model += number_record(5, source.version) if source.version else b""
        self.main = _notes(source.graph, 10, 16)
        self.graphs: dict[str, bytes] = {}
        self.nodes: dict[str, bytes] = {}
        """By a node's name, or by its first output's if it has none."""
        self.weights: dict[str, bytes] = {}
        self._collect(source.graph)
        ports = [*source.graph.outputs, *source.graph.inputs]
        self.ports = {_text(port.name): _notes(port, 3, 4) for port in ports}
        self.types: dict[str, bytes] = {_text(port.name): port.type for port in ports}
        self.input_dims = {dim for port in source.graph.inputs for dim in self.shape(_text(port.name)) or ()}

    def _collect(self, graph: Any) -> None:
        self.graphs[_text(graph.name)] = _notes(graph, 10, 16)
        for tensor in graph.weights:
            if tensor.doc or tensor.metadata:
                self.weights[_text(tensor.name)] = _notes(tensor, 12, 16)
        for node in graph.nodes:
            if node.doc or node.metadata:
                self.nodes[_text(node.name or b"".join(node.outputs[:1]))] = _notes(node, 6, 9)
            for attribute in node.attributes:
                if attribute.HasField("graph"):
                    self._collect(attribute.graph)

    def shape(self, port: str) -> list[int | str | None] | None:
        """The shape that the source declares for an input or an output."""
        tensor = _parse("Type", self.types.get(port, b"")).tensor
        if not tensor.HasField("shape"):
            return None
        return [dim.size if dim.HasField("size") else _text(dim.name) or None for dim in tensor.shape.dims]

    def denotation(self, port: str) -> bytes:
        """The record that says what a tensor stands for, such as an image."""
        text = _parse("Type", self.types.get(port, b"")).denotation
        return block_record(6, text) if text else b""
