"""Ops that find the largest or smallest elements along an axis."""

from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Array, ElementType, Fact, Node, Value
from graphferry.opset import Builder, OpRules, normal_axis
from graphferry.opset._facts.shapes import as_shape, dims_in

rules = OpRules()


@rules.facts("ArgMax", "ArgMin")
def arg_facts(x: Value, *, axis: int, keepdims: int) -> Fact:
    axis = normal_axis(axis, x.rank)
    return Fact(ElementType.INT64, x.shape[:axis] + (1,) * bool(keepdims) + x.shape[axis + 1 :])


@rules.evaluates("ArgMax", "ArgMin")
def arg_values(x: Array, *, axis: int, keepdims: int, select_last_index: int, node: Node) -> Any:
    find = np.argmax if node.op_type == "ArgMax" else np.argmin
    found = find(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - found if select_last_index else found


@rules.decomposes("ArgMax", "ArgMin")
def arg_extreme(op: Builder, x: Value, *, axis: int, keepdims: int, select_last_index: int) -> Value:
    """TopK breaks ties towards the first index, so the last is the first of the reversed axis."""
    searched = op.Slice(x, [-1], [-(2**63)], [axis], [-1]) if select_last_index else x
    _, found = op.many("TopK", 2, searched, [1], axis=axis, largest=int(op.node.op_type == "ArgMax"))
    if select_last_index:
        found = op.Sub(op.Sub(op.dim(x, axis), 1), found)
    return found if keepdims else op.Squeeze(found, [axis])


@rules.facts("TopK")
def top_k_facts(x: Value, k: Value, *, axis: int) -> tuple[Fact, Fact]:
    axis, count = normal_axis(axis, x.rank), as_shape(dims_in(k))
    if len(count) != 1:
        raise InvalidModelError(f"K has {len(count)} elements, not one")
    if isinstance(size := x.shape[axis], int) and isinstance(count[0], int) and count[0] > size:
        raise InvalidModelError(f"K is {count[0]}, but axis {axis} has only {size} elements")
    shape = x.shape[:axis] + count + x.shape[axis + 1 :]
    return Fact(x.fact.type, shape), Fact(ElementType.INT64, shape)
