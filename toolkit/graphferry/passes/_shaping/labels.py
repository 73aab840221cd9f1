"""Reads the names of a model's classes."""

import os
from collections.abc import Iterable
from pathlib import Path

from graphferry.errors import UsageError


def labels_text(labels: str | os.PathLike[str] | Iterable[str]) -> str:
    """The labels of a file or a list as Model API takes them: between spaces, with `_` for a space in one."""
    source = "the list of labels"
    if isinstance(labels, str | os.PathLike):
        source = f"the labels file {labels}"
        try:
            labels = Path(labels).read_text("utf-8-sig").split("\n")
        except OSError as error:
            raise UsageError(f"{source} cannot be read: {error.strerror}") from error
        except ValueError as error:
            raise UsageError(f"{source} is not UTF-8 text; save it again as that") from error
    words = ["_".join(str(label).split()) for label in labels]
    while words and not words[-1]:
        words.pop()
    if not words:
        raise UsageError(f"{source} is empty; it needs one label on each line")
    if "" in words:
        raise UsageError(
            f"line {words.index('') + 1} of {source} is blank, which would shift the later labels"
        )
    if any("\0" in word for word in words):
        raise UsageError(f"{source} is not UTF-8 text; save it again as that")
    return " ".join(words)
