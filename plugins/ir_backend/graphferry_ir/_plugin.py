"""The entry point. It stays light: lxml and the lowerings are imported when IR is read or written."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphferry import Model, hookimpl
from graphferry.opset import Builder, Lowerings, OpRules, Target
from graphferry.plugin import Backend, Export, Frontend, Option, Pass, PassContext, Runner

_OPTIONS = (
    Option("device", "", "Work round only this device's faults.", choices=["CPU", "GPU", "NPU"]),
    Option("openvino", "", "The oldest release of OpenVINO that must run the file, such as 2023.3."),
    Option(
        "int8", "fast", "portable keeps off kernels that overflow without VNNI.", choices=["fast", "portable"]
    ),
    Option("skip_workarounds", "", "The names of work-arounds to leave out, between commas."),
)


@hookimpl
def graphferry_backends() -> list[Backend]:
    wants = ["resolve-control-flow", "fixed-ranks", "tie-weights", "fuse-attention"]
    ir = Backend("ir", [".xml"], _write, options=_OPTIONS, target=_target)
    genai = replace(ir, name="genai", suffixes=[], write=_write_folder, main_file="openvino_model.xml")
    return [
        replace(ir, aliases=["openvino", "ov"], wants=[*wants, "states"]),
        replace(genai, wants=[*wants, "decoder", "narrow-weights"], is_fallback=True),
    ]


@hookimpl
def graphferry_frontends() -> list[Frontend]:
    return [Frontend("ir", [".xml"], _read, recognizes=_recognizes, is_fallback=True)]


@hookimpl(trylast=True)
def graphferry_ops() -> list[OpRules]:
    return OpRules.in_package("graphferry_ir._ops")


@hookimpl(trylast=True)
def graphferry_lowerings(backend: str) -> list[Lowerings]:
    packages = (
        ("_lowerings", "_workarounds.kernels") if backend == "ir" else ()
    )  # Later ones are tried first.
    return [lowers for package in packages for lowers in Lowerings.in_package(f"graphferry_ir.{package}")]


@hookimpl(trylast=True)
def graphferry_passes() -> list[Pass]:
    return [
        Pass("npu-shapes", "simplified", _check_shapes, backend="ir", when=lambda o: o["device"] == "NPU"),
        Pass("free-rounding", "simplified", _mark_free_rounding, backend="ir"),
        Pass("fusion-barriers", "lowered", _insert_barriers, backend="ir"),
        Pass("int8-boundaries", "lowered", _insert_boundaries, backend="ir"),
        Pass("keep-float32", "lowered", _mark_precise, backend="ir"),
    ]


@hookimpl
def graphferry_runners() -> list[Runner]:
    from graphferry_ir._runner import RUNNER

    return [RUNNER]


def _target(op: Builder, dialect: str, options: Mapping[str, Any]) -> Target:
    import graphferry_ir._target  # This runs for each node, and `from` would take three times as long.

    return graphferry_ir._target.IrTarget(op, dialect, options)


def _check_shapes(model: Model, context: PassContext) -> bool:
    from graphferry_ir._npu import warn_of_free_shapes

    return warn_of_free_shapes(model, context)


def _insert_barriers(model: Model, context: PassContext) -> bool:
    from graphferry_ir._workarounds._barriers import insert_barriers

    return insert_barriers(model, context)


def _mark_free_rounding(model: Model, context: PassContext) -> bool:
    from graphferry_ir._int8.rounding import mark_free_rounding

    return mark_free_rounding(model, context)


def _insert_boundaries(model: Model, context: PassContext) -> bool:
    if not any(node.op_type == "FakeQuantize" for node in model.graph.walk()):
        return False
    from graphferry_ir._int8.boundaries import insert_boundaries

    return insert_boundaries(model, context)


def _recognizes(head: bytes) -> bool:
    """XML whose first element is <net>, or lies past a long comment. UTF-16 has zeros between the letters."""
    start = rb"(?s)[\xef\xbb\xbf\xfe\xff]{0,3}\s*(<\?.*?\?>\s*)?(<net\b|<!--|<!DOCTYPE net\b)"
    return bool(re.match(start, head.replace(b"\0", b"")))


def _read(source: Path, options: Mapping[str, Any]) -> Model:
    from graphferry_ir._read.importer import read

    return read(source)


def _mark_precise(model: Model, context: PassContext) -> bool:
    from graphferry_ir._workarounds._precise import mark_precise

    return mark_precise(model, context)


def _write(model: Model, export: Export) -> None:
    from graphferry_ir._write.writer import write

    write(model, export)


def _write_folder(model: Model, export: Export) -> None:
    from graphferry_ir._write.folder import write_folder

    write_folder(model, export)
