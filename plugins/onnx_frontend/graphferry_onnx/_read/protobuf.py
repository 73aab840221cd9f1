"""The graph iterator for ONNX's protobuf encoding."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from graphferry.errors import InvalidModelError
from graphferry.formats import block_record
from graphferry.graph import ElementType, FileRange, SourceFile
from graphferry_onnx._decoders import (
    AttributeReference,
    ExternalLocation,
    Function,
    GraphIterator,
    OperationDecoder,
    TensorDecoder,
    TensorMetaInfo,
)
from graphferry_onnx._read.faults import corrupt
from graphferry_onnx._read.records import read_skeleton
from graphferry_onnx._read.schema import MESSAGES, VARINT_FIELDS
from graphferry_onnx._read.sparse import Densifier

_ATTRIBUTE_FIELDS = {
    1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings", 9: "tensors",
    11: "sparse_tensor", 13: "tp",
}  # fmt: skip
_VARINT_BYTES = 1 << 18
_CONTINUED = bytes(range(0x80, 0x100))  # The bytes that are not the last of a varint.


def open_file(path: Path) -> GraphIterator:
    """A model file. Large tensors are located and not loaded."""
    return _Model(SourceFile(path), path.absolute().parent)


def open_bytes(data: bytes) -> GraphIterator:
    """A serialised model. Large tensors are views of it."""
    return _Model(data, None)


def open_proto(model: Any) -> GraphIterator:
    """An onnx.ModelProto."""
    return _HeldModel(model)


def open_function(data: bytes) -> Function:
    """A serialised FunctionProto."""
    return _Decoder(data).function(_parse("Function", data))


def _parse(message: str, data: bytes) -> Any:
    try:
        return MESSAGES[message].FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise corrupt("a record cannot be decoded") from error


def _text(value: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")


def _opsets(imports: Any) -> dict[str, int]:
    return {_text(entry.domain): entry.version for entry in imports}


class _Decoder:
    """Turns the messages of one file into decoders."""

    def __init__(self, source: SourceFile | bytes) -> None:
        self._source = source
        self._densifier = Densifier()
        self._attributes: dict[bytes, tuple[str, Any]] = {}

    def operation(self, node: Any) -> OperationDecoder:
        attributes = {}
        for data in node.attribute[:]:  # Slicing is quicker than protobuf's iteration.
            if (entry := self._attributes.get(data)) is None:
                entry = self._attributes[data] = self.attribute(_parse("Attribute", data))
            attributes[entry[0]] = entry[1]
        inputs, outputs = tuple(node.input[:]), tuple(node.output[:])
        labels: tuple[Any, ...] = node.op_type, node.name, node.domain, node.overload
        if bytes in map(type, labels + inputs + outputs):
            labels, inputs, outputs = (tuple(map(_text, texts)) for texts in (labels, inputs, outputs))
        op_type, name, domain, overload = labels
        return OperationDecoder(sys.intern(op_type), inputs, outputs, attributes, name, domain, overload)

    def function(self, function: Any) -> Function:
        defaults = dict(map(self.attribute, function.attribute_proto))
        body = _FunctionBody(function, self)
        return Function(
            _text(function.domain), _text(function.name), body, defaults, _text(function.overload)
        )

    def attribute(self, attribute: Any) -> tuple[str, Any]:
        name = _text(attribute.name)
        if attribute.ref_attr_name:
            return name, AttributeReference(_text(attribute.ref_attr_name))
        field = _ATTRIBUTE_FIELDS.get(attribute.type)
        if not attribute.type:  # The first files stated no type.
            field = next(
                (f.name for f, _ in attribute.ListFields() if f.name in _ATTRIBUTE_FIELDS.values()), None
            )
        if field is None:
            raise InvalidModelError(f"the attribute {name!r} has no value of a supported kind")
        value = getattr(attribute, field)
        match field:
            case "s":
                value = _text(value)
            case "floats" | "ints":
                value = tuple(value[:])
            case "strings":
                value = tuple(map(_text, value))
            case "t":
                value = self.tensor(value)
            case "tensors":
                value = tuple(map(self.tensor, value))
            case "sparse_tensor":
                value = self.sparse(value)
            case "g":
                value = _Graph(value, self)
            case "tp":
                value = _describe("", value)
        return name, value

    def tensor(self, tensor: Any) -> TensorMetaInfo:
        info = TensorMetaInfo(_text(tensor.name), None, tensor.dims[:])
        try:
            info.type = type = ElementType(tensor.data_type)
            if tensor.data_location == 1:
                info.external = _location({_text(e.key): _text(e.value) for e in tensor.external_data})
            elif raw := tensor.raw_data:
                info.data = raw
            elif getattr(tensor, "payload_size", 0):  # ONNX's own TensorProto has no such field.
                info.data = payload = self._payload(tensor.payload_offset, tensor.payload_size)
                if tensor.payload_field in VARINT_FIELDS:
                    info.data = _decoded_varints(payload, tensor.payload_field, type)
            elif type is ElementType.STRING:
                info.any_data = list(map(_text, tensor.string_data))
            else:
                info.data = _typed_bytes(tensor, type)
        except InvalidModelError as error:
            raise InvalidModelError(f"the tensor {info.name!r}: {error}") from error
        return info

    def _payload(self, offset: int, size: int) -> FileRange | memoryview:
        """What the record walker left in place. A file can forge the reference, so it is checked."""
        source = self._source
        if offset + size > (len(source) if isinstance(source, bytes) else source.size):
            raise corrupt("its data lies past the end")
        if isinstance(source, bytes):
            return memoryview(source)[offset : offset + size]
        return FileRange(source, offset, size)

    def sparse(self, sparse: Any) -> TensorMetaInfo:
        return self._densifier.dense(self.tensor(sparse.values), self.tensor(sparse.indices), sparse.dims[:])


def _location(entries: dict[str, str]) -> ExternalLocation:
    try:
        length = int(entries["length"]) if "length" in entries else None
        return ExternalLocation(entries["location"], int(entries.get("offset", 0)), length)
    except (KeyError, ValueError):
        raise InvalidModelError(f"its external data is described as {entries}") from None


def _decoded_varints(payload: FileRange | memoryview, field: int, type: ElementType) -> memoryview:
    """The packed bytes of a long list of integers. Decoded whole, it would take nine times their size."""
    size = payload.nbytes if isinstance(payload, memoryview) else payload.size
    step, data, rest = size if type.bits == 6 else _VARINT_BYTES, bytearray(), b""
    for start in range(0, size, step):
        if isinstance(payload, memoryview):
            piece = rest + payload[start : start + step]
        else:
            piece = rest + FileRange(payload.file, payload.offset + start, min(step, size - start)).read()
        whole = piece.rstrip(_CONTINUED) if start + step < size else piece
        data += _typed_bytes(_parse("Tensor", block_record(field, whole)), type)
        rest = piece[len(whole) :][:_VARINT_BYTES]
    return memoryview(data)


def _typed_bytes(tensor: Any, type: ElementType) -> bytes:
    """The packed bytes of a tensor that is stored as a list of numbers."""
    if type in (ElementType.FLOAT, ElementType.COMPLEX64):
        return np.array(tensor.float_data, "<f4").tobytes()
    if type in (ElementType.DOUBLE, ElementType.COMPLEX128):
        return np.array(tensor.double_data, "<f8").tobytes()
    if type is ElementType.INT64:
        return np.array(tensor.int64_data, "<i8").tobytes()
    if type in (ElementType.UINT32, ElementType.UINT64):
        return np.array(tensor.uint64_data, "<u8").astype(type.dtype).tobytes()
    codes = np.array(tensor.int32_data, "<i4").astype(f"<u{type.nbytes(1)}")
    if type.bits == 6:  # One element to an entry, where narrower types have a packed byte.
        bits = np.unpackbits(codes[:, None], axis=1, count=6, bitorder="little")
        codes = np.packbits(bits, bitorder="little")
    return codes.tobytes()


def _describe(name: str | bytes, type: Any) -> TensorMetaInfo:
    info = TensorMetaInfo(_text(name))
    while holder := next((kind for kind in ("optional", "sequence") if type.HasField(f"{kind}_type")), None):
        info.kind = "optional" if holder == "optional" else "sequence"
        type = getattr(type, f"{holder}_type").elem_type
    if type.HasField("map_type"):
        info.kind = "map"
    tensor = type.sparse_tensor_type if type.HasField("sparse_tensor_type") else type.tensor_type
    info.type = ElementType(tensor.elem_type) if tensor.elem_type else None
    if tensor.HasField("shape"):
        dims = tensor.shape.dim
        info.shape = [d.dim_value if d.HasField("dim_value") else _text(d.dim_param) or None for d in dims]
    return info


class _Graph(GraphIterator):
    def __init__(self, graph: Any, decoder: _Decoder) -> None:
        self._graph, self._decoder, self._name = graph, decoder, _text(graph.name)

    def __iter__(self) -> Iterator[TensorDecoder | OperationDecoder]:
        graph, decoder = self._message(), self._decoder
        for index, value in enumerate(graph.input):
            yield TensorDecoder(_describe(value.name, value.type), input_index=index)
        for index, value in enumerate(graph.output):
            yield TensorDecoder(_describe(value.name, value.type), output_index=index)
        yield from map(TensorDecoder, map(decoder.tensor, graph.initializer))
        yield from map(TensorDecoder, map(decoder.sparse, graph.sparse_initializer))
        has_custom_ops = False
        for operation in map(decoder.operation, graph.node):
            has_custom_ops = has_custom_ops or bool(operation.domain)
            yield operation
        if has_custom_ops:  # What is stored about inner tensors is of use only where no rule knows the op.
            for data in graph.value_info:
                value = _parse("ValueInfo", data)
                yield TensorDecoder(_describe(value.name, value.type))

    def name(self) -> str:
        return self._name

    def _message(self) -> Any:
        return self._graph


class _FunctionBody(GraphIterator):
    def __init__(self, function: Any, decoder: _Decoder) -> None:
        self._function, self._decoder = function, decoder

    def __iter__(self) -> Iterator[TensorDecoder | OperationDecoder]:
        for index, name in enumerate(self._function.input):
            yield TensorDecoder(TensorMetaInfo(_text(name)), input_index=index)
        for index, name in enumerate(self._function.output):
            yield TensorDecoder(TensorMetaInfo(_text(name)), output_index=index)
        yield from map(self._decoder.operation, self._function.node)

    def opset_imports(self) -> Mapping[str, int]:
        return _opsets(self._function.opset_import)


class _Model(_Graph):
    def __init__(self, source: SourceFile | bytes, folder: Path | None) -> None:
        self._skeleton = functools.partial(read_skeleton, source)  # It is too large to keep.
        model, self._folder = _parse("Model", self._skeleton()), folder
        if not model.HasField("graph"):
            raise InvalidModelError(
                "the file holds no graph: it is truncated, or is not an ONNX model; download it again"
            )
        super().__init__(model.graph, _Decoder(source))
        self._opsets = _opsets(model.opset_import) or ({"": 1} if 0 < model.ir_version < 3 else {})
        self._metadata = {_text(entry.key): _text(entry.value) for entry in model.metadata_props}
        self._functions = model.functions[:]

    def _message(self) -> Any:
        """Hand the parsed graph over, so that its memory is free before the nodes are built."""
        graph, self._graph = self._graph, None
        return _parse("Model", self._skeleton()).graph if graph is None else graph

    def opset_imports(self) -> Mapping[str, int]:
        return self._opsets

    def metadata(self) -> Mapping[str, str]:
        return self._metadata

    def functions(self) -> Sequence[Function]:
        return [self._decoder.function(function) for function in self._functions]

    def _origin(self) -> Callable[[], bytes]:
        return self._skeleton

    def model_dir(self) -> Path | None:
        return self._folder


class _HeldModel(_Model):
    """A ModelProto. Its weights are copied out one by one: serialised whole, it could not pass 2 GB."""

    def __init__(self, model: Any) -> None:
        self._weights = model.graph.initializer
        rest = type(model)(**_fields(model, without="graph"))
        if model.HasField("graph"):
            rest.graph.CopyFrom(type(model.graph)(**_fields(model.graph, without="initializer")))
        super().__init__(rest.SerializeToString(), None)

    def __iter__(self) -> Iterator[TensorDecoder | OperationDecoder]:
        yield from super().__iter__()
        yield from map(TensorDecoder, map(self._decoder.tensor, self._weights))

    def _origin(self) -> Callable[[], bytes]:
        """Protobuf merges a second graph into the first, so the weights' notes can follow in one."""
        noted = [
            type(tensor)(name=tensor.name, doc_string=tensor.doc_string, metadata_props=tensor.metadata_props)
            for tensor in self._weights
            if tensor.doc_string or tensor.metadata_props
        ]
        notes, skeleton = b"".join(block_record(5, t.SerializeToString()) for t in noted), self._skeleton
        return lambda: skeleton() + block_record(7, notes)


def _fields(message: Any, without: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != without}
