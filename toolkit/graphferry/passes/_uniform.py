"""Removes choices that a uniform operand has already made."""

from graphferry.graph import Value
from graphferry.opset import Builder
from graphferry.rewrite import Rewrites

rewrites = Rewrites()


@rewrites.replaces(lambda p, condition, then, otherwise: p.Where(condition, then, otherwise))
def bypass_decided_where(op: Builder, condition: Value, then: Value, otherwise: Value) -> Value | None:
    """Where(all true, a, b)  ->  a, and Where(all false, a, b)  ->  b."""
    holds = condition.fact.uniform
    return None if holds is None else _if_whole(op, then if holds else otherwise)


@rewrites.replaces(lambda p, x, other: p.call(["And", "Or"], x, other))
def bypass_neutral_operand(op: Builder, x: Value, other: Value) -> Value | None:
    """And(x, all true)  ->  x, and Or(x, all false)  ->  x."""
    return _if_whole(op, x) if other.fact.uniform == (op.node.op == "And") else None


def _if_whole(op: Builder, x: Value) -> Value | None:
    """`x`, if it provably has the result's shape, so that no broadcast is lost."""
    return x if x.fact.shape is not None and x.fact.shape == op.node.outputs[0].fact.shape else None
