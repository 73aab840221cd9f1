"""What is known of a constant that stays unevaluated: that it is uniform, or how it is stored."""

import numpy as np

from graphferry.errors import InvalidModelError, PluginError, Unsupported
from graphferry.graph import Fact, Layout, Node, Tensor
from graphferry.opset._folding.lazy import conform, evaluate
from graphferry.opset._folding.piecewise import RESHAPES
from graphferry.opset._rule_sets import OpSet

# Each element of their results is an element of their first operand.
_SELECTORS = RESHAPES | {"Expand", "Gather", "Slice", "Split", "Tile", "Transpose"}


def describe_constants(node: Node, facts: list[Fact], ops: OpSet) -> list[Fact]:
    """Add `uniform` and `layout` to the facts of a node's outputs."""
    op = node.op
    if not facts or facts[0].value or not node.inputs or not (first := node.inputs[0]):
        return facts
    if first.fact.value and ops.own("layout", op) and all(v.fact.value for v in node.inputs if v):
        layout = next(iter(operand_layouts(node, ops)), None)
        if layout and layout.shape == facts[0].shape:
            return [facts[0]._replace(stored=layout), *facts[1:]]
    if op == "ConstantOfShape":
        value: Tensor | None = node.attributes.get("value")
        fill = value.uniform if value else 0.0
    elif op in _SELECTORS:
        fill = first.fact.uniform
    else:
        for operand in node.inputs:
            if operand and operand.fact.fill is not None:
                return [fact._replace(fill=_computed_fill(node, fact, ops)) for fact in facts]
        return facts
    return facts if fill is None else [fact._replace(fill=fill) for fact in facts]


def operand_layouts(node: Node, ops: OpSet) -> list[Layout | None]:
    """How a node reads each of its leading operands, as far as its op has a rule that says so."""
    for rule in ops.own("layout", node.op):
        try:
            found = rule.call(node, node.inputs)
        except Unsupported:
            continue
        layouts = [found] if isinstance(found, Layout) else found
        if not isinstance(layouts, list | tuple) or not all(isinstance(x, Layout | None) for x in layouts):
            raise PluginError(f"plugin {rule.plugin!r}: the layout rule for {node} did not return layouts")
        return list(layouts)
    return []


def _computed_fill(node: Node, fact: Fact, ops: OpSet) -> float | None:
    """Run an elementwise op on one element of each operand, if all of them are uniform."""
    rules = ops.own("evaluation", node.op)
    if not rules or not rules[0].elementwise or len(node.outputs) > 1 or fact.type is None:
        return None
    if any(value.fact.uniform is None or value.fact.type is None for value in node.inputs if value):
        return None
    elements = [value and np.array(value.fact.uniform, value.type.dtype) for value in node.inputs]
    try:
        result = conform(evaluate(rules[0], node, elements)[0], Fact(fact.type), rules[0], node)
    except (Unsupported, InvalidModelError):  # The operands may be empty, and then nothing fails.
        return None
    return Tensor.of(result).uniform
