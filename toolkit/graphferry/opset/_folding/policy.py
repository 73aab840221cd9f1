"""The policy that says which nodes have a known value, and whether it is computed now or when read.

Small values are computed at once. Large ones are lazy, and so cost nothing until they are written.
A node stays unevaluated if it is random (such ops have no evaluation), if it widens stored weights, if
it makes much more than it reads, if it would have to hold a huge value whole, or if reading it would
compute its sources over and over.
"""

import math

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Fact, Node, Tensor
from graphferry.graph._runtime_info import DECOMPRESSION
from graphferry.graph._tensor import Lazy
from graphferry.opset._facts.shapes import MAX_ELEMENTS
from graphferry.opset._folding.lazy import (
    MAX_WHOLE_BYTES,
    Computed,
    check_pieces,
    conform,
    evaluate,
    is_piecewise,
    is_tangled,
)
from graphferry.opset._rule_sets import OpSet
from graphferry.opset._rules import Rule

SMALL = 1024
"""The most elements that are evaluated at once."""
_MAX_EMPTY_SPAN = 1 << 48  # NumPy refuses even an empty array whose other dims overflow.
_GROWTH = 1.5
DEQUANTIZERS = frozenset({"DequantizeLinear", "DequantizePacked"})


def fold_values(node: Node, facts: list[Fact], ops: OpSet) -> list[Fact] | None:
    """The facts of a node whose operands are all known, with their values; None to leave it alone."""
    rules = ops.own("evaluation", node.op) + ops.own("pieces", node.op)
    if not rules or DECOMPRESSION in node.rt_info or node.op in DEQUANTIZERS:
        return None
    inputs = [value and value.fact.value for value in node.inputs]
    tensors = [tensor for tensor in inputs if tensor]
    reads_little = all(t.size <= SMALL and not isinstance(t.storage, Lazy) for t in tensors)
    shapes = [fact.static_shape for fact in facts]
    made = sum(math.prod(shape) for shape in shapes if shape is not None)
    try:
        if reads_little and made <= SMALL and rules[0].kind == "evaluation":
            return _now(rules[0], node, inputs, facts)
        if None in shapes or not all(fact.type for fact in facts):
            return None
        lazy = _later(rule := _for_large(rules), node, inputs, facts)
    except Unsupported:
        return None
    read, written = sum(t.nbytes for t in set(tensors)), sum(t.nbytes for t in lazy)
    if made > SMALL and (written > _GROWTH * read or (not read and made > sum(t.size for t in tensors))):
        return None
    if (max(read, written) > MAX_WHOLE_BYTES and not is_piecewise(rule, node)) or any(map(is_tangled, lazy)):
        return None
    if reads_little and made <= SMALL:
        return [Fact.of(Tensor.of(tensor.numpy())) for tensor in lazy]
    return [Fact.of(tensor) for tensor in lazy]


def empty_values(facts: list[Fact]) -> list[Fact] | None:
    """The facts as constants, if none has an element. Runtimes crash on computing such tensors."""
    empties = []
    for fact in facts:
        if not fact.shape or 0 not in fact.shape or not fact.type or fact.kind != "tensor":
            return None
        shape = fact.static_shape
        if not shape or len(shape) > MAX_ELEMENTS or math.prod(filter(None, shape)) > _MAX_EMPTY_SPAN:
            return None
        empties.append(Fact.of(Tensor.of(np.empty(shape, fact.type.dtype))))
    return empties


def postpone_values(node: Node, inputs: list[Tensor | None], ops: OpSet) -> list[Tensor]:
    """The lazy outputs of a node, whatever their size."""
    rules = ops.find("evaluation", node.op) + ops.own("pieces", node.op)
    facts = [value.fact for value in node.outputs]
    if not rules or node.subgraphs or node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        raise Unsupported(f"{node} cannot be evaluated")
    try:
        if all(fact.type and fact.static_shape is not None for fact in facts):
            return _later(_for_large(rules), node, inputs, facts)
        if rules[0].kind == "pieces":
            raise Unsupported("the shape of its result is not known")
        return [fact.value for fact in _now(rules[0], node, inputs, facts) if fact.value]
    except (Unsupported, InvalidModelError) as error:
        raise Unsupported(f"{node} cannot be evaluated: {error}") from error


def _for_large(rules: tuple[Rule, ...]) -> Rule:
    return next((rule for rule in rules if rule.kind == "pieces"), rules[0])


def _now(rule: Rule, node: Node, inputs: list[Tensor | None], facts: list[Fact]) -> list[Fact]:
    arrays = evaluate(rule, node, [tensor and tensor.numpy() for tensor in inputs])
    if len(arrays) < len(facts):
        raise Unsupported("not every output is evaluated")
    return [Fact.of(Tensor.of(conform(a, fact, rule, node))) for a, fact in zip(arrays, facts, strict=False)]


def _later(rule: Rule, node: Node, inputs: list[Tensor | None], facts: list[Fact]) -> list[Tensor]:
    rule.keywords(node)
    if rule.elementwise:  # A rule that declines these types must say so now, while the node can stay.
        evaluate(rule, node, [tensor and np.empty(0, tensor.type.dtype) for tensor in inputs])
    elif rule.kind == "pieces":
        check_pieces(rule, node, inputs, facts)
    # The node itself may stay in the graph, and be changed there.
    copy = Node(
        node.op_type, node.inputs, node.attributes, outputs=len(facts), domain=node.domain, name=node.name
    )
    copy.rt_info = dict(node.rt_info)
    for value in copy.outputs:
        value.fact = facts[value.index]
    return [
        Tensor(fact.type, fact.static_shape or (), Computed(rule, copy, inputs, index, fact))
        for index, fact in enumerate(facts)
        if fact.type
    ]
