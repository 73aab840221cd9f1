"""Rewrites a graph until it holds only constants and one backend's own ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from graphferry.errors import (
    InvalidModelError,
    PluginError,
    Refusal,
    Unknown,
    Unsupported,
    UnsupportedModelError,
)
from graphferry.graph import Fact, Graph, Node, Value, copy_runtime_info
from graphferry.opset import Builder, Target
from graphferry.opset._apply import infer_node
from graphferry.opset._facts.inference import blame
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._rules import Rule
from graphferry.passes._deduplicate import deduplicate_constants
from graphferry.passes._fold import fold_node, sink_constants
from graphferry.passes._prune import prune
from graphferry.rewrite._context import PassContext

_MakeTarget: TypeAlias = Callable[[Builder, str, Mapping[str, Any]], Target]
_NO_RULE = "no plugin lowers or decomposes this op"


def lower(
    graph: Graph,
    backend: str,
    target: _MakeTarget,
    context: PassContext,
    obstacles: Sequence[Refusal] = (),
) -> None:
    """Lower a simplified graph. All refusals are raised together, after the `obstacles` found earlier.

    Each node is offered to the backend's lowerings and then to the op's decompositions. The first
    that does not decline it wins, and the standard ops that it made are treated in the same way.
    """
    lowering = _Lowering(backend, target, context)
    lowering.refusals = dict.fromkeys(obstacles)
    lowering.run(graph)
    if lowering.refusals:
        raise UnsupportedModelError(backend, lowering.refusals)
    prune(graph)
    deduplicate_constants(graph)


class _Lowering:
    def __init__(self, backend: str, target: _MakeTarget, context: PassContext) -> None:
        self.backend, self.ops, self._target, self._context = backend, context.ops, target, context
        self.refusals: dict[Refusal, None] = {}
        self._rules: dict[str, tuple[Rule, ...]] = {}
        self._stale: set[Node] = set()  # More is known of their operands than when they were inferred.

    def run(self, graph: Graph, depth: int = 0) -> None:
        for source in graph:
            self._lower(source, source, depth)

    def _lower(self, node: Node, source: Node, depth: int) -> None:
        """It recurses only as deep as decompositions and subgraphs nest."""
        if node.is_constant:
            return
        if node.domain != self.backend and (created := self._replace(node, source, depth)) is not None:
            for new in created:
                self._lower(new, source, depth + 1)
        elif node.attributes:
            for subgraph in node.subgraphs:
                sink_constants(node, subgraph)
                self.run(subgraph, depth)

    def _replace(self, node: Node, source: Node, depth: int) -> list[Node] | None:
        for value in node.outputs:
            if value._uses:
                break
        else:
            return []
        if node in self._stale:
            self._refresh(node)
        if (folded := fold_node(node)) is not None:
            return folded
        errors: list[Unsupported] = []
        try:
            if (created := self._try_rules(node, source, depth, errors)) is not None:
                return created
        except Unsupported as reason:
            errors.append(reason)
        except InvalidModelError as error:
            raise blame(source if source.graph else node, error) from error
        self._refuse(node, source, errors)
        return None

    def _try_rules(
        self, node: Node, source: Node, depth: int, errors: list[Unsupported]
    ) -> list[Node] | None:
        """Replace a node by the first rule that does not decline. Refusals are added to `errors`."""
        if (rules := self._rules.get(name := node.op)) is None:
            rules = self._rules[name] = self.ops.find("lowering", name) + self.ops.find("decomposition", name)
        op = Builder._replacing(node, self.ops, depth)
        target = self._target(op, self.backend, self._context.options)
        for rule in rules:
            try:
                found = rule.call(node, (target if rule.kind == "lowering" else op, *node.inputs))
                if found is not NotImplemented:
                    return self._commit(op, node, op._results(rule, node, found), source)
            except Unsupported as reason:
                errors.append(reason.with_traceback(None))  # Its frames would keep discarded nodes alive.
            op.discard()
        return None

    def _commit(self, op: Builder, node: Node, results: Sequence[Value | None], source: Node) -> list[Node]:
        for message in op._warnings:
            self._context.warn(f"{source}: {message}")
        for name in op._counts:
            self._context.count(name)
        if op._in_place:
            if op._created or results[0] is not node.outputs[0]:
                raise PluginError(f"a lowering of {node} must return what `becomes` gave, and build no more")
            node.domain, (node.op_type, node.attributes) = self.backend, op._in_place
            copy_runtime_info(node, node)  # For the constants that it reads.
            return []
        for old, new in zip(node.outputs, results, strict=False):
            if new is not None:
                self._merge_facts(old, new)
        created = op.commit(results)
        node.outputs = ()  # Ends its cycle of references, so that its memory is free at once.
        return created

    def _merge_facts(self, old: Value, new: Value) -> None:
        """Give a result what was known of the output that it replaces, and the other way round."""
        before, after = old.fact, new.fact
        if new.node and new.node.domain == self.backend and not new.node.name:  # Made by this rule.
            if before.type and before.shape is not None:
                new.fact = before if before.value is None else Fact(before.type, before.shape)
                return
            after = Fact(before.type or after.type, after.shape if before.shape is None else before.shape)
        if before.type and after.type and before.type is not after.type:
            raise InvalidModelError(f"a rule made its output {old.index} {after.type}, not {before.type}")
        shape = before.shape if after.shape is None else after.shape
        if before.shape is not None and after.shape is not None and before.shape != after.shape:
            same_dim(len(before.shape), len(after.shape), "the ranks that its rules give")
            pairs = zip(before.shape, after.shape, strict=True)
            shape = tuple(same_dim(a, b, "the shapes that its rules give") for a, b in pairs)
        new.fact = after._replace(type=after.type or before.type, shape=shape, dims=after.dims or before.dims)
        if _knowledge(new.fact) != _knowledge(before):
            self._stale.update(old.consumers)

    def _refresh(self, node: Node) -> None:
        self._stale.remove(node)
        earlier = [value.fact for value in node.outputs]
        infer_node(node, self.ops)
        for value, before in zip(node.outputs, earlier, strict=True):
            if value.fact.shape is None:
                value.fact = value.fact._replace(type=value.fact.type or before.type, shape=before.shape)
            if _knowledge(value.fact) != _knowledge(before):
                self._stale.update(value.consumers)

    def _refuse(self, node: Node, source: Node, errors: list[Unsupported]) -> None:
        vague = [v for v in node.inputs if v and (v.fact.shape is None or v.fact.type is None)]
        if self.refusals and vague and any(isinstance(error, Unknown) for error in errors):
            return  # An op that was refused earlier has left it without facts, and it may well convert.
        reason = "; ".join(dict.fromkeys(filter(None, map(str, errors)))) or _NO_RULE
        if node.op != source.op:
            reason = f"it needs {node.op}: {reason}"
        self.refusals[Refusal(source.name, source.op, reason)] = None


def _knowledge(fact: Fact) -> tuple[object, ...]:
    shape = None if fact.shape is None else [dim if isinstance(dim, int) else None for dim in fact.shape]
    return fact.type, shape, fact.value is None
