"""From any source that the frontend accepts to a Model."""

from pathlib import Path

from graphferry import Model
from graphferry_onnx._decoders import GraphIterator
from graphferry_onnx._read.translate import translate


def read(source: object, folder: Path | None = None) -> Model:
    """`source` is a path, a GraphIterator, the bytes of a model, or a ModelProto.

    `folder` holds its external data, if that is not beside it.
    """
    if isinstance(source, GraphIterator):
        return translate(source, folder)
    from graphferry_onnx._read.protobuf import open_bytes, open_file, open_proto

    if isinstance(source, Path):
        return translate(open_file(source), folder or source)
    if isinstance(source, bytes | bytearray | memoryview):
        return translate(open_bytes(bytes(source)), folder)  # Only a mutable buffer is copied.
    return translate(open_proto(source), folder)
