"""Works out the file and the format that a caller means by a destination."""

import os
from pathlib import Path

from graphferry._plugins.registry import Registry
from graphferry.errors import UsageError
from graphferry.plugin import Backend


def choose_destination(
    registry: Registry, source: object, destination: str | os.PathLike[str], to: str | None
) -> tuple[Backend, Path]:
    """In a folder, the file is named after the source, and is IR unless `to` says otherwise.

    A new path is a folder if it ends in a separator, or if neither a suffix nor `to` names a format.
    """
    path = Path(destination)
    if to and (backend := registry.backend(to, "")).main_file:
        if path.name == backend.main_file:
            return backend, path
        if os.path.isfile(path) or path.suffix.lower() == Path(backend.main_file).suffix:  # noqa: PTH113
            raise UsageError(f"the format {to} is a folder, so its destination cannot be the file {path}")
        return backend, path / backend.main_file
    if not (is_folder(destination) or not (path.suffix or to)):
        return registry.backend(to, path.suffix), path
    backend = registry.backend(to, ".xml")
    stem = Path(source).stem if isinstance(source, str | os.PathLike) else "model"
    return backend, path / (stem + "".join(backend.suffixes[:1]))


def is_folder(destination: str | os.PathLike[str]) -> bool:
    """A path that cannot be examined is taken for a file, so that writing it names the cause."""
    return os.fspath(destination).endswith(("/", "\\")) or os.path.isdir(destination)  # noqa: PTH112
