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
    op, node, last = ir.op, ir.node, operands[-1]
    is_sized = all(y.fact.static_shape is not None for y in node.outputs)
    if is_sized or last is None or not _are_constant([x for x in operands if x]):
        return None
    if hidden := unforeseen(op, last):
        varying = *operands[:-1], hidden
        return op.many(node.op, len(node.outputs), *varying, captures=node.captures, **attributes)
    return None


def _are_constant(values: list[Value]) -> bool:
    """Whether only constants are found among some values' sources, which are added to the list."""
    for value in values:
        if value.node is None or len(values) > _MAX_SEARCHED:
            return False
        values += (x for x in value.node.inputs if x and x not in values)
    return True
