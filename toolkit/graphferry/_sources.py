"""Chooses the frontend for a source, and names the cause when a file is no model at all."""

import os
from pathlib import Path

from graphferry._registry import Registry
from graphferry.errors import InvalidModelError, UsageError
from graphferry.plugin import Frontend

_HEAD_BYTES = 1024


def choose_frontend(registry: Registry, source: object) -> tuple[Frontend, object]:
    """The frontend, and the source as it takes it."""
    if not isinstance(source, str | os.PathLike):
        for frontend in registry.frontends:
            if frontend.accepts and frontend.accepts(source):
                return frontend, source
        raise UsageError(f"no frontend reads a {type(source).__name__}")
    path = Path(source)
    head = read_head(path)
    by_suffix = (f for f in registry.frontends if path.suffix.lower() in f.suffixes)
    by_content = (f for f in registry.frontends if f.recognizes and f.recognizes(head))
    if chosen := next(by_suffix, None) or next(by_content, None):
        return chosen, path
    known = ", ".join(f"{f.name} ({' '.join(f.suffixes)})" for f in registry.frontends) or "none"
    raise InvalidModelError(f"{path} is in no format that is known; the frontends are: {known}")


def read_head(path: Path) -> bytes:
    """The first bytes of a file that should hold a model."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except FileNotFoundError:
        raise InvalidModelError(f"{path} does not exist") from None
    except OSError as error:
        raise InvalidModelError(f"{path} cannot be read: {error.strerror}") from error
    if not head:
        raise InvalidModelError(f"{path} is empty; download or export it again")
    return head
