"""Ops that the GPU device computes wrongly."""

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

misplaced_axes = Workaround(
    "broadcast-to-five-axes",
    "A dynamic operand that is broadcast to five axes or more gets its new axes in the wrong place.",
    devices=("GPU",),
    only_on="GPU",
)


@lowers("Add", "Div", "Equal", "Less", "Max", "Min", "Mul", "Sub", "Where")
@misplaced_axes.lowering
def equal_ranks(ir: Target, *operands: Value) -> Value | None:
    result = ir.node.outputs[0].fact
    if result.shape is None or (rank := len(result.shape)) < 5 or result.static_shape:
        return None
    short = [x for x in operands if x.fact.value is None and 0 < x.rank < rank]
    raised = [ir.op.Unsqueeze(x, list(range(rank - x.rank))) if x in short else x for x in operands]
    return ir.op.call(ir.node.op, *raised) if short else None
