"""Reads a source with the frontend that fits it, and names the cause when a file is no model at all."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphferry._io.file_types import read_head, refuse_other_format, refuse_stand_in
from graphferry._pipeline.validation import checked_copy
from graphferry._plugins.options import check_names, values_for
from graphferry._plugins.registry import Registry
from graphferry.errors import InvalidModelError, PluginError, Unsupported, UnsupportedModelError, UsageError
from graphferry.graph import Model
from graphferry.opset import infer_facts
from graphferry.passes._shaping import Shaping, shape_model
from graphferry.plugin import Backend, Frontend, Pass


def load_model(registry: Registry, source: object, options: Mapping[str, object], shaping: Shaping) -> Model:
    """Read and shape a model, and infer its facts."""
    model = read_model(registry, source, options, shaping)
    with naming(source):
        infer_facts(model.graph, registry.ops())
    return model


def read_model(
    registry: Registry,
    source: object,
    options: Mapping[str, object],
    shaping: Shaping,
    backend: Backend | None = None,
    passes: Sequence[Pass] = (),
) -> Model:
    """Read and shape a model. Each option must be the frontend's, the backend's or a pass's."""
    if unknown := shaping.keys() - Shaping.__annotations__.keys():
        raise UsageError(f"unknown argument {min(unknown)!r}")
    formats: list[Backend | Pass] = [backend, *passes] if backend else []
    if isinstance(source, Model):
        check_names(options, formats)
        model = checked_copy(source)
    else:
        frontend, source = choose_frontend(registry, source)
        check_names(options, [frontend, *formats])
        with naming(source):
            model = frontend.read(source, values_for(frontend, options))
        if not isinstance(model, Model):
            problem = f"its frontend {frontend.name!r} returned a {type(model).__name__}, not a Model"
            raise PluginError(f"plugin {registry.owner(frontend)!r}: {problem}")
        if isinstance(source, Path):
            model.source_files.append(source.absolute())
    with naming(source):
        shape_model(model, shaping, registry.ops(backend.dialect if backend else None))
    return model


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the source's path in front of what is said about the model."""
    try:
        yield
    except (InvalidModelError, Unsupported, UnsupportedModelError) as error:
        if isinstance(source, str | os.PathLike) and str(source) not in str(error):
            error.args = (f"{source}: {error}",)
        raise


def choose_frontend(registry: Registry, source: object) -> tuple[Frontend, object]:
    """The frontend, and the source as it takes it."""
    if isinstance(source, str | os.PathLike):
        return _for_file(registry, Path(source)), Path(source)
    kind = type(source).__name__
    willing = [f for f in registry.frontends if f.accepts and f.accepts(source)]
    if frontend := registry.only(willing, f"sources of type {kind}"):
        return frontend, source
    raise UsageError(f"no frontend reads a {kind}{registry.absentees()}")


def _for_file(registry: Registry, path: Path) -> Frontend:
    head = read_head(path)
    if not head:
        raise InvalidModelError(f"{path} is empty; download or export it again")
    refuse_stand_in(path, head)
    frontends = registry.frontends
    by_suffix = [f for f in frontends if path.suffix.lower() in f.suffixes]
    claim = f"{path.suffix} files" if by_suffix else str(path)
    sure = [f for f in by_suffix or frontends if (f.recognizes(head) if f.recognizes else by_suffix)]
    if not sure:
        refuse_other_format(path, head)
    # Recognition is a hint: the reader has the last word on a file with its suffix.
    if frontend := registry.only(sure or by_suffix, claim):
        return frontend
    known = ", ".join(sorted(f"{f.name} ({' '.join(f.suffixes)})" for f in frontends)) or "none"
    raise InvalidModelError(
        f"{path} is in no format that is known; the frontends are: {known}{registry.absentees()}"
    )
