"""Runtime info: notes on nodes and values that follow them through rewrites."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from graphferry.graph._graph import Node, Value

FUSED_NAMES = "fused_names"
DECOMPRESSION = "decompression"
"""The key that marks a Cast which widens a stored constant at run time, and so is never folded."""
PRECISE = "precise"
"""The key that keeps a constant, or every constant that a node reads, out of float16 compression."""

_Holder: TypeAlias = Node | Value


class RuntimeAttribute:
    """An entry with its own rules. Any other object is copyable and has no merge."""

    __slots__ = ()

    def is_copyable(self, target: Node | Value) -> bool:
        return True

    def merge(self, sources: Sequence[Node | Value]) -> object | None:
        """The entry that stands for several sources which have this key, or None to drop it."""
        return None


class Mark(RuntimeAttribute):
    """An entry that holds for its own node only, and is never copied."""

    __slots__ = ()

    def is_copyable(self, target: Node | Value) -> bool:
        return False


class Sticky(RuntimeAttribute):
    """An entry that holds for whatever is made from its node, alone or with others."""

    __slots__ = ()

    def merge(self, sources: Sequence[Node | Value]) -> Sticky:
        return self


class FusedNames(RuntimeAttribute):
    """The names of the source nodes that a node came from.

    A merge only links its parts, so that folding a long chain takes linear time.
    """

    __slots__ = ("_parts",)

    def __init__(self, *parts: str | FusedNames) -> None:
        self._parts = parts

    @property
    def names(self) -> list[str]:
        """Each name once, in the order of merging."""
        if len(self._parts) == 1 and isinstance(name := self._parts[0], str):
            return [name]
        seen: dict[str | FusedNames, None] = {}
        pending = list(self._parts[::-1])
        while pending:
            if (part := pending.pop()) not in seen:
                seen[part] = None
                if isinstance(part, FusedNames):
                    pending += part._parts[::-1]
        return [part for part in seen if isinstance(part, str)]

    def merge(self, sources: Sequence[Node | Value]) -> FusedNames:
        parts = [source.rt_info.get(FUSED_NAMES) for source in sources]
        return FusedNames(*[part for part in parts if isinstance(part, FusedNames)])


def source_names(node: Node) -> list[str]:
    """The names of the source nodes that a node came from."""
    fused = node.rt_info.get(FUSED_NAMES)
    return fused.names if isinstance(fused, FusedNames) else []


def copy_runtime_info(sources: _Holder | Iterable[_Holder], targets: _Holder | Iterable[_Holder]) -> None:
    """Copy entries from nodes to nodes, or from values to values.

    1. Entries that are not copyable are skipped, and so is the key `opset`.
    2. A key that one source has is taken as it is.
    3. A key that several have is replaced by the first one's merge, or skipped, even if all are equal.
    4. Equal keys in a target are overwritten, and nothing is deleted from it.
    5. Constants with no runtime info that feed a target are targets too.
    """
    origins: list[Any] = [sources] if type(sources) in (Node, Value) else list(sources)  # type: ignore[arg-type]
    receivers: list[Any] = [targets] if type(targets) in (Node, Value) else list(targets)  # type: ignore[arg-type]
    updates = []  # All are worked out first, as a target may be a source too.
    for target in receivers:
        if origins != [target]:
            updates.append((target, _collect(origins, target)))
        for value in target.inputs if type(target) is Node else ():
            if value and (feeder := value.node) and not feeder.rt_info and feeder.is_constant:
                updates.append((feeder, _collect(origins, feeder)))
    for target, entries in updates:
        target.rt_info.update(entries)


def _collect(sources: list[_Holder], target: _Holder) -> dict[str, object]:
    entries: dict[str, object] = {}
    repeated: dict[str, None] = {}
    for source in sources:
        for key, entry in source.rt_info.items():
            if key == "opset" or (isinstance(entry, RuntimeAttribute) and not entry.is_copyable(target)):
                continue
            if key in entries:
                repeated[key] = None
            else:
                entries[key] = entry
    for key in repeated:
        first = entries.pop(key)
        if isinstance(first, RuntimeAttribute) and (merged := first.merge(sources)) is not None:
            entries[key] = merged
    return entries
