"""The collections of rules that plugins offer, and the op set that joins them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from graphferry.opset._rules import Kind, Rule

_F = TypeVar("_F", bound=Callable[..., Any])


class _Collector:
    _VARIABLE: ClassVar[str]

    def __init__(self) -> None:
        self._rules: list[Rule] = []
        self._module = ""  # Set if this only stands for the collection of a module, which has these ops:
        self._listed: Collection[str] = ()

    @classmethod
    def in_package(cls, package: str) -> list[Self]:
        """The collection of each public module in a package: its variable `rules`, or `lowers`.

        Importing many rules slows every start. So a module that the package's index.txt lists, in a
        line with its name and then all its ops, is imported only when one of those ops is met.
        """
        folder = Path(importlib.import_module(package).__path__[0])
        lines = (folder / "index.txt").read_text("utf-8") if (folder / "index.txt").exists() else ""
        index = {words[0]: words[1:] for words in map(str.split, lines.splitlines()) if words}
        collections = []
        for name in sorted(file.stem for file in folder.glob("[!_.]*.py")):
            stand_in = cls()
            stand_in._module, stand_in._listed = f"{package}.{name}", index.get(name, ())
            collections.append(stand_in if name in index else stand_in._loaded())
        return collections

    def _loaded(self) -> Self:
        return getattr(importlib.import_module(self._module), self._VARIABLE) if self._module else self

    def _ops(self) -> Collection[str]:
        return self._listed or dict.fromkeys(rule.op for rule in self._rules)

    def _collect(self, kind: Kind, ops: Iterable[str], **flags: Any) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            self._rules += [Rule(kind, op.replace("::", "."), function, **flags) for op in ops]
            return function

        return register


class OpRules(_Collector):
    """Collects what ops mean. A plugin returns it from the `graphferry_ops` hook.

    An op is named "Conv", or with its domain "com.acme.Swoosh"; "com.acme.*" stands for any op of that
    domain which has no rule of its own. A rule takes the node's inputs by position (None if omitted),
    its attributes as keyword-only parameters, and the node itself if it has the keyword `node`. It
    raises Unsupported to decline. So does an evaluation or a decomposition, automatically, when a node
    sets an attribute that it has no parameter for. It returns one result, or a sequence of them.
    """

    _VARIABLE = "rules"

    def facts(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(*values, **attributes) -> Fact`. An op that has a decomposition can do without."""
        return self._collect("facts", ops)

    def evaluates(self, *ops: str, elementwise: bool = False) -> Callable[[_F], _F]:
        """`rule(*arrays, **attributes) -> array`, with which constant operands are folded.

        Large operands of an `elementwise` op, which broadcast as in NumPy, are passed in pieces.
        """
        return self._collect("evaluation", ops, elementwise=elementwise)

    def pieces(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(box, *tensors, **attributes) -> Steps`, with which weights of any size are folded.

        It is a generator that returns one box of the op's only output: a `range` for each axis. For each
        part of an operand that it needs, it yields the tensor and a box, and is sent the elements. It may
        decline until its first yield. Several threads may run it at once.
        """
        return self._collect("pieces", ops)

    def cost(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(*values, **attributes) -> Dim`: the number of multiply-adds."""
        return self._collect("cost", ops)

    def layouts(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(*values, **attributes) -> Layout`: how the op reads a packed operand, or each in turn.

        If the op only unpacks a constant to that layout's shape, the layout is a fact of its output.
        """
        return self._collect("layout", ops)

    def decomposes(
        self, *ops: str, at_once: bool = False, defaults: Mapping[str, Any] | None = None
    ) -> Callable[[_F], _F]:
        """`rule(builder, *values, **attributes) -> Value`: the op in terms of other ops.

        It is used when a backend cannot lower a node, or `at_once`, as soon as the node's operands have
        facts. Of several rules for one op, later ones are tried first.

        `defaults` is for the ops of a file format that is read. The rule gets them for attributes that a
        node omits, and needs no parameter for one at its default. If it fails, the file is blamed.
        """
        return self._collect("decomposition", ops, at_once=at_once, defaults=defaults)


class Lowerings(_Collector):
    """Collects one backend's mappings. A plugin returns it from the `graphferry_lowerings` hook.

    `@lowers("Gemm")` registers `rule(target, *values, **attributes) -> Value`, called as OpRules says. To
    decline without a reason, a lowering or a decomposition may also return NotImplemented.
    """

    _VARIABLE = "lowers"

    def __call__(self, *ops: str) -> Callable[[_F], _F]:
        return self._collect("lowering", ops)


class OpSet:
    """The rules of all plugins together. Those added later come first."""

    def __init__(self, collections: Iterable[tuple[str, OpRules | Lowerings]] = ()) -> None:
        self._sources: dict[str, list[tuple[str, _Collector]]] = {}
        self._rules: dict[tuple[Kind, str], tuple[Rule, ...]] = {}
        for source in collections:
            for op in source[1]._ops():
                self._sources.setdefault(op, []).append(source)

    def own(self, kind: Kind, op: str) -> tuple[Rule, ...]:
        """The rules that name an op."""
        found = self._rules.get((kind, op))
        if found is None and op in self._sources:
            rules = [
                replace(rule, plugin=plugin) if plugin else rule
                for plugin, collection in self._sources[op]
                for rule in collection._loaded()._rules
                if rule.op == op and rule.kind == kind
            ]
            found = self._rules[kind, op] = tuple(reversed(rules))
        return found or ()

    def find(self, kind: Kind, op: str) -> tuple[Rule, ...]:
        """The rules that name an op, or else those for its whole domain."""
        return self.own(kind, op) or self.own(kind, "".join(op.rpartition(".")[:2]) + "*")

    def ops(self, kind: Kind) -> list[str]:
        """The ops that have a rule of this kind."""
        return [op for op in self._sources if self.own(kind, op)]
