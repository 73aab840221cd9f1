"""The gates, stream mixers and position embeddings that onnxruntime fuses for recent language models."""

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, known_dim

rules = OpRules()

_MS = "com.microsoft."
_FLOAT = ElementType.FLOAT


def _normalized(op: Builder, x: Value, scale: Value | None, epsilon: float) -> Value:
    x = op.cast(x, _FLOAT)
    y = op.Div(x, op.Sqrt(op.Add(op.ReduceMean(op.Mul(x, x), [-1]), epsilon)))
    return op.Mul(y, op.cast(scale, _FLOAT)) if scale else y


def _grouped(op: Builder, x: Value, count: int) -> Value:
    """With its last axis cut into so many branches, unless the count is 0."""
    return (
        op.Reshape(x, [op.Shape(x, end=-1), count, op.Div(op.dim(x, -1), count)], allowzero=1) if count else x
    )


def _like(op: Builder, y: Value, x: Value) -> Value:
    return op.Reshape(op.cast(y, x.type), op.Shape(x), allowzero=1)


@rules.decomposes(_MS + "ScaledSiLU")
def scaled_silu(op: Builder, x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    return op.Swish(op.Mul(x, op.cast(scale, x.type) if scale else alpha))


@rules.decomposes(_MS + "GatedAdd")
def gated_add(op: Builder, x: Value, y: Value, gate: Value, weight: Value | None = None) -> Value:
    return op.Add(x, op.Mul(y, op.Sigmoid(op.MatMul(gate, weight)) if weight else gate))


@rules.decomposes(_MS + "GatedRMSNorm")
def gated_norm(
    op: Builder, x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    if activation not in ("sigmoid", "silu", "swish"):
        raise Unsupported(f"{activation=} is not supported")
    y = _like(op, _normalized(op, op.Reshape(x, [-1, op.dim(scale, 0)]), scale, epsilon), x)
    return op.Mul(y, op.Sigmoid(gate) if activation == "sigmoid" else op.Swish(gate))


@rules.decomposes(_MS + "BranchwiseRMSNorm")
def branchwise_norm(
    op: Builder, x: Value, scale: Value | None = None, *, num_branches: int = 0, epsilon: float = 1e-5
) -> Value:
    branches = _grouped(op, x, num_branches)
    return _like(
        op, _normalized(op, branches, scale and op.Reshape(scale, [-1, op.dim(branches, -1)]), epsilon), x
    )


@rules.decomposes(_MS + "EngramGate")
def engram_gate(
    op: Builder,
    key: Value,
    query: Value,
    value: Value,
    key_scale: Value,
    query_scale: Value,
    result_scale: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> list[Value]:
    products = op.Mul(_normalized(op, key, key_scale, epsilon), _normalized(op, query, query_scale, epsilon))
    dot = op.Div(op.ReduceSum(products, [-1]), op.Sqrt(op.cast(op.dim(key, -1), _FLOAT)))
    gate = op.Sigmoid(op.Mul(op.Sign(dot), op.Sqrt(op.Max(op.Abs(dot), 1e-6))))
    y = op.Mul(op.cast(gate, value.type), op.Unsqueeze(value, [2]))
    return [y, op.cast(_normalized(op, y, result_scale, epsilon), y.type)]


def _per_branch(op: Builder, mix: Value, branches: Value) -> Value:
    """Factors that broadcast over [..., branches, width]."""
    return op.cast(op.Reshape(mix, [op.Shape(branches, end=-1), -1]), branches.type)


@rules.decomposes(_MS + "HyperConnectionPreMix")
def pre_mix(
    op: Builder, streams: Value, mix: Value, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Value:
    branches = _grouped(op, streams, num_branches)
    return op.Mul(
        op.ReduceSum(op.Mul(branches, _per_branch(op, mix, branches)), [-2], keepdims=0), reduction_scale
    )


@rules.decomposes(_MS + "HyperConnectionPostMix")
def post_mix(
    op: Builder,
    streams: Value,
    block: Value,
    mix: Value,
    matrix: Value | None = None,
    *,
    num_branches: int = 0,
) -> Value:
    branches = _grouped(op, streams, num_branches)
    injected = op.Mul(_per_branch(op, mix, branches), op.Unsqueeze(block, [-2]))
    if matrix:
        perm = (*range(matrix.rank - 2), matrix.rank - 1, matrix.rank - 2)
        branches = op.MatMul(op.Transpose(op.cast(matrix, streams.type), perm=perm), branches)
    return _like(op, op.Add(branches, injected), streams)


@rules.decomposes(_MS + "LinearAttentionGate")
def linear_attention_gate(
    op: Builder, a: Value, bias: Value, scale: Value, b: Value | None = None
) -> list[Value | None]:
    decay = op.Mul(scale, op.Softplus(op.Add(op.cast(a, _FLOAT), bias)))
    return [op.cast(decay, a.type), b and op.Sigmoid(b)]


@rules.decomposes(_MS + "MRotaryEmbedding", defaults={"is_packed_batching": 0, "scale": 1.0})
def multimodal_rotary_embedding(
    op: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: tuple[int, ...],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """Each frequency takes its position from one of three streams: time, height or width."""
    half = rotary_embedding_dim // 2 or known_dim(cos, 1)
    if len(mrope_section) != 3 or sum(mrope_section) != half or mrope_layout not in (0, 1):
        raise InvalidModelError(f"{mrope_section=} with {mrope_layout=} does not divide {half} frequencies")
    columns, streams = np.arange(half), np.repeat(np.arange(3), mrope_section)
    if mrope_layout:
        streams = np.where(columns < 3 * np.take(mrope_section, columns % 3), columns % 3, 0)
    rows = op.Transpose(op.Gather(positions, streams), perm=(1, 2, 0))
    places = op.Add(op.Mul(rows, known_dim(cos, 1)), columns)
    cos, sin = (op.Gather(op.Reshape(table, [-1]), places) for table in (cos, sin))
    heads = None if x.rank == 4 else num_heads or known_dim(x, 2) // (2 * half)
    return op.RotaryEmbedding(
        x, cos, sin, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=2 * half
    )
