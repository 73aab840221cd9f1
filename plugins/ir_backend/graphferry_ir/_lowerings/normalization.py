"""Normalizations. Those that are not here decompose into patterns that the runtime fuses."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target, normal_axis

lowers = Lowerings()


def _standardized(ir: Target, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    wide = x if x.type is ElementType.DOUBLE else ir.op.cast(x, ElementType.FLOAT)
    y = ir.MVN(
        wide, ir.op.dims(axes), eps=epsilon, normalize_variance=True, eps_mode="INSIDE_SQRT", out=wide.fact
    )
    return ir.op.cast(y, x.type)


@lowers("BatchNormalization")
def batch_normalization(ir: Target, x: Value, *vectors: Value, epsilon: float, momentum: float) -> Value:
    if x.rank < 2 or any(vector.type is not x.type or vector.rank != 1 for vector in vectors):
        raise Unsupported("IR's batch normalization needs a channel axis, and vectors of the input's type")
    return ir.BatchNormInference(x, *vectors, epsilon=epsilon)


@lowers("InstanceNormalization")
def instance_normalization(ir: Target, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    if x.rank < 3:
        raise Unsupported("the input has no spatial axis")
    op, shape = ir.op, [1, -1, *[1] * (x.rank - 2)]
    y = _standardized(ir, x, range(2, x.rank), epsilon)
    return op.Add(op.Mul(y, op.Reshape(scale, shape)), op.Reshape(bias, shape))


@lowers("LayerNormalization")
def layer_normalization(
    ir: Target, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> Value:
    axes = [-1] if axis == -1 else range(normal_axis(axis, x.rank), x.rank)
    y = ir.op.Mul(_standardized(ir, x, axes, epsilon), scale)
    return y if bias is None else ir.op.Add(y, bias)


@lowers("LRN")
def lrn(ir: Target, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    if size % 2 == 0 or x.rank != 4 or x.type is not ElementType.FLOAT:
        raise Unsupported("IR's LRN is used for odd sizes on float32 images")
    return ir.LRN(x, [1], alpha=alpha, beta=beta, bias=bias, size=size)
