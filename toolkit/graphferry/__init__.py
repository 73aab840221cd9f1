"""Convert neural-network models between formats, with no vendor SDK."""

from collections.abc import Mapping
from typing import Unpack

from graphferry._report import Progress, Report
from graphferry._toolkit import ProgressCallback, StrPath, Toolkit
from graphferry.errors import Cancelled, GraphferryError, Unsupported
from graphferry.graph import Model
from graphferry.hookspecs import hookimpl
from graphferry.opset import OpRules
from graphferry.passes._shaping import Shaping

__all__ = [
    "Cancelled",
    "GraphferryError",
    "Model",
    "OpRules",
    "Progress",
    "Report",
    "Toolkit",
    "Unsupported",
    "convert",
    "hookimpl",
    "load",
    "save",
]


def convert(
    source: object,
    destination: StrPath,
    *,
    to: str | None = None,
    compress_to_fp16: bool = False,
    options: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
    **shaping: Unpack[Shaping],
) -> Report:
    """`Toolkit.convert` with the installed plugins."""
    return Toolkit().convert(
        source,
        destination,
        to=to,
        compress_to_fp16=compress_to_fp16,
        options=options,
        progress=progress,
        **shaping,
    )


def load(source: object, *, options: Mapping[str, object] | None = None, **shaping: Unpack[Shaping]) -> Model:
    """`Toolkit.load` with the installed plugins."""
    return Toolkit().load(source, options=options, **shaping)


def save(
    model: Model,
    destination: StrPath,
    *,
    to: str | None = None,
    compress_to_fp16: bool = False,
    options: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """`Toolkit.save` with the installed plugins."""
    return Toolkit().save(
        model, destination, to=to, compress_to_fp16=compress_to_fp16, options=options, progress=progress
    )
