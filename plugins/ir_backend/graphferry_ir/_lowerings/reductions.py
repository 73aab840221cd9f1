"""Ops that reduce axes."""

from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target, length_of, normal_axis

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


@lowers("Softmax")
def softmax(ir: Target, x: Value, *, axis: int) -> Value:
    return ir.SoftMax(x, axis=axis)


@lowers("LogSoftmax")
def log_softmax(ir: Target, x: Value, *, axis: int) -> Value:
    return ir.LogSoftmax(x, axis=axis)


@lowers("CumSum")
def cumulative_sum(ir: Target, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return ir.CumSum(x, ir.op.Reshape(axis, []), exclusive=bool(exclusive), reverse=bool(reverse))


@lowers("TopK")
def top_k(ir: Target, x: Value, k: Value, *, axis: int, largest: int, sorted: int) -> tuple[Value, ...]:
    """Any order will do when none is asked for, and only a sorted TopK can be stable."""
    return ir.many(
        "TopK",
        [x.type, ElementType.INT64],
        x,
        ir.op.Reshape(k, []),
        axis=normal_axis(axis, x.rank),
        mode="max" if largest else "min",
        sort="value",
        stable=True,
        index_element_type=ElementType.INT64,
    )
