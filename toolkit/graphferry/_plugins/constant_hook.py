"""The `resolve_constant` hook, with each plugin's answer checked on its way to the next."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from types import SimpleNamespace

import pluggy

from graphferry import hookspecs, postponed
from graphferry._support.plugin_errors import blaming
from graphferry.errors import PluginError
from graphferry.graph import FileRange, Value
from graphferry.postponed import ConstantData, Piece


def constant_resolver(implementations: Sequence[pluggy.HookImpl]) -> Callable[..., ConstantData]:
    """The hook's caller. It takes the keyword `constant`, and falls back on the toolkit's own answer."""
    if not implementations:
        return postponed.resolve_constant
    manager = pluggy.PluginManager("graphferry")
    manager.add_hookspecs(hookspecs)
    for implementation in implementations:
        checked = _Checked(implementation)
        mark = hookspecs.hookimpl(wrapper=implementation.wrapper)
        manager.register(SimpleNamespace(resolve_constant=mark(checked.function())), checked.plugin)
    manager.register(postponed)
    return manager.hook.resolve_constant


class _Checked:
    """One plugin's implementation. Pieces are made after the hook has returned, so they are watched too."""

    def __init__(self, implementation: pluggy.HookImpl) -> None:
        self._implementation = implementation
        self.plugin = implementation.plugin_name

    def function(self) -> Callable[[Value], object]:
        def supply(constant: Value) -> ConstantData | None:
            with blaming(self.plugin, f"resolve_constant for {constant.name!r}"):
                data = self._call(constant)
            return None if data is None else self._check(constant, data)

        def wrap(constant: Value) -> Generator[None, ConstantData, ConstantData]:
            with blaming(self.plugin, f"resolve_constant for {constant.name!r}"):
                data = yield from self._call(constant)
            return self._check(constant, data)

        return wrap if self._implementation.wrapper else supply

    def _call(self, constant: Value) -> Generator[None, ConstantData, object]:
        arguments = [constant for _ in self._implementation.argnames]
        return self._implementation.function(*arguments)  # type: ignore[return-value]

    def _check(self, constant: Value, data: object) -> ConstantData:
        tensor = constant.fact.value
        if not isinstance(data, ConstantData):
            raise self._breach(constant, f"a {type(data).__name__}, not a ConstantData,")
        if tensor and data.nbytes != tensor.nbytes:
            raise self._breach(constant, f"a size of {data.nbytes} bytes")
        strings = None if data.strings is None else len(data.strings)
        if tensor and strings != (None if tensor.type.bits else tensor.size):
            raise self._breach(constant, f"{strings or 'no'} strings")
        return ConstantData(data.nbytes, self._pieces(constant, data), data.strings)

    def _pieces(self, constant: Value, data: ConstantData) -> Iterator[Piece]:
        total = 0
        with blaming(self.plugin, f"the pieces of {constant.name!r}"):
            for piece in data.pieces:
                if not isinstance(piece, Piece):
                    raise self._breach(constant, f"a piece of type {type(piece).__name__}, not bytes,")
                if isinstance(piece, memoryview):
                    piece = piece.cast("B") if piece.nbytes else b""
                total += piece.size if isinstance(piece, FileRange) else len(piece)
                if total > data.nbytes:
                    raise self._breach(constant, f"more than {data.nbytes} bytes")
                yield piece
        if total < data.nbytes:
            raise self._breach(constant, f"only {total} bytes")

    def _breach(self, constant: Value, answer: str) -> PluginError:
        return PluginError(
            f"plugin {self.plugin!r}: resolve_constant gave {answer} for {constant.name!r}, "
            f"which is {constant.fact}"
        )
