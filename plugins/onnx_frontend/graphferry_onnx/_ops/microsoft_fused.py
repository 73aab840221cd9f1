"""The fused ops that onnxruntime's optimisers write, and its own names for standard ops."""

from typing import Any

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, known_dim, normal_axis

rules = OpRules()

_MS = "com.microsoft."
# The activations that can be fused, and the attributes that their parameters stand for.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
# Ops that became standard, and the defaults of the attributes that were left behind.
_NAMESAKES: dict[str, dict[str, int]] = {
    "CausalConvWithState": {
        "channels_last": 0, "input_channel_offset": 0, "input_channels": 0, "ndim": 1,
        "state_channels_last": -1, "state_length": 0, "state_update_capacity": 0, "state_window": 0,
    },
    "GatherND": {},
    "LinearAttention": {"state_window": 0},
    "Trilu": {},
}  # fmt: skip


def _plus(op: Builder, x: Value, addend: Value | None) -> Value:
    return op.Add(x, addend) if addend else x


@rules.facts(*(_MS + name for name in "BiasAdd BiasGelu FastGelu Gelu QuickGelu RotaryEmbedding".split()))
def same_facts(x: Value, *_: Value | None) -> Fact:
    return x.fact.without_value()


@rules.decomposes(_MS + "Gelu", _MS + "BiasGelu")
def gelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    return op.Gelu(_plus(op, x, bias))


@rules.decomposes(_MS + "FastGelu")
def fast_gelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    return op.Gelu(_plus(op, x, bias), approximate="tanh")


@rules.decomposes(_MS + "GemmFastGelu")
def gemm_fast_gelu(op: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return fast_gelu(op, op.MatMul(x, weights), bias)


@rules.decomposes(_MS + "QuickGelu")
def quick_gelu(op: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return op.Swish(x, alpha=alpha)


@rules.decomposes(_MS + "BiasSplitGelu")
def bias_split_gelu(op: Builder, x: Value, bias: Value) -> Value:
    values, gates = op.many("Split", 2, op.Add(x, bias), axis=-1, num_outputs=2)
    return op.Mul(values, op.Gelu(gates))


@rules.decomposes(_MS + "BiasAdd")
def bias_add(op: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return op.Add(op.Add(x, bias), skip)


def _inverse_rms(op: Builder, x: Value, axis: int, epsilon: float) -> Value:
    x = op.cast(x, ElementType.FLOAT)
    mean = op.ReduceMean(op.Mul(x, x), range(normal_axis(axis, x.rank), x.rank))
    return op.Reciprocal(op.Sqrt(op.Add(mean, epsilon)))


@rules.decomposes("SimplifiedLayerNormalization", _MS + "SimplifiedLayerNormalization")
def simplified_layer_normalization(
    op: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value | None]:
    y = op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [y, _inverse_rms(op, x, axis, epsilon) if op.wants(1) else None]


@rules.facts(_MS + "SkipLayerNormalization", _MS + "SkipSimplifiedLayerNormalization")
def skip_normalization_facts(x: Value, *_: Value | None) -> list[Fact]:
    statistic = Fact(ElementType.FLOAT, None if x.fact.shape is None else (*x.shape[:-1], 1))
    return [x.fact.without_value(), statistic, statistic, x.fact.without_value()]


@rules.decomposes(_MS + "SkipLayerNormalization")
def skip_layer_normalization(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = op.Add(_plus(op, x, bias), skip)
    if op.wants(1) or op.wants(2):
        return [*op.many("LayerNormalization", 3, total, gamma, beta, epsilon=epsilon), total]
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total]


@rules.decomposes(_MS + "SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    op: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = op.Add(_plus(op, x, bias), skip)
    inverse = _inverse_rms(op, total, -1, epsilon) if op.wants(2) else None
    mean = op.ConstantOfShape(op.dims(op.Shape(x, end=-1), 1)) if op.wants(1) else None  # None is subtracted.
    return [op.RMSNormalization(total, gamma, epsilon=epsilon), mean, inverse, total]


@rules.decomposes(_MS + "EmbedLayerNormalization")
def embed_layer_normalization(
    op: Builder,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value | None]:
    positions = positions or op.Range(0, op.dim(tokens, 1), 1)
    total = op.Add(op.Gather(token_table, tokens), op.Gather(position_table, positions))
    if segments and segment_table:
        total = op.Add(total, op.Gather(segment_table, segments))
    if mask:
        lengths = op.ReduceSum(op.cast(op.Equal(mask, 1), ElementType.INT32), [1], keepdims=0)
    else:
        lengths = op.Expand(op.constant(0, ElementType.INT32), [op.dim(tokens, 0)])
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total]


@rules.decomposes(_MS + "GroupNorm", _MS + "SkipGroupNorm")
def group_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    if activation not in (0, 1) or (skip and not channels_last):
        raise Unsupported(f"{activation=} with {channels_last=} is not supported")
    if skip:
        x = op.Add(_plus(op, x, bias), op.Unsqueeze(skip, [1, 2]) if skip.rank == 2 else skip)
    y = op.Transpose(x, perm=(0, 3, 1, 2)) if channels_last else x
    y = op.GroupNormalization(
        y, op.cast(gamma, x.type), op.cast(beta, x.type), num_groups=groups, epsilon=epsilon
    )
    y = op.Swish(y) if activation else y
    return [op.Transpose(y, perm=(0, 2, 3, 1)) if channels_last else y, x]


def _parameters_of(activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATIONS:
        raise Unsupported(f"{activation=} is not supported")
    return _ACTIVATIONS[activation]


@rules.decomposes(_MS + "FusedConv")
def fused_conv(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **window: Any,
) -> Value:
    y = _plus(op, op.Conv(x, w, bias, **window), addend)
    if activation == "Clip":
        return op.Clip(y, *activation_params)
    if not activation:
        return y
    return op.call(activation, y, **dict(zip(_parameters_of(activation), activation_params, strict=False)))


@rules.decomposes(_MS + "NhwcConv")
def nhwc_conv(op: Builder, x: Value, w: Value, bias: Value | None = None, **window: Any) -> Value:
    x, w = (op.Transpose(v, perm=(0, v.rank - 1, *range(1, v.rank - 1))) for v in (x, w))
    return op.Transpose(op.Conv(x, w, bias, **window), perm=(0, *range(2, x.rank), 1))


@rules.decomposes(_MS + "FusedGemm")
def fused_gemm(
    op: Builder, a: Value, b: Value, c: Value | None = None, *, activation: str = "", **attributes: Any
) -> Value:
    given = {name: attributes.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    y = op.Gemm(a, b, c, **attributes)
    if not activation:
        return y
    return op.call(activation, y, **{name: given[name] for name in _parameters_of(activation)})


@rules.decomposes(_MS + "FusedMatMul", _MS + "TransposeMatMul")
def fused_matmul(
    op: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, rows_first: int) -> Value:
        axes = [*range(1, x.rank - 1), 0, x.rank - 1] if rows_first and x.rank > 2 else list(range(x.rank))
        if transposed:
            axes[-2:] = axes[-2:][::-1]
        return op.Transpose(x, perm=axes)

    product = op.MatMul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return product if alpha == 1 else op.Mul(product, alpha)


@rules.decomposes(*(_MS + name for name in _NAMESAKES))
def namesake(op: Builder, *operands: Value | None, **attributes: Any) -> tuple[Value, ...]:
    name = op.node.op_type
    for extra, default in _NAMESAKES[name].items():
        if (value := attributes.pop(extra, default)) != default:
            raise Unsupported(f"{extra}={value} is not supported")
    return op.many(name, len(op.node.outputs), *operands, **attributes)


@rules.decomposes(_MS + "GridSample")
def grid_sample(op: Builder, x: Value, grid: Value, *, mode: str = "bilinear", **attributes: Any) -> Value:
    return op.GridSample(x, grid, mode=mode.removeprefix("bi"), **attributes)


def _scalar(op: Builder, x: Value | None) -> Value | None:
    return x and op.Reshape(x, [])


@rules.decomposes(_MS + "Pad")
def pad(op: Builder, x: Value, pads: Value, value: Value | None = None, *, mode: str = "constant") -> Value:
    return op.Pad(x, op.Reshape(pads, [-1]), _scalar(op, value), mode=mode)


@rules.decomposes(_MS + "Range")
def range_(op: Builder, start: Value, limit: Value, delta: Value | None = None) -> Value:
    return op.Range(_scalar(op, start), _scalar(op, limit), _scalar(op, delta) or 1)


@rules.decomposes(_MS + "ExpandDims")
def expand_dims(op: Builder, x: Value, axis: Value) -> Value:
    if known_dim(axes := op.dims(axis), 0) != 1:
        raise InvalidModelError("it takes one axis")
    return op.Unsqueeze(x, axes)
