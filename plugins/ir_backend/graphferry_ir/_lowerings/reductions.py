"""Ops that reduce, normalise or accumulate along axes."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target, length_of, normal_axis

lowers = Lowerings()

_OF_FLOATS_ONLY = ("ReduceL1", "ReduceL2", "ReduceMean")


@lowers(*_OF_FLOATS_ONLY, "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(
    ir: Target, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value:
    op, op_type = ir.op, ir.node.op_type
    if x.type is ElementType.BOOL or (op_type in _OF_FLOATS_ONLY and not x.type.is_float):
        raise Unsupported
    if axes is None or not length_of(axes):
        if noop_with_empty_axes or not x.rank:
            return op.Abs(x) if op_type in ("ReduceL1", "ReduceL2") else x
        axes = op.dims(range(x.rank))
    elif (known := axes.ints()) is not None and x.fact.shape is not None:
        axes = op.dims(sorted({normal_axis(axis, x.rank) for axis in known}))
    elif known is None and not keepdims:
        raise Unsupported("the runtime cannot tell the rank of the result")
    return ir.call(
        op_type, x, axes, keep_dims=bool(keepdims), out=ir.node.outputs[0].fact._replace(type=x.type)
    )


@lowers("Softmax")
def softmax(ir: Target, x: Value, *, axis: int) -> Value:
    return ir.becomes("SoftMax", x, axis=axis)


@lowers("LogSoftmax")
def log_softmax(ir: Target, x: Value, *, axis: int) -> Value:
    return ir.LogSoftmax(x, axis=axis)


@lowers("CumSum")
def cumulative_sum(ir: Target, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return ir.CumSum(x, ir.op.Reshape(axis, []), exclusive=bool(exclusive), reverse=bool(reverse))
