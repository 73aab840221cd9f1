"""Finds plugins, and gathers what they offer."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

import pluggy

from graphferry import hookspecs, postponed
from graphferry.errors import UsageError
from graphferry.graph import Value
from graphferry.opset import OpSet
from graphferry.opset._standard import standard_rules
from graphferry.plugin import Backend, Frontend, Pass, Runner


class Registry:
    """The plugins of one toolkit."""

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self._manager = pluggy.PluginManager("graphferry")
        self._manager.add_hookspecs(hookspecs)
        self._manager.register(postponed, "graphferry")
        for entry in sorted(entry_points(group="graphferry"), key=lambda entry: entry.name):
            self._manager.register(entry.load(), entry.name)
        for plugin in plugins:
            self._manager.register(plugin)
        self._op_sets: dict[str | None, OpSet] = {}

    def _offers(self, hook: str, **arguments: Any) -> list[tuple[str, Any]]:
        offers = []
        for impl in getattr(self._manager.hook, hook).get_hookimpls():
            found = impl.function(*(arguments[name] for name in impl.argnames)) or ()
            offers += [(impl.plugin_name, item) for item in found]
        return offers

    @functools.cached_property
    def frontends(self) -> list[Frontend]:
        return [item for _, item in self._offers("graphferry_frontends")]

    @functools.cached_property
    def backends(self) -> list[Backend]:
        return [item for _, item in self._offers("graphferry_backends")]

    @functools.cached_property
    def passes(self) -> list[Pass]:
        return [item for _, item in self._offers("graphferry_passes")]

    @functools.cached_property
    def runners(self) -> list[Runner]:
        return [item for _, item in self._offers("graphferry_runners")]

    @functools.cached_property
    def _rules(self) -> list[tuple[str, Any]]:
        return [("", rules) for rules in standard_rules()] + self._offers("graphferry_ops")

    def ops(self, backend: str | None = None) -> OpSet:
        """All op rules, with the lowerings of one backend."""
        if backend not in self._op_sets:
            lowerings = self._offers("graphferry_lowerings", backend=backend) if backend else []
            self._op_sets[backend] = OpSet(self._rules + lowerings)
        return self._op_sets[backend]

    def backend(self, name: str | None, suffix: str) -> Backend:
        """The backend with a name, or else the one that owns a suffix."""
        for backend in self.backends:
            if backend.name == name or (name is None and suffix.lower() in backend.suffixes):
                return backend
        known = ", ".join(f"{b.name} ({' '.join(b.suffixes)})" for b in self.backends) or "none"
        wanted = f"is named {name!r}" if name else f"writes {suffix!r} files"
        raise UsageError(f"no backend {wanted}; the backends are: {known}")

    def resolve_constant(self, constant: Value) -> postponed.ConstantData:
        data: postponed.ConstantData = self._manager.hook.resolve_constant(constant=constant)
        return data
