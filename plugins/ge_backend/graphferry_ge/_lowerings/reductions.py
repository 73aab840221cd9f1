"""Ops that work along axes: reductions, running sums, softmax and ranking."""

from collections.abc import Sequence

from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import length_of, normal_axis
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_INT32, _INT64 = ElementType.INT32, ElementType.INT64


@lowers("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(ge: Ge, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Value:
    """Axes are always spelled out, since GE's releases differ on what none mean."""
    if axes is None or not length_of(axes):
        if noop_with_empty_axes or not x.rank:
            return x
        axes = ge.op.dims(range(x.rank))
    return ge.call(ge.node.op_type, x, axes, keep_dims=keepdims)


@lowers("CumSum", "CumProd")
def cumulative(ge: Ge, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    op_type = ge.node.op_type.capitalize()
    return ge.call(op_type, x, ge.op.Reshape(axis, []), exclusive=exclusive, reverse=reverse)


@lowers("Softmax", "LogSoftmax")
def softmax(ge: Ge, x: Value, *, axis: int) -> Value:
    return ge.call(f"{ge.node.op_type}V2", x, axes=[axis])


@lowers("ArgMax", "ArgMin")
def arg_extreme(ge: Ge, x: Value, *, axis: int, keepdims: int, select_last_index: int) -> Value:
    op, axis = ge.op, normal_axis(axis, x.rank)
    found = ge.call(
        "ArgMaxV2" if ge.node.op_type == "ArgMax" else "ArgMin",
        op.Slice(x, [-1], [-(2**63)], [axis], [-1]) if select_last_index else x,
        op.constant(axis, _INT32),
        out=Fact(_INT64, x.shape[:axis] + x.shape[axis + 1 :]),
    )
    if select_last_index:
        found = op.Sub(op.Sub(op.dim(x, axis), 1), found)
    return op.Unsqueeze(found, [axis]) if keepdims else found


@lowers("TopK")
def top_k(ge: Ge, x: Value, k: Value, *, axis: int, largest: int, sorted: int) -> Sequence[Value]:
    """GE documents its TopK for the last axis only."""
    op, order = ge.op, list(range(x.rank))
    if normal_axis(axis, x.rank) != x.rank - 1:
        order[axis], order[-1] = order[-1], order[axis]
        found = op.many("TopK", 2, op.Transpose(x, perm=order), k, largest=largest)
        return [op.Transpose(result, perm=order) for result in found]
    values, indices = ge.many("TopK", [None, _INT32], x, op.Reshape(k, []), largest=largest)
    return values, op.cast(indices, _INT64)
