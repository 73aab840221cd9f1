"""Describes the plugins of a toolkit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from graphferry._plugins.entry_points import distribution_of
from graphferry._plugins.registry import Registry
from graphferry._plugins.selection import Plugin
from graphferry.opset import Lowerings, OpRules
from graphferry.plugin import Backend, Frontend, Option, Pass, Runner


@dataclass(frozen=True)
class FormatInfo:
    """A frontend or a backend."""

    name: str
    suffixes: tuple[str, ...]
    options: tuple[Option, ...]


@dataclass(frozen=True)
class PluginInfo:
    """A plugin, and what it offers."""

    name: str
    distribution: str | None
    version: str | None
    origin: str
    """The module, object or file that holds its hooks."""
    status: Literal["loaded", "off", "failed"]
    failure: str | None
    frontends: tuple[FormatInfo, ...]
    backends: tuple[FormatInfo, ...]
    ops: tuple[str, ...]
    lowerings: Mapping[str, tuple[str, ...]]
    """The ops that it lowers, for each backend."""
    passes: tuple[str, ...]
    runners: tuple[str, ...]
    resolves_constants: bool
    pass_options: tuple[Option, ...] = ()


def list_plugins(registry: Registry) -> list[PluginInfo]:
    """Call every registering hook, so that whatever fails there is known too."""
    return [_describe(registry, plugin) for plugin in registry.plugins.values()]


def _describe(registry: Registry, plugin: Plugin) -> PluginInfo:
    name = plugin.name
    distribution, version = distribution_of(plugin.entry)
    lowerings = {b.name: _ops(registry.offers(Lowerings, b.name).get(name, ())) for b in registry.backends}
    return PluginInfo(
        name=name,
        distribution=distribution,
        version=version,
        origin=plugin.origin,
        frontends=_formats(registry.offers(Frontend).get(name, ())),
        backends=_formats(registry.offers(Backend).get(name, ())),
        ops=_ops(registry.offers(OpRules).get(name, ())),
        lowerings={backend: ops for backend, ops in lowerings.items() if ops},
        passes=tuple(rewrite.name for rewrite in registry.offers(Pass).get(name, ())),
        pass_options=tuple(o for rewrite in registry.offers(Pass).get(name, ()) for o in rewrite.options),
        runners=tuple(runner.format for runner in registry.offers(Runner).get(name, ())),
        resolves_constants=any(resolver.plugin_name == name for resolver in registry.resolvers),
        status="off" if plugin.off else "failed" if plugin.failure else "loaded",  # After the hooks have run.
        failure=plugin.failure,
    )


def _formats(formats: Iterable[Frontend | Backend]) -> tuple[FormatInfo, ...]:
    return tuple(FormatInfo(f.name, tuple(f.suffixes), tuple(f.options)) for f in formats)


def _ops(collections: Iterable[OpRules | Lowerings]) -> tuple[str, ...]:
    return tuple(sorted({op for collection in collections for op in collection._ops()}))
