"""Matrix products, reductions, ranking, normalizations and recurrent layers."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, length_of, normal_axis
from graphferry_ge._ops._rules import GeRules, int8_zero_point
from graphferry_ge._ops.movement import sole_int

rules = GeRules()


@rules.reads("MatMulV2", "BatchMatMulV2")
def matmul(
    op: Builder,
    a: Value,
    b: Value,
    bias: Value | None,
    offset: Value | None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    adj_x1: bool = False,
    adj_x2: bool = False,
    zero_point: float = 0,
) -> Value:
    flips, is_int8 = (transpose_x1 or adj_x1, transpose_x2 or adj_x2), a.type is ElementType.INT8
    if offset:
        raise Unsupported("offset_w is not supported")
    if any(flips) and a.rank >= b.rank == 2 and not is_int8:
        return op.Gemm(a, b, bias, transA=int(flips[0]), transB=int(flips[1]))
    a, b = (
        op.Transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2)) if flip else x
        for x, flip in zip((a, b), flips, strict=True)
    )
    y = op.MatMulInteger(a, b, int8_zero_point(op, zero_point)) if is_int8 else op.MatMul(a, b)
    return op.Add(y, op.cast(bias, y.type)) if bias else y


@rules.reads("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(
    op: Builder, x: Value, axes: Value, *, keep_dims: bool, noop_with_empty_axes: bool = True
) -> Value:
    if noop_with_empty_axes and not length_of(axes):
        return x
    return op.call(op.node.op_type, x, op.dims(axes), keepdims=int(keep_dims))


@rules.reads("Cumsum", "Cumprod")
def cumulative(op: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    kind = "CumSum" if op.node.op_type == "Cumsum" else "CumProd"
    return op.call(kind, x, axis, exclusive=int(exclusive), reverse=int(reverse))


@rules.reads("SoftmaxV2", "LogSoftmaxV2")
def softmax(op: Builder, x: Value, *, axes: tuple[int, ...]) -> Value:
    if len(axes) != 1:
        raise Unsupported(f"it is supported along one axis, not {list(axes)}")
    return op.call(op.node.op_type.removesuffix("V2"), x, axis=axes[0])


@rules.reads("ArgMaxV2", "ArgMin")
def arg_extreme(op: Builder, x: Value, axis: Value, *, dtype: ElementType) -> Value:
    return op.cast(op.call(op.node.op_type.removesuffix("V2"), x, axis=sole_int(axis), keepdims=0), dtype)


@rules.reads("TopK")
def top_k(op: Builder, x: Value, k: Value, *, sorted: bool, largest: bool, dim: int) -> Sequence[Value]:
    values, indices = op.many("TopK", 2, x, op.dims(k), axis=dim, largest=int(largest))
    return values, op.cast(indices, ElementType.INT32)


@rules.reads("LayerNorm")
def layer_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    begin_norm_axis: int,
    begin_params_axis: int,
    epsilon: float,
) -> Sequence[Value | None]:
    y = op.LayerNormalization(x, gamma, beta, axis=begin_norm_axis, epsilon=epsilon)
    if not (op.wants(1) or op.wants(2)):
        return [y]
    axes = range(normal_axis(begin_norm_axis, x.rank), x.rank)
    mean = op.ReduceMean(x, axes)
    return y, mean, op.ReduceMean(op.Pow(op.Sub(x, mean), 2.0), axes)


@rules.reads("RmsNorm")
def rms_norm(op: Builder, x: Value, gamma: Value, *, epsilon: float) -> Value:
    """It reduces the axes that gamma has."""
    return op.RMSNormalization(x, gamma, axis=-gamma.rank, epsilon=epsilon)


@rules.reads("CommonLSTM")
def lstm(op: Builder, *operands: Value | None, direction: str, hidden_size: int) -> Sequence[Value]:
    return op.many("LSTM", 3, *operands, direction=direction, hidden_size=hidden_size)


@rules.reads("CommonGRU")
def gru(
    op: Builder,
    *operands: Value | None,
    direction: str,
    hidden_size: int,
    linear_before_reset: int,
    as_onnx: bool = False,
) -> Sequence[Value]:
    """ATC heeds neither linear_before_reset nor the direction `reverse`."""
    return op.many(
        "GRU",
        2,
        *operands,
        direction=direction if as_onnx or direction != "reverse" else "forward",
        hidden_size=hidden_size,
        linear_before_reset=linear_before_reset if as_onnx else 1,
    )
