"""Chooses the frontend for a source, and names the cause when a file is no model at all."""

import os
from pathlib import Path

from graphferry._registry import Registry
from graphferry._sorts import read_head, refuse_other_format, refuse_stand_in
from graphferry.errors import InvalidModelError, UsageError
from graphferry.plugin import Frontend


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
