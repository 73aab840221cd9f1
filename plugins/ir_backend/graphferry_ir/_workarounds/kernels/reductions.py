"""Reductions that the CPU device computes inexactly."""

import numpy as np

from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import Lowerings, Target, normal_axis
from graphferry_ir._int8.rounding import rounds_freely
from graphferry_ir._lowerings._integers import outgrows_floats
from graphferry_ir._lowerings.reductions import reduce
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()


integer_sums = Workaround(
    "integers-reduced-as-floats", "Sums and extremes of integers are rounded to float32."
)
finite_start = Workaround("extreme-starts-finite", "`ReduceMax` and `ReduceMin` give ±3.4e38 for infinity.")

_NEVER_NEGATIVE = ("Abs", "Exp", "ReLU", "Sigmoid", "SoftMax")


@lowers("ReduceMax", "ReduceMin", "ReduceSum")
@integer_sums.lowering
def reduce_integers(
    ir: Target, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    if not x.fact.shape or not outgrows_floats(x) or (known := axes.ints() if axes else ()) is None:
        return None
    chosen = sorted({normal_axis(axis, x.rank) for axis in known}) or range(
        0 if noop_with_empty_axes else x.rank
    )
    return _exactly(ir, x, tuple(chosen), keepdims) if chosen else None


@lowers("ReduceMax", "ReduceMin")
@finite_start.lowering
def reduce_halves(
    ir: Target, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """Reduce x / 2 and double the result, which makes the last finite number overflow."""
    if not x.type.is_float or not _may_need_infinity(ir, x):
        return None
    op = ir.op
    halves = op.Mul(op.cast(x, ElementType.FLOAT) if x.type.bits < 32 else x, 0.5)
    reduced = reduce(ir, halves, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)
    return op.cast(op.Mul(reduced, 2), x.type)


def _exactly(ir: Target, x: Value, axes: tuple[int, ...], keepdims: int) -> Value:
    """Reduce by CumSum or TopK, which the device computes on the integers as they are."""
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
    """Whether the result may be infinite, other than in a softmax, which the runtime must recognise."""
    if rounds_freely(ir.node):  # The range of a dynamic quantizer, which has no use for it.
        return False
    if ir.node.op_type == "ReduceMin":
        return True
    peak = ir.node.outputs[0]
    shifts = not peak.is_output and all(
        node.op == "Sub" and node.inputs == (x, peak) for node in peak.consumers
    )
    filled = x.fact.static_shape is not None and 0 not in x.fact.static_shape
    return not (shifts or (filled and x.node and x.node.op_type in _NEVER_NEGATIVE))
