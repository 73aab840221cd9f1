"""The entry point. It stays light: the reader and the writer are imported when they are used."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphferry import Model, hookimpl
from graphferry.errors import UsageError
from graphferry.opset import Lowerings, OpRules
from graphferry.plugin import Backend, Export, Frontend, Option, Pass, PassContext, Runner
from graphferry_onnx._decoders import GraphIterator


@hookimpl
def graphferry_frontends() -> list[Frontend]:
    folder = Option(
        "external_data_dir", "", "The folder of the side files, if they are not beside the model."
    )
    block = Option(
        "nchwc_block", 0, "The channels in a block, 8 or 16, if onnxruntime saved the model in blocks."
    )
    return [
        Frontend("onnx", [".onnx"], _read, recognizes=_recognizes, accepts=_accepts, options=[folder, block])
    ]


@hookimpl(trylast=True)
def graphferry_backends() -> list[Backend]:
    options = (
        Option("opset", 0, "The opset to write. By default it is the source's, or the nearest that will do."),
        Option("external_weights", False, "Keep large weights in MODEL.onnx.data even below 2 GB."),
    )
    return [Backend("onnx", [".onnx"], _write, options=options, wants=["tie-tables"], is_fallback=True)]


@hookimpl(trylast=True)
def graphferry_lowerings(backend: str) -> list[Lowerings]:
    return Lowerings.in_package("graphferry_onnx._lowerings") if backend == "onnx" else []


@hookimpl(tryfirst=True)
def graphferry_passes() -> list[Pass]:
    def is_ours(options: Mapping[str, Any]) -> bool:
        return "external_weights" in options  # Another plugin's backend may have taken the name.

    return [Pass("keep-foreign-ops", "simplified", _keep_foreign_ops, backend="onnx", when=is_ours)]


@hookimpl(trylast=True)
def graphferry_ops() -> list[OpRules]:
    return OpRules.in_package("graphferry_onnx._ops")


@hookimpl
def graphferry_runners() -> list[Runner]:
    from graphferry_onnx._runner import RUNNER

    return [RUNNER]


def _recognizes(head: bytes) -> bool:
    """Every exporter writes the format's version first: field 1, a small number."""
    if len(head) > 2 and head[0] == 0x08:
        return 0 < head[1] < 0x40
    from graphferry_onnx._text import text_form

    return text_form(head) is not None


def _accepts(source: object) -> bool:
    onnx = sys.modules.get("onnx")  # Whoever holds a ModelProto has imported it.
    return isinstance(source, GraphIterator | bytes | bytearray | memoryview) or bool(
        onnx and isinstance(source, onnx.ModelProto)
    )


def _read(source: object, options: Mapping[str, Any]) -> Model:
    from graphferry_onnx._read.reading import read

    folder = Path(options["external_data_dir"]) if options["external_data_dir"] else None
    if folder and not folder.is_dir():
        raise UsageError(f"the external_data_dir {folder} is not a folder")
    if options["nchwc_block"] not in (0, 8, 16):
        raise UsageError(f"the nchwc_block must be 8 or 16, not {options['nchwc_block']}")
    return read(source, folder, options["nchwc_block"])


def _keep_foreign_ops(model: Model, context: PassContext) -> bool:
    from graphferry_onnx._write.foreign import keep_foreign_ops

    keep_foreign_ops(model, context.ops)
    return False


def _write(model: Model, export: Export) -> None:
    from graphferry_onnx._write.writer import write

    write(model, export)
