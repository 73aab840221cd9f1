"""The entry point. It stays light: the reader is imported when a model is read."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphferry import Model, hookimpl
from graphferry.opset import OpRules
from graphferry.plugin import Frontend
from graphferry_onnx._decoders import GraphIterator


@hookimpl
def graphferry_frontends() -> list[Frontend]:
    return [Frontend("onnx", [".onnx"], _read, recognizes=_recognizes, accepts=_accepts)]


@hookimpl(trylast=True)
def graphferry_ops() -> list[OpRules]:
    from graphferry_onnx._ops import all_rules

    return all_rules()


def _recognizes(head: bytes) -> bool:
    """Every exporter writes the format's version first: field 1, a small number."""
    return len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 0x40


def _accepts(source: object) -> bool:
    onnx = sys.modules.get("onnx")  # Whoever holds a ModelProto has imported it.
    return isinstance(source, GraphIterator | bytes | bytearray | memoryview) or bool(
        onnx and isinstance(source, onnx.ModelProto)
    )


def _read(source: Any, options: Mapping[str, Any]) -> Model:
    from graphferry_onnx._translate import translate

    if isinstance(source, GraphIterator):
        return translate(source)
    from graphferry_onnx._protobuf import open_bytes, open_file

    if isinstance(source, Path):
        return translate(open_file(source))
    return translate(
        open_bytes(source.SerializeToString() if hasattr(source, "SerializeToString") else bytes(source))
    )
