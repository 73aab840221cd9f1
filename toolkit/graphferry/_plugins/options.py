"""The values of the options that frontends, backends and passes declare."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.errors import UsageError
from graphferry.plugin import Backend, Frontend, Option, Pass

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def check_names(given: Mapping[str, object], formats: Sequence[Frontend | Backend | Pass]) -> None:
    """Refuse an option that none of the formats in use declares."""
    known = dict.fromkeys(option.name for format in formats for option in format.options)
    for name in given:
        if name not in known:
            users = (
                " and ".join(dict.fromkeys(f.name for f in formats if not isinstance(f, Pass))) or "this call"
            )
            raise UsageError(
                f"unknown option {name!r}; the options of {users} are: {', '.join(known) or 'none'}"
            )


def values_for(format: Frontend | Backend | Pass, given: Mapping[str, object]) -> dict[str, Any]:
    """A value for each option of a format. Text is parsed, so that the command can pass it on."""
    return {option.name: _parse(option, given.get(option.name, option.default)) for option in format.options}


def _parse(option: Option, value: Any) -> object:
    kind = type(option.default)
    if option.choices and value != option.default:
        for choice in option.choices:
            if choice.casefold() == str(value).strip().casefold():
                return choice
        raise UsageError(f"the option {option.name} takes one of {', '.join(option.choices)}, not {value!r}")
    if type(value) is kind:
        return value
    try:
        if kind is str:
            is_switch = type(value) is bool and option.default in _BOOLEANS  # One that may also take text.
            return str(value).lower() if is_switch else os.fspath(value)
        return _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"the option {option.name} takes a value of type {kind.__name__}, not {value!r}"
        ) from None
