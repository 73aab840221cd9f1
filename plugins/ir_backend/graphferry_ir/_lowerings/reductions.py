"""Ops that reduce, normalise or accumulate along axes."""

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import Lowerings, Target, length_of, normal_axis
from graphferry_ir._lowerings._integers import is_shape
from graphferry_ir._workarounds._codes import prevent_int8_propagation
from graphferry_ir._workarounds._walks import is_broadcast_back, meets_channels, with_fusion_barrier

lowers = Lowerings()

_EXTREMES = ("ReduceMax", "ReduceMin")
_OF_FLOATS_ONLY = ("ReduceL1", "ReduceL2", "ReduceMean")
_NEVER_NEGATIVE = ("Abs", "Exp", "ReLU", "Sigmoid", "SoftMax")


@lowers(*_EXTREMES, *_OF_FLOATS_ONLY, "ReduceProd", "ReduceSum")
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

    known = axes.ints() if x.fact.shape and x.rank == 3 else None
    if (
        known
        and 1 not in known
        and meets_channels(ir.node.outputs[0], axis=int(bool(keepdims) or 0 not in known))
    ):
        # The CPU device takes axis 0 for the channels of what it fuses into a reduction of three axes.
        y = op.call(op_type, op.Unsqueeze(x, [3]), op.dims(axes, 3), keepdims=keepdims)
        return op.Squeeze(y, [3]) if keepdims else y

    x = prevent_int8_propagation(
        ir, x
    )  # The runtime gets the zero point and the rank of a quantized reduction wrong.

    def reduced(x: Value) -> Value:
        out = ir.node.outputs[0].fact._replace(type=x.type)
        y = ir.call(op_type, x, axes, keep_dims=bool(keepdims), out=out)
        # The runtime would see a softmax or a normalization here, as if the axes had been kept.
        return (
            with_fusion_barrier(ir, y)
            if not keepdims and out.shape and is_broadcast_back(ir.node.outputs[0])
            else y
        )

    if x.type.is_integer and not is_shape(x):
        if op_type != "ReduceProd" and x.type.bits >= 32 and x.fact.shape and (known := axes.ints()):
            return _exactly(ir, x, known, keepdims)
        return with_fusion_barrier(
            ir, reduced(x)
        )  # The device miscomputes what it fuses into a reduction of integers.
    if x.type.is_float and op_type in _EXTREMES and _may_need_infinity(ir, x):
        # The CPU device starts from the last finite number, not from infinity. Doubled, that overflows.
        halves = op.Mul(op.cast(x, ElementType.FLOAT) if x.type.bits < 32 else x, 0.5)
        return op.cast(op.Mul(reduced(halves), 2), x.type)
    return reduced(x)


def _exactly(ir: Target, x: Value, axes: tuple[int, ...], keepdims: int) -> Value:
    """The CPU device reduces integers as float32, but accumulates and sorts them as they are."""
    op, op_type, limits = ir.op, ir.node.op_type, np.iinfo(x.type.dtype)
    neutral = {"ReduceSum": 0, "ReduceMax": limits.min, "ReduceMin": limits.max}[op_type]
    for axis in axes:
        if not bounds(x.shape[axis])[0]:
            one_row = op.dims(op.Shape(x, end=axis), 1, op.Shape(x, start=axis + 1))
            x = op.Concat(x, op.Expand(ir.scalar(neutral, like=x), one_row), axis=axis)
        if op_type == "ReduceSum":
            x = op.Slice(op.CumSum(x, axis, reverse=1), [0], [1], [axis])
        else:
            x, _ = op.many("TopK", 2, x, [1], axis=axis, largest=int(op_type == "ReduceMax"))
    return x if keepdims else op.Squeeze(x, axes)


def _may_need_infinity(ir: Target, x: Value) -> bool:
    """Not in a softmax that is spelt out, which the runtime must recognise, nor in pooling after ReLU."""
    if ir.node.op_type == "ReduceMin":
        return True
    peak = ir.node.outputs[0]
    shifts = not peak.is_output and all(
        node.op == "Sub" and node.inputs == (x, peak) for node in peak.consumers
    )
    filled = x.fact.static_shape is not None and 0 not in x.fact.static_shape
    return not (shifts or (filled and x.node and x.node.op_type in _NEVER_NEGATIVE))


@lowers("Softmax")
def softmax(ir: Target, x: Value, *, axis: int) -> Value:
    return ir.SoftMax(x, axis=axis)


@lowers("LogSoftmax")
def log_softmax(ir: Target, x: Value, *, axis: int) -> Value:
    return ir.LogSoftmax(x, axis=axis)


@lowers("CumSum")
def cumulative_sum(ir: Target, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return ir.CumSum(x, ir.op.Reshape(axis, []), exclusive=bool(exclusive), reverse=bool(reverse))
