"""Layers that read only constants, which the device runs once as it loads the model."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._workarounds._workaround import Workaround, unforeseen

lowers = Lowerings()

unsized_constant = Workaround(
    "constant-of-free-size", "A `Loop`, `NonZero` or `Unique` that depends on no input may not load."
)

_MAX_SEARCHED = 64


@lowers("If", "Loop", "NonZero", "Unique")
@unsized_constant.lowering
def run_with_the_inputs(ir: Target, *operands: Value | None, **attributes: Any) -> Sequence[Value] | None:
    op, node = ir.op, ir.node
    is_sized = all(y.fact.static_shape is not None for y in node.outputs)
    # An empty operand cannot be hidden: whatever is made of it folds again.
    places = [k for k, x in enumerate(operands) if x and 0 not in (x.fact.static_shape or ())]
    if is_sized or not places or not _are_constant([x for x in operands if x]):
        return None
    varying = list(operands)
    if (last := varying[places[-1]]) and (hidden := unforeseen(op, last)):
        varying[places[-1]] = hidden
        return op.many(node.op, len(node.outputs), *varying, captures=node.captures, **attributes)
    return None


def _are_constant(values: list[Value]) -> bool:
    """Whether only constants are found among some values' sources, which are added to the list."""
    for value in values:
        if value.node is None or len(values) > _MAX_SEARCHED:
            return False
        values += (x for x in value.node.inputs if x and x not in values)
    return True
