"""Finds the entry points of the installed plugins.

Importing `importlib.metadata` takes a tenth of a small conversion. So where every distribution is a
plain folder on `sys.path`, their entry points are read directly, and the library gets all other cases.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from importlib.metadata import Distribution

GROUP = "graphferry"


class EntryPoint(NamedTuple):
    """A line of the group, and the distribution that declares it or else its metadata folder."""

    name: str
    target: str
    owner: Distribution | Path | None

    def load(self) -> object:
        module, _, attribute = self.target.partition("[")[0].partition(":")
        path = filter(None, attribute.strip().split("."))
        return functools.reduce(getattr, path, importlib.import_module(module.strip()))

    def distribution(self) -> tuple[str | None, str | None]:
        """The name and version of the distribution."""
        from importlib.metadata import PathDistribution

        owner = PathDistribution(self.owner) if isinstance(self.owner, Path) else self.owner
        metadata = owner.metadata if owner else None
        return (metadata["Name"], metadata["Version"]) if metadata else (None, None)


def installed_plugins() -> dict[str, EntryPoint]:
    """The entry points by name. Those that share a name become "distribution:name"."""
    entries = sorted(_scan() if _only_folders() else _ask_library(), key=lambda entry: entry.name)
    names = [entry.name for entry in entries]
    return {e.name if names.count(e.name) == 1 else f"{e.distribution()[0]}:{e.name}": e for e in entries}


def _ask_library() -> list[EntryPoint]:
    from importlib.metadata import entry_points

    return [EntryPoint(entry.name, entry.value, entry.dist) for entry in entry_points(group=GROUP)]


def _only_folders() -> bool:
    if any(finder is not PathFinder and hasattr(finder, "find_distributions") for finder in sys.meta_path):
        return False
    return not any(path.suffix == ".egg" or path.is_file() for path in map(Path, sys.path))


def _scan() -> Iterator[EntryPoint]:
    seen = set()
    for root in map(Path, sys.path):
        try:
            names = [name for name in os.listdir(root) if name.endswith((".dist-info", ".egg-info"))]  # noqa: PTH208
        except OSError:
            continue
        for name in names:
            project = re.sub(r"[_.]+", "_", name.rpartition(".")[0].partition("-")[0]).lower()
            if project not in seen:  # Of two installs of one project, the first on the path counts.
                seen.add(project)
                yield from _declared(root / name)


def _declared(folder: Path) -> Iterator[EntryPoint]:
    try:
        text = (folder / "entry_points.txt").read_bytes().decode(errors="replace")
    except OSError:
        return
    section = ""
    for line in map(str.strip, text.splitlines() if GROUP in text else ()):
        if line.startswith("["):
            section = line.strip("[]")
        elif section == GROUP and "=" in line and not line.startswith("#"):
            name, _, target = line.partition("=")
            yield EntryPoint(name.strip(), target.strip(), folder)
