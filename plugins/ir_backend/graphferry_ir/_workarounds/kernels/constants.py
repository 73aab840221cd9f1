"""Layers that read only constants, which the device runs once as it loads the model."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._workarounds._workaround import Workaround, flag_from

lowers = Lowerings()

unsized_constant = Workaround(
    "constant-of-free-size", "`NonZero` or `Unique` of a pool or a like layer of constants does not load."
)

_MAX_SEARCHED = 64


@lowers("NonZero", "Unique")
@unsized_constant.lowering
def run_with_the_inputs(ir: Target, x: Value, **attributes: Any) -> Sequence[Value] | None:
    op = ir.op
    given = next((value for value in op.graph.inputs if value.fact.type and value.type.bits >= 8), None)
    if given is None or x.fact.value or not _is_computed_from_constants(x):
        return None
    varying = op.Where(flag_from(op, given), x, x)
    return op.many(ir.node.op, len(ir.node.outputs), varying, **attributes)


def _is_computed_from_constants(x: Value) -> bool:
    sources = [x]
    for value in sources:
        if value.node is None or len(sources) > _MAX_SEARCHED:
            return False
        sources += (operand for operand in value.node.inputs if operand and operand not in sources)
    return True
