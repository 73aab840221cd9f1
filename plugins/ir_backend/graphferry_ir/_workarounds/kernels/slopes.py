"""Activations whose parameters are computed at run time."""

from collections.abc import Sequence

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._workarounds._neighbours import is_weight
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

swapped_slope = Workaround(
    "prelu-swaps-operands", "A `PRelu` that is fused into the layer of its slopes takes those for its data."
)


@lowers("PRelu")
@swapped_slope.lowering
def computed_slopes(ir: Target, x: Value, slope: Value) -> Sequence[Value | None] | None:
    return None if is_weight(slope) else ir.decomposed()
