"""Collections of rules that each replace what a pattern matches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from graphferry._support.log import log
from graphferry.errors import PluginError, Unsupported
from graphferry.graph import Graph, Model, Node, Value
from graphferry.opset import Builder, OpSet
from graphferry.opset._apply import try_rule
from graphferry.rewrite._context import PassContext
from graphferry.rewrite._patterns import Match, Pattern, Term

_F = TypeVar("_F", bound=Callable[..., Value | None])


class _Rewrite(NamedTuple):
    pattern: Pattern
    function: Callable[..., Value | None]
    takes_context: bool


class Rewrites:
    """Rules that replace patterns. It is a pass as it stands: `Pass("fuse", "simplified", rules)`.

    It starts with the rules of `others`. Rules are tried in the order of their registration.
    """

    def __init__(self, *others: Rewrites) -> None:
        self._by_root: dict[str, list[_Rewrite]] = {}
        for other in others:
            for op, rewrites in other._by_root.items():
                self._by_root.setdefault(op, []).extend(rewrites)

    def replaces(self, pattern: Callable[..., Term]) -> Callable[[_F], _F]:
        """Register `rule(builder, **variables) -> Value`, which builds what stands for the pattern's root.

        A variable that the match left unbound is None. With the keyword-only parameter `context`, the
        rule gets the pass's. It declines by raising Unsupported or by returning None.
        """
        compiled = Pattern(pattern)
        if not (roots := compiled._term._roots()):
            raise PluginError(f"the pattern {pattern.__name__} must end in an op")

        def register(rule: _F) -> _F:
            context = inspect.signature(rule).parameters.get("context")
            rewrite = _Rewrite(compiled, rule, context is not None and context.kind is context.KEYWORD_ONLY)
            for op in roots:
                self._by_root.setdefault(op, []).append(rewrite)
            return rule

        return register

    def __call__(self, model: Model, context: PassContext) -> bool:
        """Visit each node once, producers first, subgraphs included. Returns whether any was replaced."""
        return self._apply(model.graph, context.ops, context.count, context)

    def _apply(
        self, graph: Graph, ops: OpSet, count: Callable[[str], None], context: PassContext | None = None
    ) -> bool:
        changed = False
        for node in graph.walk():
            for rewrite in self._by_root.get(node.op, ()):
                if _replace(node, rewrite, ops, context):
                    count(rewrite.function.__name__.strip("_").replace("_", "-"))
                    changed = True
                    break
        return changed


def _replace(node: Node, rewrite: _Rewrite, ops: OpSet, context: PassContext | None) -> bool:
    used = [value for value in node.outputs if value.is_used]
    for match in rewrite.pattern.matches(used[0]) if len(used) == 1 else ():
        absorbed = list(dict.fromkeys(match.nodes[1:]))
        build = functools.partial(_build, rewrite, match, used[0], context)
        outcome = try_rule(node, ops, build, absorbed=absorbed)
        if isinstance(outcome, list):
            for inner in absorbed:
                if inner.graph and not any(value.is_used for value in inner.outputs):
                    inner.graph.remove(inner)
            return True
        log("debug", f"{rewrite.function.__name__} declined {node}: {outcome}")
    return False


def _build(
    rewrite: _Rewrite, match: Match, old: Value, context: PassContext | None, op: Builder
) -> Sequence[Value | None]:
    arguments: dict[str, Any] = {name: match.bindings.get(name) for name in rewrite.pattern.variables}
    new = rewrite.function(op, **arguments, **{"context": context} if rewrite.takes_context else {})
    if new is None:
        raise Unsupported("it returned None")
    if not isinstance(new, Value):
        raise PluginError(
            f"the rewrite {rewrite.function.__name__} returned a {type(new).__name__}, not a value"
        )
    if _differ(old, new):
        raise Unsupported(f"it would give {new.fact} in the place of {old.fact}")
    for message in op._warnings if context else ():
        context.warn(f"{op.node}: {message}")  # type: ignore[union-attr]
    return [new if value is old else None for value in op.node.outputs]


def _differ(old: Value, new: Value) -> bool:
    """Whether two values provably have different types or shapes."""
    a, b = old.fact, new.fact
    if a.type and b.type and a.type is not b.type:
        return True
    if a.shape is None or b.shape is None:
        return False
    pairs = zip(a.shape, b.shape, strict=False)
    return len(a.shape) != len(b.shape) or any(type(x) is type(y) is int and x != y for x, y in pairs)
