"""Loads the plugins of one toolkit, and gathers what they offer."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pluggy

from graphferry import hookspecs
from graphferry._plugins.constant_hook import constant_resolver
from graphferry._plugins.selection import Plugin
from graphferry._support.log import log
from graphferry._support.plugin_errors import describe, guarded
from graphferry.errors import PluginError, UsageError
from graphferry.graph import Value
from graphferry.opset import Lowerings, OpRules, OpSet
from graphferry.plugin import API_VERSION, Backend, Frontend, Pass, Runner
from graphferry.postponed import ConstantData

_T = TypeVar("_T")
_Format = TypeVar("_Format", Frontend, Backend, Runner)

_HOOKS: dict[type, str] = {
    Frontend: "graphferry_frontends",
    Backend: "graphferry_backends",
    OpRules: "graphferry_ops",
    Lowerings: "graphferry_lowerings",
    Pass: "graphferry_passes",
    Runner: "graphferry_runners",
}
# Formats that only a vendor's compiler writes.
_COMPILED = {
    "om": "write model.air, and compile that with `atc --framework=1 --model=model.air --output=model "
    "--soc_version=CHIP`; "
}


class Registry:
    """The plugins of one toolkit. Each hook is called when it is first needed, by one thread."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.plugins = {plugin.name: plugin for plugin in plugins}
        self.warnings: list[str] = []
        """One for each plugin that has failed so far."""
        self._lock = threading.RLock()
        self._cache: dict[object, Any] = {}
        self._manager = pluggy.PluginManager("graphferry")
        self._manager.add_hookspecs(hookspecs)
        for plugin in plugins:
            if not plugin.off:
                self._load(plugin)
        self.resolvers = self._manager.hook.resolve_constant.get_hookimpls()
        self._resolve = constant_resolver(self.resolvers)

    @property
    def frontends(self) -> list[Frontend]:
        return self._in_call_order(Frontend)

    @property
    def backends(self) -> list[Backend]:
        return self._in_call_order(Backend)

    @property
    def passes(self) -> list[Pass]:
        return self._in_call_order(Pass)

    @property
    def runners(self) -> list[Runner]:
        return self._in_call_order(Runner)

    def ops(self, backend: str | None = None) -> OpSet:
        """All op rules, with the lowerings of one backend."""

        def gather() -> OpSet:
            offers: list[tuple[str, Sequence[OpRules | Lowerings]]] = [
                ("", OpRules.in_package("graphferry.opset._standard"))
            ]
            offers += self.offers(OpRules).items()
            offers += self.offers(Lowerings, backend).items() if backend else ()
            return OpSet((plugin, rules) for plugin, items in offers for rules in items)

        return self._once(backend, gather)

    def backend(self, name: str | None, suffix: str) -> Backend:
        """The backend with a name, or else the one that owns a suffix."""
        backends = self.backends
        found = [b for b in backends if (b.name == name if name else suffix.lower() in b.suffixes)]
        word = (name or suffix).strip().lower().removeprefix(".")
        if name and not found:
            found = [b for b in backends if word in (b.name.lower(), *b.aliases)]
            found = found or [b for b in backends if f".{word}" in b.suffixes]
        if backend := self.only(found, f"the format {name!r}" if name else f"{suffix} files"):
            # Lowerings go by the name, so a backend that was chosen by its suffix must own that too.
            self.only([b for b in backends if b.name == backend.name], f"the format {backend.name!r}")
            return backend
        known = ", ".join(sorted(f"{b.name} ({' '.join(b.suffixes)})" for b in backends)) or "none"
        wanted = (
            f"is named {name!r}"
            if name
            else f"writes {suffix} files"
            if suffix
            else "writes files with no suffix"
        )
        raise UsageError(
            f"no backend {wanted}; {_COMPILED.get(word, '')}the backends are: {known}{self.absentees()}"
        )

    def only(self, claimants: Sequence[_Format], claim: str) -> _Format | None:
        """The one frontend, backend or runner that claims something, if any does. Two are an error."""
        claimants = [c for c in claimants if not getattr(c, "is_fallback", False)] or claimants
        if len(claimants) < 2:
            return claimants[0] if claimants else None
        owners = sorted(self.owner(claimant) for claimant in claimants)
        ways = " or ".join(f"--disable-plugin {owner}" for owner in dict.fromkeys(owners))
        advice = f"switch one off with {ways} (in Python, Toolkit(disable=[...]))"
        names = sorted({claimant.name for claimant in claimants if isinstance(claimant, Backend)})
        if len(names) == len(claimants):
            advice = f"choose with {' or '.join(f'--to {name}' for name in names)}, or {advice}"
        raise UsageError(f"the plugins {' and '.join(map(repr, owners))} each claim {claim}; {advice}")

    def owner(self, item: Frontend | Backend | Pass | Runner) -> str:
        """The name of the plugin that offers something."""
        offers: dict[str, list[object]] = self.offers(next(kind for kind in _HOOKS if isinstance(item, kind)))
        return next(name for name, items in offers.items() if any(item is offer for offer in items))

    def absentees(self) -> str:
        """The end of a message about a missing format: the plugins that might have offered it."""
        return "".join(
            f"; plugin {plugin.name!r} {'is switched off' if plugin.off else 'failed to load'}"
            for plugin in self.plugins.values()
            if plugin.off or plugin.failure
        )

    def resolve_constant(self, constant: Value) -> ConstantData:
        return self._resolve(constant=constant)

    def offers(self, kind: type[_T], backend: str | None = None) -> dict[str, list[_T]]:
        """What each plugin offers of one kind. The plugin that takes precedence comes last."""

        def gather() -> dict[str, list[_T]]:
            found: dict[str, list[_T]] = {}
            for implementation in getattr(self._manager.hook, _HOOKS[kind]).get_hookimpls():
                name = implementation.plugin_name
                try:
                    items = _checked(implementation.function(*[backend] * len(implementation.argnames)), kind)
                except Exception as error:
                    self._fail(self.plugins[name], f"in {_HOOKS[kind]}", error)
                else:
                    found.setdefault(name, []).extend(_guard(item, name) for item in items)
            return found

        return self._once((kind, backend), gather)

    def _in_call_order(self, kind: type[_T]) -> list[_T]:
        return [item for items in reversed(self.offers(kind).values()) for item in items]

    def _once(self, key: object, make: Callable[[], _T]) -> _T:
        with self._lock:
            if key not in self._cache:
                self._cache[key] = make()
            made: _T = self._cache[key]
            return made

    def _load(self, plugin: Plugin) -> None:
        try:
            _register(self._manager, plugin.load(), plugin.name)
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(plugin.name):
                self._manager.unregister(name=plugin.name)
            self._fail(plugin, "to load", error)
        else:
            log("debug", f"loaded plugin {plugin.name!r} from {plugin.origin}")

    def _fail(self, plugin: Plugin, when: str, error: BaseException) -> None:
        failure = f"failed {when}: {describe(error)}"
        if plugin.required:
            raise PluginError(f"plugin {plugin.name!r} {failure}") from error
        if not plugin.failure:
            plugin.failure = failure
            self.warnings.append(f"plugin {plugin.name!r} {failure}")
            log("warning", self.warnings[-1])


def _register(manager: pluggy.PluginManager, plugin: object, name: str) -> None:
    if (needed := getattr(plugin, "GRAPHFERRY_API", API_VERSION)) > API_VERSION:
        raise PluginError(
            f"it needs plugin API {needed}, and this release has {API_VERSION}; upgrade graphferry"
        )
    manager.register(plugin, name)
    callers = manager.get_hookcallers(plugin) or []
    if not callers:
        raise PluginError("it has no hook: mark each with @graphferry.hookimpl")
    for caller in callers:
        for own in (found for found in caller.get_hookimpls() if found.plugin is plugin):
            if not caller.has_spec() and not own.optionalhook:
                known = ", ".join([*_HOOKS.values(), "resolve_constant"])
                raise PluginError(f"{caller.name} is not a hook of this release, which has {known}")
            if own.hookwrapper or (own.wrapper and caller.name in _HOOKS.values()):
                raise PluginError("only resolve_constant can be wrapped, and only with wrapper=True")


def _checked(answer: object, kind: type[_T]) -> list[_T]:
    if answer is None:
        return []
    if not isinstance(answer, Iterable):
        raise PluginError(f"it must return a list of {kind.__name__}, not one {type(answer).__name__}")
    items = list(answer)
    for item in items:
        if not isinstance(item, kind):
            raise PluginError(f"it must return a list of {kind.__name__}, not of {type(item).__name__}")
    return items


def _guard(item: Any, plugin: str) -> Any:
    """An offer whose functions name their plugin when they fail. Rules do that by themselves."""
    if isinstance(item, OpRules | Lowerings):
        return item
    place = f"its {type(item).__name__.lower()} {item.format if isinstance(item, Runner) else item.name!r}"
    return replace(
        item,
        **{
            key: guarded(f, plugin, place) for key, f in vars(item).items() if callable(f) and key != "target"
        },
    )
