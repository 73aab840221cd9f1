"""Chooses the frontend for a source, and names the cause when a file is no model at all."""

import os
from collections.abc import Sequence
from pathlib import Path

from graphferry._registry import Registry
from graphferry._sorts import read_head, refuse_other_format, refuse_stand_in
from graphferry.errors import InvalidModelError, UsageError
from graphferry.plugin import Frontend


def choose_frontend(registry: Registry, source: object) -> tuple[Frontend, object]:
    """The frontend, and the source as it takes it."""
    if isinstance(source, str | os.PathLike):
        return _for_file(registry.frontends, Path(source)), Path(source)
    for frontend in registry.frontends:
        if frontend.accepts and frontend.accepts(source):
            return frontend, source
    raise UsageError(f"no frontend reads a {type(source).__name__}")


def _for_file(frontends: Sequence[Frontend], path: Path) -> Frontend:
    head = read_head(path)
    if not head:
        raise InvalidModelError(f"{path} is empty; download or export it again")
    refuse_stand_in(path, head)
    by_suffix = [f for f in frontends if path.suffix.lower() in f.suffixes]
    for frontend in by_suffix:
        if frontend.recognizes is None or frontend.recognizes(head):
            return frontend
    for frontend in () if by_suffix else frontends:
        if frontend.recognizes and frontend.recognizes(head):
            return frontend
    refuse_other_format(path, head)
    if by_suffix:  # Recognition is a hint: the reader has the last word on a file with its suffix.
        return by_suffix[0]
    known = ", ".join(f"{f.name} ({' '.join(f.suffixes)})" for f in frontends) or "none"
    raise InvalidModelError(f"{path} is in no format that is known; the frontends are: {known}")
