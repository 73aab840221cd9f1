"""Matrix products, normalizations and recurrent layers."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Fact, Value
from graphferry.opset import known_dim, normal_axis
from graphferry_ge._format import QUANTIZED
from graphferry_ge._lowerings._sums import scaled_sums
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_FLOAT = ElementType.FLOAT
_GATES = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh")}


def _require(x: Value, *, ranks: Sequence[int] = (), stash_type: int = _FLOAT) -> None:
    """Leave to the decomposition what the fused op would do with less precision, or not at all."""
    if stash_type == ElementType.DOUBLE or (ranks and x.rank not in ranks):
        raise Unsupported(f"GE's fused op does not take {x.fact}")


def _quantized(ge: Ge, a: Value, b: Value, bias: Value | None = None, *, transposed: bool) -> Value | None:
    """The chip's own form of a product with quantized weights, if it has one."""
    if QUANTIZED not in b.rt_info:
        return None
    from graphferry_ge._lowerings._products import quantized_matmul

    return quantized_matmul(ge, a, b, bias, transposed=transposed)


@lowers("MatMul")
def matmul(ge: Ge, a: Value, b: Value) -> Value:
    op = ge.op
    if y := scaled_sums(ge, a, a.shape[-1]) or _quantized(ge, a, b, transposed=False):
        return y
    if b.fact.shape is not None and b.rank == 1:
        return op.Squeeze(op.MatMul(a, op.Unsqueeze(b, [1])), [-1])
    if a.fact.shape is not None and a.rank == 1:
        return op.Squeeze(op.MatMul(op.Unsqueeze(a, [0]), b), [-2])
    return ge.MatMulV2(a, b) if a.rank == b.rank == 2 else ge.BatchMatMulV2(a, b)


@lowers("Gemm")
def gemm(ge: Ge, a: Value, b: Value, c: Value | None = None, *, transA: int, transB: int) -> Value:
    """GE's products transpose their own operands, so the weights are copied untouched."""
    if not a.type.is_float or a.rank < 2 or b.rank != 2:
        raise Unsupported("GE's products take no vectors, and only floats")
    if not transA and (y := _quantized(ge, a, b, c, transposed=bool(transB))):
        return y
    is_bias = c is not None and c.fact.shape == (b.shape[not transB],)
    if a.rank == 2:
        product = ge.MatMulV2(a, b, c if is_bias else None, transpose_x1=transA, transpose_x2=transB)
    else:
        product = ge.BatchMatMulV2(a, b, c if is_bias else None, adj_x1=transA, adj_x2=transB)
    return product if c is None or is_bias else ge.op.Add(product, c)


@lowers("BatchNormalization")
def batch_norm(
    ge: Ge,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
) -> list[Value]:
    _require(x, ranks=[4])
    vectors = [ge.op.Reshape(vector, [-1]) for vector in (scale, bias, mean, variance)]
    facts = [None, *[Fact(_FLOAT, x.shape[1:2])] * 5]
    return [
        ge.many("BatchNorm", facts, x, *vectors, epsilon=epsilon, data_format="NCHW", is_training=False)[0]
    ]


@lowers("InstanceNormalization")
def instance_norm(ge: Ge, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    _require(x, ranks=[3, 4, 5])
    if x.rank == 3:
        image = ge.op.InstanceNormalization(ge.op.Unsqueeze(x, [2]), scale, bias, epsilon=epsilon)
        return ge.op.Squeeze(image, [2])
    facts, layout = _with_statistics(x, _kept(x, 2)), "NCHW" if x.rank == 4 else "NCDHW"
    return ge.many("InstanceNorm", facts, x, scale, bias, epsilon=epsilon, data_format=layout)[0]


@lowers("GroupNormalization")
def group_norm(
    ge: Ge, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int
) -> Value:
    _require(x, ranks=[4], stash_type=stash_type)
    if num_groups < 1 or known_dim(x, 1) % num_groups:
        raise Unsupported(f"the channels do not form {num_groups} groups")
    facts = _with_statistics(x, (x.shape[0] * num_groups,))
    return ge.many(
        "GroupNorm", facts, x, scale, bias, num_groups=num_groups, eps=epsilon, data_format="NCHW"
    )[0]


@lowers("LayerNormalization")
def layer_norm(
    ge: Ge, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> list[Value]:
    _require(x, stash_type=stash_type)
    op, axis = ge.op, normal_axis(axis, x.rank)
    if any(vector and vector.shape != x.shape[axis:] for vector in (scale, bias)):
        raise Unsupported("LayerNorm does not broadcast its parameters")
    results = ge.many(
        "LayerNorm",
        _with_statistics(x, _kept(x, axis)),
        x,
        scale,
        bias or op.Expand(op.constant(0, x.type), op.Shape(scale)),
        begin_norm_axis=axis,
        begin_params_axis=axis,
        epsilon=epsilon,
    )
    return [results[0]]


@lowers("RMSNormalization")
def rms_norm(ge: Ge, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    """The shape of GE's scale says which axes are reduced."""
    if ge.chip not in ("910B", "310P"):
        raise Unsupported("the 310B has no RmsNorm")
    _require(x, stash_type=stash_type)
    axis = normal_axis(axis, x.rank)
    if (scale.type, scale.shape) != (x.type, x.shape[axis:]):
        raise Unsupported("RmsNorm neither broadcasts nor converts its scale")
    return ge.many("RmsNorm", [None, Fact(_FLOAT, _kept(x, axis))], x, scale, epsilon=epsilon)[0]


@lowers("LRN")
def lrn(ge: Ge, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    _require(x, ranks=[4])
    if size < 1 or size % 2 == 0:
        raise Unsupported("GE's window is centred, so its size is odd")
    return ge.LRN(x, depth_radius=size // 2, alpha=alpha / size, beta=beta, bias=bias)


def _kept(x: Value, count: int) -> tuple[Dim, ...]:
    return x.shape[:count] + (1,) * (x.rank - count)


def _with_statistics(x: Value, shape: tuple[Dim, ...]) -> list[Fact | None]:
    return [None, Fact(x.type, shape), Fact(x.type, shape)]


@lowers("LSTM", "GRU")
def recurrent(
    ge: Ge,
    x: Value,
    w: Value,
    r: Value,
    *others: Value | None,
    activations: tuple[str, ...] | None,
    direction: str,
    hidden_size: int | None,
    linear_before_reset: int | None = None,
) -> Sequence[Value]:
    """GE's two have ONNX's operands, but only the usual activations, and no clipping or peepholes."""
    _require(x, ranks=[3])
    kind, directions = ge.node.op_type, {"forward": 1, "reverse": 1, "bidirectional": 2}.get(direction)
    if not directions or any(others[4:]):
        raise Unsupported(f"Common{kind} takes no peepholes, and no {direction=}")
    if activations and tuple(name.lower() for name in activations) != _GATES[kind] * directions:
        raise Unsupported(f"Common{kind} has only the usual activations")
    if kind == "GRU" and (not linear_before_reset or direction == "reverse"):
        raise Unsupported("ATC runs every CommonGRU with linear_before_reset, and none backwards alone")
    for weight in (w, r) if kind == "LSTM" else ():
        if not (weight.node and weight.fact.value):
            raise Unsupported("CommonLSTM needs constant weights")
        weight.node.rt_info["precise"] = True  # Compression would put a Cast in between.
    steps, batch, hidden = *x.shape[:2], known_dim(r, -1)
    states = [Fact(x.type, (directions, batch, hidden))] * (2 if kind == "LSTM" else 1)
    return ge.many(
        f"Common{kind}",
        [Fact(x.type, (steps, directions, batch, hidden)), *states],
        x,
        w,
        r,
        *others[:4],
        direction=direction,
        hidden_size=hidden,
        linear_before_reset=linear_before_reset and 1,
    )
