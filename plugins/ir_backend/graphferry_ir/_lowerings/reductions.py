"""Ops that reduce axes."""

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target, length_of

lowers = Lowerings()


@lowers("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(
    ir: Target, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value:
    if axes is None or not length_of(axes):
        if noop_with_empty_axes:
            return x
        axes = ir.op.dims(range(x.rank))
    return ir.call(ir.node.op_type, x, axes, keep_dims=bool(keepdims))
