"""Rules: plain functions that each answer one question about an op."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypeVar

from graphferry._blame import describe
from graphferry.errors import GraphferryError, InvalidModelError, PluginError, Unsupported
from graphferry.graph import Node
from graphferry.opset._signatures import signature

Kind: TypeAlias = Literal["facts", "evaluation", "cost", "layout", "decomposition", "lowering"]
_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Parameters:
    least: int
    most: float
    keywords: dict[str, bool]  # Whether each has a default.
    takes_any: bool


@dataclass(frozen=True)
class Rule:
    """One function, the op that it speaks of, and the plugin that it came from."""

    kind: Kind
    op: str
    function: Callable[..., Any]
    elementwise: bool = False
    at_once: bool = False
    plugin: str = ""

    @functools.cached_property
    def _parameters(self) -> _Parameters:
        found = inspect.signature(self.function).parameters.values()
        positional = [p for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD]
        return _Parameters(
            least=sum(p.default is p.empty for p in positional),
            most=float("inf") if any(p.kind is p.VAR_POSITIONAL for p in found) else len(positional),
            keywords={p.name: p.default is not p.empty for p in found if p.kind is p.KEYWORD_ONLY},
            takes_any=any(p.kind is p.VAR_KEYWORD for p in found),
        )

    def keywords(self, node: Node) -> dict[str, Any]:
        """The keyword arguments for a node. Declines one with an attribute that the function lacks."""
        parameters, attributes = self._parameters, node.attributes
        if not attributes and not parameters.keywords:
            return {}
        standard = signature(node.op)
        keywords = {}
        for name, value in attributes.items():
            if parameters.takes_any or name in parameters.keywords:
                keywords[name] = value
            elif self.kind not in ("facts", "cost", "layout") and not (
                standard and standard.defaults.get(name) == value
            ):
                raise Unsupported(f"the attribute {name}={value!r:.60} is not supported")
        for name, has_default in parameters.keywords.items():
            if name == "node":
                keywords[name] = node
            elif name not in keywords and not has_default:
                if not standard:
                    raise Unsupported(f"it needs the attribute {name}")
                keywords[name] = None
        return keywords

    def call(self, node: Node, arguments: Sequence[Any]) -> Any:
        """Call the function with a node's attributes. Only a GraphferryError comes out."""
        count, parameters = len(arguments), self._parameters
        while count > parameters.least and arguments[count - 1] is None:
            count -= 1
        if not parameters.least <= count <= parameters.most:
            raise Unsupported(f"the form with {len(node.inputs)} inputs is not supported")
        try:
            return self.function(*arguments[:count], **self.keywords(node))
        except (GraphferryError, MemoryError):
            raise
        except Exception as error:
            if flaw := self._flaw(node, arguments):
                raise InvalidModelError(flaw) from error
            if self.plugin:
                raise PluginError(f"plugin {self.plugin!r} failed on {node}: {describe(error)}") from error
            raise InvalidModelError(f"its operands or attributes make no sense ({error!r})") from error

    def _flaw(self, node: Node, arguments: Sequence[Any]) -> str | None:
        """Why a failure is the model's fault. An op with no signature is checked by the annotations."""
        found = inspect.signature(self.function).parameters
        for parameter, argument in zip(found.values(), arguments[: self._parameters.least], strict=False):
            if argument is None and "None" not in str(parameter.annotation):
                return f"it needs the input {parameter.name}"
        for name, value in node.attributes.items():
            if name in found and found[name].annotation is not found[name].empty:
                kinds = {int: "int|float|bool", tuple: "tuple|Sequence"}.get(
                    type(value), type(value).__name__
                )
                if not re.search(f"Any|object|{kinds}", str(found[name].annotation)):
                    return f"its attribute {name} cannot be {value!r:.60}"
        return None


class _Collector:
    def __init__(self) -> None:
        self._rules: list[Rule] = []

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

    def facts(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(*values, **attributes) -> Fact`. An op that has a decomposition can do without."""
        return self._collect("facts", ops)

    def evaluates(self, *ops: str, elementwise: bool = False) -> Callable[[_F], _F]:
        """`rule(*arrays, **attributes) -> array`, with which constant operands are folded.

        Large operands of an `elementwise` op, which broadcast as in NumPy, are passed in pieces.
        """
        return self._collect("evaluation", ops, elementwise=elementwise)

    def cost(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(*values, **attributes) -> Dim`: the number of multiply-adds."""
        return self._collect("cost", ops)

    def layouts(self, *ops: str) -> Callable[[_F], _F]:
        """`rule(*values, **attributes) -> Layout`: how the op reads a packed operand, or each in turn."""
        return self._collect("layout", ops)

    def decomposes(self, *ops: str, at_once: bool = False) -> Callable[[_F], _F]:
        """`rule(builder, *values, **attributes) -> Value`: the op in terms of other ops.

        It is used when a backend cannot lower a node, or `at_once`, as soon as the node's operands have
        facts. Of several rules for one op, later ones are tried first.
        """
        return self._collect("decomposition", ops, at_once=at_once)


class Lowerings(_Collector):
    """Collects one backend's mappings. A plugin returns it from the `graphferry_lowerings` hook.

    `@lowers("Gemm")` registers `rule(target, *values, **attributes) -> Value`, called as OpRules says.
    """

    def __call__(self, *ops: str) -> Callable[[_F], _F]:
        return self._collect("lowering", ops)


class OpSet:
    """The rules of all plugins together. Those added later come first."""

    def __init__(self, collections: Iterable[tuple[str, OpRules | Lowerings]] = ()) -> None:
        self._rules: dict[tuple[Kind, str], tuple[Rule, ...]] = {}
        for plugin, collection in collections:
            for rule in collection._rules:
                named = replace(rule, plugin=plugin) if plugin else rule
                self._rules[rule.kind, rule.op] = (named, *self.own(rule.kind, rule.op))

    def own(self, kind: Kind, op: str) -> tuple[Rule, ...]:
        """The rules that name an op."""
        return self._rules.get((kind, op), ())

    def find(self, kind: Kind, op: str) -> tuple[Rule, ...]:
        """The rules that name an op, or else those for its whole domain."""
        return self.own(kind, op) or self.own(kind, "".join(op.rpartition(".")[:2]) + "*")

    def ops(self, kind: Kind) -> list[str]:
        """The ops that have a rule of this kind."""
        return [op for found, op in self._rules if found == kind]
