"""Products, reductions, normalizations and attention."""

import math

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_ints, normal_axes
from graphferry_ir._ops._rules import Ints, IrRules, chosen, number, rearranged, scalar

rules = IrRules()

_REDUCTIONS = {f"Reduce{kind}": f"Reduce{kind}" for kind in "L1 L2 Max Mean Min Prod Sum".split()}
_REDUCTIONS |= {"ReduceLogicalAnd": "ReduceMin", "ReduceLogicalOr": "ReduceMax"}


def _flipped(op: Builder, x: Value) -> Value:
    """`x` with its last two axes swapped."""
    perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return rearranged(op, x, lambda x: op.Transpose(x, perm=perm)) if x.rank > 1 else x


@rules.reads("MatMul")
def matmul(op: Builder, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if transpose_a and b.rank == 1:  # onnxruntime would fuse the Transpose into a product that is wrong.
        return op.MatMul(b, a)
    return op.MatMul(_flipped(op, a) if transpose_a else a, _flipped(op, b) if transpose_b else b)


@rules.reads("Einsum")
def einsum(op: Builder, *operands: Value, equation: str) -> Value:
    return op.Einsum(*operands, equation=equation)


@rules.reads(*_REDUCTIONS)
def reduce(op: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    """With no axes nothing is reduced."""
    name, known = _REDUCTIONS[op.node.op_type], axes.ints()
    if axes.fact.shape == (0,):
        return op.Abs(x) if name in ("ReduceL1", "ReduceL2") else x
    if known and x.fact.shape is not None:
        return op.call(name, x, sorted({normal_axes([a], x.rank)[0] for a in known}), keepdims=int(keep_dims))
    return op.call(name, x, op.dims(axes), keepdims=int(keep_dims), noop_with_empty_axes=int(not known))


@rules.reads("SoftMax", "LogSoftmax")
def softmax(op: Builder, x: Value, *, axis: int = 1) -> Value:
    return op.call(op.node.op_type.replace("Max", "max"), x, axis=axis)


@rules.reads("MVN")
def mvn(
    op: Builder,
    x: Value,
    axes: Value | None = None,
    *,
    eps: float,
    normalize_variance: bool,
    eps_mode: str = "inside_sqrt",
    across_channels: bool = False,
    reduction_axes: Ints = (),
) -> Value:
    """Before opset 6 the axes are attributes."""
    if reduction_axes and sorted(reduction_axes) != list(range(2 - across_channels, x.rank)):
        raise Unsupported("its reduction_axes contradict across_channels")
    along = op.dims(axes or range(2 - across_channels, x.rank))
    is_inside = chosen("eps_mode", eps_mode, {"inside_sqrt": True, "outside_sqrt": False})
    if along.fact.shape == (0,):
        raise Unsupported("it has no axes")
    if normalize_variance and is_inside and along.fact.value and x.fact.shape:
        known = sorted(normal_axes(known_ints(along), x.rank))
        sizes = [size for size in x.shape[known[0] :] if isinstance(size, int)]
        if known == list(range(known[0], x.rank)) and len(sizes) == len(known) == 1:
            return op.LayerNormalization(x, op.Expand(op.constant(1, x.type), sizes), epsilon=eps)
        if known == list(range(2, x.rank)) and isinstance(channels := x.shape[1], int):
            ones, zeros = (op.Expand(op.constant(k, x.type), [channels]) for k in (1, 0))
            return op.InstanceNormalization(x, ones, zeros, epsilon=eps)
    centred = op.Sub(x, op.ReduceMean(x, along))
    if not normalize_variance:
        return centred
    variance = op.ReduceMean(op.Mul(centred, centred), along)
    return op.Div(centred, op.Sqrt(op.Add(variance, eps)) if is_inside else op.Add(op.Sqrt(variance), eps))


@rules.reads("BatchNormInference")
def batch_norm(op: Builder, *operands: Value, epsilon: float, opset: int) -> Value:
    """Before opset 5 the data is the third operand."""
    order = (0, 1, 2, 3, 4) if opset >= 5 else (2, 0, 1, 3, 4)
    return op.BatchNormalization(*(operands[k] for k in order), epsilon=epsilon)


@rules.reads("GroupNormalization")
def group_norm(op: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float) -> Value:
    return op.GroupNormalization(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@rules.reads("NormalizeL2")
def normalize_l2(op: Builder, x: Value, axes: Value, *, eps: float, eps_mode: str) -> Value:
    if not known_ints(axes):
        raise Unsupported("it has no axes")
    guard = chosen("eps_mode", eps_mode, {"add": "Add", "max": "Max"})
    return op.Div(x, op.Sqrt(op.call(guard, op.ReduceSumSquare(x, op.dims(axes)), eps)))


@rules.reads("GRN")
def grn(op: Builder, x: Value, *, bias: float) -> Value:
    return op.Div(x, op.Sqrt(op.Add(op.ReduceSumSquare(x, [1]), bias)))


@rules.reads("LRN")
def lrn(op: Builder, x: Value, axes: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    along = sorted(normal_axes(known_ints(axes), x.rank))
    if size % 2 == 0 or along not in ([1], list(range(2, x.rank))):
        raise Unsupported("its window must have an odd size, and run along the channels or over the image")
    if along == [1]:
        return op.LRN(x, alpha=alpha, beta=beta, bias=bias, size=size)
    window = {"kernel_shape": [size] * len(along), "pads": [size // 2] * 2 * len(along)}
    mean = op.AveragePool(op.Mul(x, x), count_include_pad=1, **window)
    return op.Div(x, op.Pow(op.Add(op.Mul(mean, alpha), bias), op.constant(beta, x.type)))


@rules.reads("ScaledDotProductAttention")
def attention(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    scale: Value | None = None,
    *,
    causal: bool = False,
) -> Value:
    """The mask counts only if it is not causal."""
    if causal or (mask and mask.fact.shape == () and mask.type.is_float and mask.fact.uniform == 0):
        mask = None
    if mask and mask.type is ElementType.BOOL:
        mask = op.Where(mask, op.constant(0, q.type), -math.inf)
    if scale is None:
        scale = op.cast(op.Reciprocal(op.Sqrt(op.Cast(op.dim(q, -1), to=ElementType.FLOAT))), q.type)
    is_plain = q.rank == k.rank == v.rank == 4 and q.shape[1] == k.shape[1] == v.shape[1]
    if is_plain and scale.fact.value and (not causal or q.shape[2] == k.shape[2]):
        return op.call(
            "graphferry.DotProductAttention", q, k, v, mask, scale=number(scale), causal=int(causal)
        )
    scores = op.MatMul(op.Mul(q, scalar(op, scale)), _flipped(op, k))
    if causal:
        rows, columns = (op.Range(0, op.dim(x, -2), 1) for x in (q, k))
        scores = op.Where(
            op.Greater(columns, op.Unsqueeze(rows, [1])), np.array(-np.inf, q.type.dtype), scores
        )
    return op.MatMul(op.Softmax(op.Add(scores, mask) if mask else scores, axis=-1), v)
