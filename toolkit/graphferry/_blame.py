"""Turns an exception inside a plugin into an error that names the plugin."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from graphferry.errors import GraphferryError, PluginError

_P = ParamSpec("_P")
_R = TypeVar("_R")


def describe(error: BaseException) -> str:
    """An exception in a line, with the place that raised it."""
    if isinstance(error, GraphferryError):
        return str(error)
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    places = [
        f" ({file}, line {line})"
        for module, file, line in _frames(error)
        if module.partition(".")[0] not in ("graphferry", "importlib", "pluggy", "contextlib")
    ]
    return text + places[0] if places else text


@contextmanager
def blaming(plugin: str, place: str) -> Iterator[None]:
    """Run a plugin's code. What it raises on purpose, a GraphferryError, comes out as it is."""
    try:
        yield
    except (GraphferryError, MemoryError):
        raise
    except Exception as error:
        if _is_output_fault(error):
            raise
        raise PluginError(f"plugin {plugin!r} failed in {place}: {describe(error)}") from error


def guarded(function: Callable[_P, _R], plugin: str, place: str) -> Callable[_P, _R]:
    """A plugin's function, run under `blaming`."""

    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        with blaming(plugin, place):
            return function(*arguments, **keywords)

    return call


def _is_output_fault(error: BaseException) -> bool:
    """A full disk is not the fault of the backend that was writing at the time."""
    return isinstance(error, OSError) and any(
        module == "graphferry._export" for module, _, _ in _frames(error)
    )


def _frames(error: BaseException) -> Iterator[tuple[str, str, int]]:
    """The module, file and line of each call that an exception came through, outermost first."""
    link = error.__traceback__
    while link:
        yield link.tb_frame.f_globals.get("__name__", ""), link.tb_frame.f_code.co_filename, link.tb_lineno
        link = link.tb_next
