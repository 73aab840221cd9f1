"""Works out the facts of each node from those of its operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphferry.errors import InvalidModelError, PluginError, Unsupported
from graphferry.graph import Fact, Node, Tensor, Value
from graphferry.graph._graph import POSTPONED
from graphferry.opset._facts import control
from graphferry.opset._facts.constants import describe_constants
from graphferry.opset._facts.symbolic import track_dims
from graphferry.opset._folding.lazy import DEFERRED
from graphferry.opset._folding.policy import empty_values, fold_values, postpone_values
from graphferry.opset._rule_sets import OpSet
from graphferry.opset._rules import Rule
from graphferry.opset._signatures import signature

Trial: TypeAlias = Callable[[Rule, Node, OpSet, int], list[Fact]]
"""Gives the facts of a decomposition's results, at some depth of nesting."""


class NodeError(InvalidModelError):
    """An InvalidModelError that already names its node."""


def infer_outputs(node: Node, ops: OpSet, trial: Trial, depth: int) -> None:
    """Give the outputs of one node their facts."""
    op = node.op
    if op in ("Constant", DEFERRED) and isinstance(tensor := node.attributes.get("value"), Tensor):
        node.outputs[0].fact = Fact(tensor.type, tensor.shape, tensor)
        return
    try:
        facts = _facts(node, op, ops, trial, depth)
        if POSTPONED not in node.rt_info:
            facts = describe_constants(node, _with_values(node, facts, ops), ops)
    except NodeError:
        raise
    except InvalidModelError as error:
        raise blame(node, error) from error
    first = node.inputs[0] if node.inputs else None
    for value, fact in zip(node.outputs, facts, strict=True):
        value.fact = first.fact if first and fact == first.fact and fact.fill is None else fact  # Shared.
    if POSTPONED in node.rt_info:
        node.outputs[0].fact = Fact.of(_postponed_value(node, ops))


def blame(node: Node, error: InvalidModelError) -> NodeError:
    """The error, with the node at which it arose and that node's operands."""
    if isinstance(error, NodeError):
        return error
    operands = ", ".join(f"{value.name!r} {value.fact}" for value in node.inputs[:6] if value)
    lines = [f"{node}: {error}", *([f"  its inputs: {operands}"] if operands else [])]
    return NodeError(
        "\n".join([*lines, "Check any shapes or values that you gave, or export the model again."])
    )


def _facts(node: Node, op: str, ops: OpSet, trial: Trial, depth: int) -> list[Fact]:
    standard = signature(op)
    bound = standard.check(node) if standard else {}
    if op in control.RULES:
        return control.RULES[op](node, lambda inner: infer_outputs(inner, ops, trial, depth))
    count = len(node.outputs)
    for rule in ops.own("facts", op) or ops.find("decomposition", op) + ops.find("facts", op):
        try:
            found = rule.call(node, node.inputs) if rule.kind == "facts" else trial(rule, node, ops, depth)
        except Unsupported:
            continue
        if isinstance(found, Fact):
            if count == 1:
                return [found]
            found = [found]
        elif not isinstance(found, list | tuple) or not all(isinstance(fact, Fact) for fact in found):
            raise PluginError(f"plugin {rule.plugin!r}: the facts rule for {node} did not return facts")
        return [*found[:count], *[Fact()] * (count - len(found))]
    if standard:
        return standard.output_facts(node, bound)
    return [value.fact.without_value() for value in node.outputs]  # As the frontend declared them.


def _with_values(node: Node, facts: list[Fact], ops: OpSet) -> list[Fact]:
    if empty := empty_values(facts):
        return empty
    constant, symbolic = bool(node.inputs), False
    for value in node.inputs:
        if value is not None and value.fact.value is None:
            constant = False
            symbolic = symbolic or value.fact.dims is not None
    if constant:
        return fold_values(node, facts, ops) or facts
    if symbolic or node.op_type == "Concat":
        return track_dims(node, facts, ops)
    return facts


def _postponed_value(marked: Node, ops: OpSet) -> Tensor:
    """The lazy value of a marked node. Whatever feeds it is postponed too, whatever the folding policy."""
    if len(marked.outputs) != 1:
        raise NodeError(f"{marked} cannot be postponed: it has {len(marked.outputs)} outputs")
    tensors: dict[Value, Tensor] = {}
    pending = [marked]
    while pending:
        node = pending[-1]
        missing = [v for v in node.inputs if v and v.fact.value is None and v not in tensors]
        if missing and missing[0].node is None:
            raise NodeError(f"{marked} cannot be postponed: it depends on the input {missing[0].name!r}")
        if missing and missing[0].node:
            pending.append(missing[0].node)
            continue
        try:
            made = postpone_values(node, [v and (v.fact.value or tensors[v]) for v in node.inputs], ops)
        except Unsupported as error:
            if node.outputs[0].fact.value is None or len(node.outputs) > 1:
                raise NodeError(f"{marked} cannot be postponed: {error}") from error
            made = [node.outputs[0].fact.value]  # Its decomposition has a value.
        tensors.update(zip(pending.pop().outputs, made, strict=True))
    return tensors[marked.outputs[0]]
