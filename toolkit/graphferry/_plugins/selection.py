"""Works out which plugins a toolkit has, and how each is loaded."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeGuard

from graphferry._plugins.entry_points import installed_plugins
from graphferry.errors import UsageError


@dataclass(eq=False)
class Plugin:
    """One plugin of one toolkit."""

    name: str
    origin: str
    load: Callable[[], object]
    entry: EntryPoint | None = None
    required: bool = True
    """It was asked for, so its failure is an error. That of one which is merely installed is a warning."""
    off: bool = False
    failure: str | None = None


class Choice(NamedTuple):
    """What a caller asked for, in a form that means the same in another process."""

    wanted: tuple[object, ...]
    installed: bool
    disable: tuple[str, ...]

    @staticmethod
    def of(wanted: Iterable[object], installed: bool, disable: Iterable[str]) -> Choice:
        for given in (wanted, disable):
            if isinstance(given, str) or not isinstance(given, Iterable):
                raise UsageError(f"plugins are given as a list, as in [{given!r}]")
        items = [Path(item).absolute() if _is_file(item) else item for item in wanted]
        distinct = {item if isinstance(item, str | Path) else id(item): item for item in items}
        wanted = (_Module(item) if isinstance(item, ModuleType) else item for item in distinct.values())
        return Choice(tuple(wanted), installed, tuple(disable))

    def plugins(self) -> list[Plugin]:
        """The installed plugins by name, then the wanted ones in order. Later ones take precedence."""
        by_name = any(isinstance(item, str) for item in self.wanted)
        entries = installed_plugins() if self.installed or by_name else {}
        plugins = {name: _of_entry(name, entry, False) for name, entry in entries.items() if self.installed}
        for item in self.wanted:
            plugin = _of_item(item, entries)
            if plugin.entry:
                plugins.pop(plugin.name, None)
            elif plugin.name in plugins:
                plugin.name += f"#{len(plugins) + 1}"
            plugins[plugin.name] = plugin
        for name in self.disable:
            if name not in plugins:
                raise UsageError(
                    f"there is no plugin {name!r} to switch off; the plugins are: {_list(plugins)}"
                )
            plugins[name].off = True
        return list(plugins.values())


class _Module:
    """A module, which pickles as its name."""

    def __init__(self, module: ModuleType | str) -> None:
        self.module = importlib.import_module(module) if isinstance(module, str) else module

    def __reduce__(self) -> tuple[object, ...]:
        return _Module, (self.module.__name__,)


def _is_file(item: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and item.endswith(".py"))


def _of_entry(name: str, entry: EntryPoint, required: bool) -> Plugin:
    return Plugin(name, entry.value, entry.load, entry, required)


def _of_item(item: object, entries: dict[str, EntryPoint]) -> Plugin:
    if isinstance(item, str):
        if item not in entries:
            raise UsageError(
                f"{item!r} is neither a .py file nor one of the installed plugins: {_list(entries)}"
            )
        return _of_entry(item, entries[item], True)
    if isinstance(item, Path):
        if not item.is_file():
            raise UsageError(f"the plugin {item} {'is not a file' if item.exists() else 'does not exist'}")
        return Plugin(item.name, str(item), functools.partial(_run_file, item))
    if isinstance(item, _Module):
        module = item.module
        for name, entry in entries.items():
            if entry.value == module.__name__:
                return _of_entry(name, entry, True)
        return Plugin(module.__name__, module.__name__, lambda: module)
    kind = item if isinstance(item, type) else type(item)
    return Plugin(kind.__name__, f"{kind.__module__}:{kind.__qualname__}", lambda: item)


def _run_file(path: Path) -> ModuleType:
    """Run a file as a module. It shadows no other, and no bytecode is left beside it."""
    module = ModuleType(f"graphferry_plugin_{zlib.crc32(bytes(path)):08x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses and pickle look a class's module up there.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def _list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
