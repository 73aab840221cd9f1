"""Arithmetic on small integer tensors whose elements are dims, as in Shape, Gather, Concat, Reshape."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from graphferry.graph import (
    Array,
    Dim,
    ElementType,
    Expr,
    Fact,
    Node,
    Shape,
    Tensor,
    Value,
    bounds,
    max_dim,
    min_dim,
)
from graphferry.opset._facts.shapes import MAX_ELEMENTS, dims_in
from graphferry.opset._folding.lazy import evaluate
from graphferry.opset._folding.piecewise import RESHAPES
from graphferry.opset._rule_sets import OpSet

_TYPES = (ElementType.INT64, ElementType.INT32, ElementType.BOOL)
# Their evaluation only moves or multiplies elements of the first operand, so it works on dims as it is.
_MOVERS = RESHAPES | {"Expand", "Gather", "ReduceProd", "Slice", "Split", "Transpose"}


def _unknown() -> Dim:
    return Expr.unknown(-math.inf)


def _test(holds: bool, fails: bool) -> Dim:
    return 1 if holds else 0 if fails else Expr.unknown(0, 1)


def _less(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return _test(high < 0, low >= 0)


def _equal(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return _test(low == high == 0, low > 0 or high < 0)


def _when_positive(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    """Div truncates and Mod has two modes; all agree with Python where nothing is negative."""
    return lambda a, b: function(a, b) if min(bounds(a)[0], bounds(b)[0]) >= 0 and b != 0 else _unknown()


_ELEMENTWISE: dict[str, Callable[..., Dim]] = {
    "Abs": lambda a: max_dim(a, -a),
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a * b,
    "Div": _when_positive(lambda a, b: a // b),
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Less": _less,
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "Max": lambda *dims: reduce(max_dim, dims),
    "Min": lambda *dims: reduce(min_dim, dims),
    "Mod": _when_positive(lambda a, b: a % b),
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Not": lambda a: 1 - a,
    "Or": max_dim,
    "Sub": lambda a, b: a - b,
    "Where": lambda c, a, b: a if c == 1 or a == b else b if c == 0 else _unknown(),
}


def fact_of_dims(type: ElementType, shape: tuple[int, ...], dims: Shape) -> Fact:
    """The fact of a small integer tensor. It is a constant if no element is symbolic."""
    limit = 2 ** (type.bits - 1)
    dims = tuple(d if isinstance(d, Expr) or -limit <= d < limit else _unknown() for d in dims)
    if any(isinstance(dim, Expr) for dim in dims):
        return Fact(type, shape, dims=dims)
    return Fact.of(Tensor.of(np.array(dims, type.dtype).reshape(shape)))


def track_dims(node: Node, facts: list[Fact], ops: OpSet) -> list[Fact]:
    """Add to a node's facts what follows from the dims that its operands hold."""
    if not all(map(_is_small, facts)) or not (results := _results(node, ops)):
        return facts
    return [
        fact_of_dims(fact.type or ElementType.INT64, result.shape, tuple(result.reshape(-1).tolist()))
        for fact, result in zip(facts, results, strict=True)
    ]


def _results(node: Node, ops: OpSet) -> list[Array] | None:
    op, inputs = node.op, [value for value in node.inputs if value]
    if not inputs or not all(_is_small(value.fact) for value in inputs):
        return None
    if op in _ELEMENTWISE:
        function = np.frompyfunc(_ELEMENTWISE[op], len(inputs), 1)
        return [np.asarray(function(*map(_elements, inputs)), object)]
    if op == "Cast":
        cast = (lambda d: 1 - _equal(d, 0)) if node.attributes["to"] == ElementType.BOOL else lambda d: d
        return [np.asarray(np.frompyfunc(cast, 1, 1)(_elements(inputs[0])), object)]
    if op == "Concat":
        return [np.concatenate([_elements(value) for value in inputs], node.attributes["axis"])]
    if op in _MOVERS and all(value.fact.value for value in inputs[1:]):
        operands = [_elements(inputs[0]), *(value and value.array() for value in node.inputs[1:])]
        return evaluate(ops.own("evaluation", op)[-1], node, operands)
    return None


def _is_small(fact: Fact) -> bool:
    if fact.type not in _TYPES or fact.kind != "tensor":
        return False
    shape = fact.static_shape
    return shape is not None and math.prod(shape) <= MAX_ELEMENTS


def _elements(value: Value) -> Array:
    return np.array(dims_in(value), object).reshape(value.fact.static_shape or ())
