"""The toolkit: a set of plugins, and the calls that use them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, Unpack

from graphferry._options import check_names, values_for
from graphferry._registry import Registry
from graphferry._report import Progress, Report
from graphferry._saving import Saving
from graphferry._sources import choose_frontend
from graphferry.errors import InvalidModelError, UnsupportedModelError, UsageError
from graphferry.graph import Model
from graphferry.opset import infer_facts
from graphferry.passes._shaping import Shaping, shape_model
from graphferry.plugin import Backend

StrPath: TypeAlias = str | os.PathLike[str]
ProgressCallback: TypeAlias = Callable[[Progress], object]


class Toolkit:
    """A set of plugins, and the calls that use them."""

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self._registry = Registry(plugins)

    def load(
        self, source: object, *, options: Mapping[str, object] | None = None, **shaping: Unpack[Shaping]
    ) -> Model:
        """Read a model and infer its facts. Weights stay where they are, so the files must too."""
        model = self._read(source, options or {}, shaping)
        with _naming(source):
            infer_facts(model.graph, self._registry.ops())
        return model

    def save(
        self,
        model: Model,
        destination: StrPath,
        *,
        to: str | None = None,
        compress_to_fp16: bool = False,
        options: Mapping[str, object] | None = None,
        progress: ProgressCallback | None = None,
    ) -> Report:
        """Write a model in the format named `to`, or else in that of the suffix. The model is not changed."""
        backend = self._registry.backend(to, Path(destination).suffix)
        check_names(options or {}, [backend])
        saving, model = Saving(self._registry, backend, progress), model.copy()
        saving.prepare(model, compress_to_fp16)
        return saving.write(model, Path(destination), values_for(backend, options or {}))

    def convert(
        self,
        source: object,
        destination: StrPath,
        *,
        to: str | None = None,
        compress_to_fp16: bool = False,
        options: Mapping[str, object] | None = None,
        progress: ProgressCallback | None = None,
        **shaping: Unpack[Shaping],
    ) -> Report:
        """`load`, then `save`."""
        backend = self._registry.backend(to, Path(destination).suffix)
        saving, values = Saving(self._registry, backend, progress), values_for(backend, options or {})
        if progress:
            progress(Progress("reading"))
        model = self._read(source, options or {}, shaping, backend)
        with _naming(source):
            saving.prepare(model, compress_to_fp16)
            return saving.write(model, Path(destination), values)

    def _read(
        self, source: object, options: Mapping[str, object], shaping: Shaping, *others: Backend
    ) -> Model:
        if unknown := shaping.keys() - Shaping.__annotations__.keys():
            raise UsageError(f"unknown argument {min(unknown)!r}")
        frontend, source = choose_frontend(self._registry, source)
        check_names(options, [frontend, *others])
        with _naming(source):
            model = frontend.read(source, values_for(frontend, options))
            if isinstance(source, Path):
                model.source_files.append(source.absolute())
            shape_model(model, shaping, self._registry.ops())
        return model


@contextmanager
def _naming(source: object) -> Iterator[None]:
    """Put the source's path in front of what is said about the model."""
    try:
        yield
    except (InvalidModelError, UnsupportedModelError) as error:
        if isinstance(source, str | os.PathLike) and str(source) not in str(error):
            error.args = (f"{source}: {error}",)
        raise
