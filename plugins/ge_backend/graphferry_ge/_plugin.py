"""The entry point. It stays light: the rest is imported when a GraphEngine file is read or written."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphferry import Model, hookimpl
from graphferry.opset import Builder, Lowerings, OpRules, Target
from graphferry.plugin import Backend, Export, Frontend, Option
from graphferry_ge._chips import FAMILIES
from graphferry_ge._format import is_text_dump

_OPTIONS = (
    Option("chip", "", "write this chip's own forms, such as int8", choices=sorted(FAMILIES)),
    Option("external_weights", False, "keep large weights in side files even if the model is under 2 GiB"),
    Option("text_dump", False, "also write the graph in GE's text form, as MODEL.air.txt"),
)


@hookimpl
def graphferry_backends() -> list[Backend]:
    return [
        Backend(
            "ge",
            [".air"],
            _write,
            options=_OPTIONS,
            wants=["resolve-control-flow", "tie-weights"],
            target=_target,
            aliases=["ascend", "atc", "graphengine"],
        )
    ]


@hookimpl
def graphferry_frontends() -> list[Frontend]:
    return [Frontend("ge", [".air"], _read, recognizes=_recognizes)]


@hookimpl(trylast=True)
def graphferry_lowerings(backend: str) -> list[Lowerings] | None:
    return Lowerings.in_package("graphferry_ge._lowerings") if backend == "ge" else None


@hookimpl(trylast=True)
def graphferry_ops() -> list[OpRules]:
    return OpRules.in_package("graphferry_ge._ops")


def _recognizes(head: bytes) -> bool:
    """A ModelDef starts with its name or its version, and its first graph follows closely."""
    named = re.match(rb"\n([\x00-\x7f])", head)
    rest = head[2 + named[1][0] :] if named else head
    versioned = re.match(rb"(?s)(\x10.)?(\x1a.{1,32}?)?:[\x80-\xff]{0,4}[\x00-\x7f][\n\x22\x2a2]", rest)
    return bool(versioned) or is_text_dump(head)


def _target(op: Builder, dialect: str, options: Mapping[str, Any]) -> Target:
    from graphferry_ge._lowerings._target import GeTarget

    return GeTarget(op, dialect, options)


def _read(source: Path, options: Mapping[str, Any]) -> Model:
    from graphferry_ge._read.importer import read

    return read(source)


def _write(model: Model, export: Export) -> None:
    from graphferry_ge._write.exporter import write

    write(model, export)
