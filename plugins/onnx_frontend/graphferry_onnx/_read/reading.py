"""From any source that the frontend accepts to a Model."""

from pathlib import Path

from graphferry import Model
from graphferry_onnx._decoders import GraphIterator
from graphferry_onnx._read.translate import translate
from graphferry_onnx._text import parse_text


def read(source: object, folder: Path | None = None, nchwc_block: int = 0) -> Model:
    """`source` is a path, a GraphIterator, the bytes of a model, or a ModelProto.

    `folder` holds its external data, if that is not beside it.
    """
    iterator = _open(source)
    model = translate(iterator, folder or (source if isinstance(source, Path) else None))
    model.origin = {"onnx": iterator._origin()}
    domains = iterator.opset_imports()
    if "ai.onnx.ml" in domains:
        from graphferry_onnx._read.labels import label_metadata

        model.metadata |= label_metadata(model.graph)
    if "com.microsoft.nchwc" in domains:
        from graphferry_onnx._read.blocks import mark_blocks

        mark_blocks(model.graph, nchwc_block)
    return model


def _open(source: object) -> GraphIterator:
    if isinstance(source, GraphIterator):
        return source
    from graphferry_onnx._read.protobuf import open_bytes, open_file, open_proto

    if isinstance(source, Path):
        written = parse_text(source)
        return open_file(source) if written is None else open_proto(written)
    if isinstance(source, bytes | bytearray | memoryview):
        return open_bytes(bytes(source))  # Only a mutable buffer is copied.
    return open_proto(source)
