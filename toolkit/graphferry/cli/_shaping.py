"""The flags that shape a model, shared by `convert`, `inspect` and `verify`."""

import functools
from collections.abc import Callable
from typing import Any

from graphferry.passes._shaping import Shaping


def with_shaping(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which gets them as the keyword argument `shaping`."""

    @functools.wraps(function)
    def run(*positional: Any, **arguments: Any) -> None:
        function(*positional, shaping=Shaping(), **arguments)

    return run
