"""Turns an exception inside a plugin into an error that names the plugin."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, ParamSpec, TypeVar

from graphferry.errors import GraphferryError, PluginError

_P = ParamSpec("_P")
_R = TypeVar("_R")
_MACHINERY = ("contextlib", "graphferry", "importlib", "pluggy")


def describe(error: BaseException) -> str:
    """An exception in a line, with the place in the plugin's code where it arose."""
    if isinstance(error, GraphferryError):
        return str(error)
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [frame for frame in _frames(error) if frame.package not in _MACHINERY]
    own = [frame for frame in frames if frame.package == frames[0].package]  # Not the libraries that it uses.
    return f"{text} ({own[-1].file}, line {own[-1].line})" if own else text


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
        frame.module == "graphferry._io.export" for frame in _frames(error)
    )


class _Frame(NamedTuple):
    module: str
    file: str
    line: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def _frames(error: BaseException) -> Iterator[_Frame]:
    """The calls that an exception came through, outermost first."""
    link = error.__traceback__
    while link:
        frame = link.tb_frame
        yield _Frame(frame.f_globals.get("__name__", ""), frame.f_code.co_filename, link.tb_lineno)
        link = link.tb_next
