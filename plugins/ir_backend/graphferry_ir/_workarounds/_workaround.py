"""A work-around: a named fault of the runtime, and the rules that avoid it."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from graphferry.errors import UsageError
from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Builder, Target
from graphferry_ir._releases import faults_since, first_with_op, mark_fault, release_of

Separator: TypeAlias = Callable[..., Iterable[Value]]
Marker: TypeAlias = Callable[..., Iterable[Node]]
_M = TypeVar("_M", bound=Marker)
_F = TypeVar("_F", bound=Callable[..., Any])
_S = TypeVar("_S", bound=Separator)


@dataclass(frozen=True, eq=False)
class Workaround:
    """It is on unless the options rule out all its devices or releases, or skip it by name."""

    name: str
    fault: str
    devices: tuple[str, ...] = ("CPU", "GPU", "NPU")
    """Narrow this only on evidence: devices share most of their rewrites."""
    only_on: str = ""
    """The kind of machine or the releases that show the fault, if not all do. It is tested only there."""
    fixed_in: str = ""
    """The first tested release without the fault. A file for it only records the need."""
    needs: str = ""
    """An IR op without which a graph cannot meet the fault. It spares the others a search."""
    separators: list[tuple[str, Separator]] = field(default_factory=list, repr=False)
    markers: list[tuple[str, Marker]] = field(default_factory=list, repr=False)

    def is_on(self, options: Mapping[str, Any]) -> bool:
        device = options.get("device")
        skipped = options.get("skip_workarounds")
        return (not device or device in self.devices) and not (skipped and self.name in _split(skipped))

    def is_due(self, node: Node, options: Mapping[str, Any]) -> bool:
        """Whether the chosen release has the fault that a node would meet. If not, the node is marked."""
        if not self.fixed_in or faults_since(options) < self.fixed_in:
            return True
        mark_fault(node, self.fixed_in, self.name)
        return False

    def applies(self, ir: Target) -> bool:
        """Whether it is on, for a lowering that cannot be split in two. That counts as a use."""
        if is_on := self.is_on(ir.options) and self.is_due(ir.node, ir.options):
            ir.count(self.name)
        return is_on

    def separates(self, *op_types: str) -> Callable[[_S], _S]:
        """Register `rule(result, *operands)` for IR's ops. It yields those that need a fusion barrier."""

        def register(rule: _S) -> _S:
            self.separators.extend((op_type, rule) for op_type in op_types)
            return rule

        return register

    def keeps_float32(self, *op_types: str) -> Callable[[_M], _M]:
        """Register `rule(result, *operands)` for IR's ops. It yields the layers to mark `precise`."""

        def register(rule: _M) -> _M:
            self.markers.extend((op_type, rule) for op_type in op_types)
            return rule

        return register

    def lowering(self, function: _F) -> _F:
        """Make a lowering part of this work-around. It may return None to decline."""

        @functools.wraps(function)
        def rule(ir: Target, *operands: Value | None, **attributes: Any) -> Any:
            results = function(ir, *operands, **attributes) if self.is_on(ir.options) else None
            return results if results is not None and self.applies(ir) else NotImplemented

        return rule  # type: ignore[return-value]


def barrier_op(type: ElementType, options: Mapping[str, Any] = {}) -> str:
    """An op that makes x of (x, x), and that the device neither removes nor fuses into the layer before."""
    if type.is_integer and release_of(options) >= first_with_op("BitwiseOr"):
        return "BitwiseOr"
    return "Maximum" if type.is_float or type.is_integer else "LogicalOr"


def with_fusion_barrier(ir: Target, x: Value) -> Value:
    """The same values, behind a layer that no fusion crosses."""
    return ir.call(barrier_op(x.type, ir.options), x, x, auto_broadcast="numpy", out=x.fact)


def unforeseen(op: Builder, x: Value) -> Value | None:
    """The same values, made to depend on an input so that no runtime folds them. None if no input serves."""
    given = next((v for v in op.graph.inputs if v.fact.type and v.type.bits >= 8), None)
    return op.Where(flag_from(op, given), x, x) if given else None


def flag_from(op: Builder, *values: Value) -> Value:
    """A boolean of no meaning. `Where(flag, x, x)` makes the runtime think that x needs the values."""
    firsts = (op.Slice(op.Reshape(x, [-1]), [0], [1]) if x.type.bits else op.Shape(x) for x in values)
    joined = op.Concat(*(op.cast(x, ElementType.FLOAT) for x in firsts), [0.0], axis=0)
    return op.Less(op.Gather(joined, 0), 0)


def workarounds(*packages: str) -> dict[str, Workaround]:
    """Those that the modules of some subpackages define, by name. By default, all."""
    found: dict[str, Workaround] = {}
    for package in packages or ("fusions", "kernels", "precision"):
        parent = importlib.import_module(f"{__package__}.{package}")
        for module in pkgutil.iter_modules(parent.__path__, f"{parent.__name__}."):
            members = vars(importlib.import_module(module.name)).values()
            found |= {member.name: member for member in members if isinstance(member, Workaround)}
    return found


def check_skipped(options: Mapping[str, Any]) -> None:
    """Refuse to skip a work-around that does not exist."""
    names = _split(options.get("skip_workarounds", ""))
    if names and (unknown := names - workarounds().keys()):
        raise UsageError(f"no work-around is named {min(unknown)!r}; docs/workarounds.md lists them")


@functools.lru_cache(maxsize=16)
def _split(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\s,;]+", text.lower().replace("_", "-")))
