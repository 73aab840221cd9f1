"""The calls that use the installed plugins. Each makes a toolkit of its own, so they share nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Unpack

from graphferry._api.toolkit import ProgressCallback, StrPath, Toolkit
from graphferry._pipeline.report import Report
from graphferry.graph import Graph, Model
from graphferry.passes._shaping import Shaping

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from graphferry._inspect.inspection import Inspection
    from graphferry._verify.verdict import Verdict


def convert(
    source: object,
    destination: StrPath,
    *,
    to: str | None = None,
    compress_to_fp16: bool = False,
    weights: str | None = None,
    group_size: int | None = None,
    options: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
    after_pass: Mapping[str, Callable[[Graph], object]] | None = None,
    **shaping: Unpack[Shaping],
) -> Report:
    """`Toolkit.convert` with the installed plugins."""
    return Toolkit().convert(
        source,
        destination,
        to=to,
        compress_to_fp16=compress_to_fp16,
        weights=weights,
        group_size=group_size,
        options=options,
        progress=progress,
        after_pass=after_pass,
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
    weights: str | None = None,
    group_size: int | None = None,
    options: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """`Toolkit.save` with the installed plugins."""
    return Toolkit().save(
        model,
        destination,
        to=to,
        compress_to_fp16=compress_to_fp16,
        weights=weights,
        group_size=group_size,
        options=options,
        progress=progress,
    )


def inspect(
    source: object, *, options: Mapping[str, object] | None = None, **shaping: Unpack[Shaping]
) -> Inspection:
    """`Toolkit.inspect` with the installed plugins."""
    return Toolkit().inspect(source, options=options, **shaping)


def verify(
    source: StrPath,
    converted: StrPath,
    *,
    to: str | None = None,
    data: StrPath | Mapping[str, ArrayLike] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    atol: float = 1e-6,
    device: str | None = None,
    precision: str | None = None,
    options: Mapping[str, object] | None = None,
    **shaping: Unpack[Shaping],
) -> Verdict:
    """`Toolkit.verify` with the installed plugins."""
    return Toolkit().verify(
        source,
        converted,
        to=to,
        data=data,
        seed=seed,
        tolerance=tolerance,
        atol=atol,
        device=device,
        precision=precision,
        options=options,
        **shaping,
    )
