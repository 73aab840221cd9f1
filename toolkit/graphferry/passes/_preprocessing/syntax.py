"""Reads the preprocessing options, from the command's text or from Python's values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.errors import UsageError

_BRACKETED = r"\s*[\[(]([^\[\]()]*)[\])]\s*"


def by_input(option: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each value of an option with its input's name, which is empty if none was given.

    Text is `VALUE`, `name=VALUE` or `name:VALUE`, or else mo's `a[VALUE],b(VALUE)` or `[VALUE],[VALUE]`.
    """
    if isinstance(option, Mapping):
        yield from option.items()
    elif isinstance(option, str):
        yield from _in_text(option.strip(), names)
    elif isinstance(option, list | tuple) and all(isinstance(item, str) for item in option):
        for text in option:
            yield from _in_text(text.strip(), names)
    elif option is not None:
        yield "", option


def _in_text(text: str, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    known = "".join(f"{re.escape(name)}|" for name in sorted(names, key=len, reverse=True))
    entry = re.compile(rf"\s*({known}[^\[\]()=]*?)\s*[=:]?{_BRACKETED}(?:[,;]|$)")
    position, found = 0, []
    while position < len(text) and (match := entry.match(text, position)):
        found.append((match[1], match[2]))
        position = match.end()
    if found and position == len(text):
        by_position = len(found) == len(names) > 1 and not any(name for name, _ in found)
        yield from zip(names, (value for _, value in found), strict=True) if by_position else found
        return
    starts = rf";|,(?=\s*(?:{known[:-1]})\s*[=:])"
    for part in re.split(starts, text.rstrip("; ")):
        name, _, value = part.rpartition("=" if "=" in part else ":")
        yield name.strip(), value.strip()


def chosen_inputs(option: Any, names: Sequence[str]) -> list[str]:
    """The names in an option that only switches a step on. An empty one means that none was given."""
    if isinstance(option, bool | None):
        return [""] if option else []
    if isinstance(option, Mapping):
        return [name for name, is_on in option.items() if is_on]
    texts = option if isinstance(option, Iterable) and not isinstance(option, str) else [option]
    parts = ([text] if text in names else re.split(r"\s*[,;]\s*", str(text).strip()) for text in texts)
    return [name for part in parts for name in part]


def numbers(flag: str, value: Any) -> tuple[float, ...]:
    """`123.675,116.28,103.53`, or one number for all channels."""
    try:
        words = re.findall(r"[^\s,]+", value) if isinstance(value, str) else value
        found = np.asarray(words, float).reshape(-1)
    except (TypeError, ValueError, OverflowError):
        found = np.empty(0)
    if not found.size or not np.all(np.abs(found) <= np.finfo(np.float32).max):
        raise UsageError(f"{flag} takes finite numbers, such as 123.675,116.28,103.53, not {value!r:.60}")
    if flag == "--scale" and not np.all(np.abs(found) >= np.finfo(np.float32).tiny):
        raise UsageError("--scale divides, so it cannot be 0")
    return tuple(found.tolist())


def layouts(value: Any) -> tuple[str, str]:
    """The model's layout, if given, and that of the data: `NHWC`, or `NCHW->NHWC` as mo spells it."""
    own, _, fed = re.sub(r"[\s,]", "", str(value)).upper().rpartition("->")
    is_sound = re.fullmatch(r"[NCDHW]+", fed) and len(set(fed)) == len(fed)
    if not is_sound or (own and sorted(own) != sorted(fed)):
        raise UsageError(
            f"--layout takes N, C, D, H and W, each at most once: NHWC or NCHW->NHWC, not {value!r:.60}"
        )
    return own, fed
