"""onnxruntime's attention ops, in terms of the standard Attention and RotaryEmbedding."""

import math
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import Builder, OpRules, known_dim, merge_heads, split_heads
from graphferry_onnx._ops._heads import rotated
from graphferry_onnx._ops._integers import matmul_to_float

rules = OpRules()

_MS = "com.microsoft."
_INT64 = ElementType.INT64
_FILTER = -10000.0


def _refuse_unless_default(**settings: object) -> None:
    for name, value in settings.items():
        if value:
            raise Unsupported(f"{name} is not supported")


def _kept_keys(op: Builder, mask: Value, batch: Value, total: Value) -> Value:
    """A padding mask as booleans of rank 4. A vector holds where sequences end, then maybe start."""
    if mask.rank in (2, 3):
        return op.Unsqueeze(op.Greater(mask, 0), [1, 2] if mask.rank == 2 else [1])
    count, rows = mask.shape[0] if mask.rank else 0, batch.ints()
    if mask.rank != 1 or (isinstance(count, int) and rows and count not in (rows[0], 2 * rows[0])):
        raise Unsupported(f"a mask of shape {list(mask.shape)} is not supported")
    both = op.Slice(op.Pad(op.cast(mask, _INT64), [0, batch]), [0], [op.Mul(batch, 2)])
    ends, starts = op.many("Split", 2, op.Reshape(both, [2, -1, 1, 1, 1]), num_outputs=2)
    keys = op.Range(0, total, 1)
    return op.Squeeze(op.And(op.Less(keys, ends), op.GreaterOrEqual(keys, starts)), [0])


def _attend(
    op: Builder,
    operands: list[Value],
    pasts: list[Value | None],
    mask: Value | None,
    bias: Value | None,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
) -> list[Value]:
    """The result, by token, and the present keys and values, from operands by head."""
    q, k, _ = operands
    total = op.Add(op.dim(k, 2), op.dim(pasts[0], 2)) if pasts[0] else op.dim(k, 2)
    if mask:
        kept = _kept_keys(op, mask, op.dim(q, 0), total)
        penalty = op.Where(kept, op.constant(0, q.type), mask_filter_value)
        if mask.rank == 2 and bounds(mask.shape[1])[0] <= 1:  # One column stands for all keys.
            penalty = op.Expand(penalty, [total])
        bias = op.Add(bias, penalty) if bias else penalty
    if unidirectional and q.shape[2] != k.shape[2]:  # The last query sees all keys, however many.
        queries, last = op.Unsqueeze(op.Range(0, op.dim(q, 2), 1), [1]), op.Sub(op.dim(q, 2), 1)
        earlier = op.LessOrEqual(op.Range(0, total, 1), op.Add(queries, op.Sub(total, op.dim(k, 2))))
        visible = op.Or(earlier, op.Equal(queries, last))
        bias, unidirectional = op.Where(visible, bias or op.constant(0, q.type), -math.inf), 0
    y, *presents = op.many(
        "Attention", 3, *operands, bias, *pasts, is_causal=unidirectional, scale=scale or None
    )
    return [merge_heads(op, y), *presents]


def _self_attention(
    op: Builder,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **settings: Any,
) -> list[Value | None]:
    _refuse_unless_default(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    sizes = qkv_hidden_sizes or [known_dim(projected, 2) // 3] * 3
    operands = [split_heads(op, x, num_heads) for x in op.many("Split", 3, projected, sizes, axis=2)]
    y, *presents = _attend(
        op, operands, [past and op.Gather(past, k) for k in (0, 1)], mask, bias, **settings
    )
    return [y, op.Concat(*(op.Unsqueeze(x, [0]) for x in presents), axis=0) if op.wants(1) else None]


@rules.decomposes(_MS + "Attention")
def attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    **settings: Any,
) -> list[Value | None]:
    projected = op.MatMul(x, weights)
    return _self_attention(
        op, op.Add(projected, bias) if bias else projected, mask, past, score_bias, **settings
    )


@rules.decomposes(_MS + "QAttention")
def quantized_attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **settings: Any,
) -> list[Value | None]:
    projected = matmul_to_float(op, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(op, projected, mask, past, None, **settings)


@rules.decomposes(_MS + "MultiHeadAttention")
def multi_head_attention(
    op: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    **settings: Any,
) -> list[Value]:
    def unpacked(x: Value, count: int) -> list[Value]:
        return [op.Reshape(op.Gather(x, k, axis=3), [0, 0, -1]) for k in range(count)]

    if key and value:
        given = [query, key, value]
    else:
        given = [query, *unpacked(key, 2)] if key else unpacked(query, 3)
    operands = []
    for k, x in enumerate(given):
        if bias and x.rank == 3:  # Keys and values that come by head have had theirs.
            start = op.Mul(op.dim(given[0], 2), k)
            x = op.Add(x, op.Slice(bias, [start], [op.Add(start, op.dim(x, 2))]))
        operands.append(split_heads(op, x, num_heads) if x.rank == 3 else x)
    if not (past_length and past_key and past_value):
        return _attend(op, operands, [past_key, past_value], mask, score_bias, **settings)
    buffers = past_key, past_value  # Only their beginning is filled, and they keep their length.
    pasts: list[Value | None] = [op.Slice(buffer, [0], op.dims(past_length), [2]) for buffer in buffers]
    y, *filled = _attend(op, operands, pasts, mask, score_bias, **settings)
    rests = (op.Slice(buffer, [op.dim(filled[0], 2)], [2**31 - 1], [2]) for buffer in buffers)
    return [y, *(op.Concat(*parts, axis=2) for parts in zip(filled, rests, strict=True))]


@rules.decomposes(_MS + "RotaryEmbedding")
def rotary_embedding(
    op: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    _refuse_unless_default(scale=scale != 1, is_packed_batching=is_packed_batching)
    half = rotary_embedding_dim // 2 or known_dim(cos, 1)
    cos, sin = (op.Slice(table, [0], [half], [1]) for table in (cos, sin))
    if positions.rank < 2:  # The position of the first token.
        positions = op.Add(op.Reshape(positions, [1, 1]), op.Range(0, op.dim(x, -2), 1))
    if x.rank == 4:
        return rotated(op, x, cos, sin, positions, interleaved=interleaved)
    heads = num_heads if rotary_embedding_dim else known_dim(x, 2) // (2 * half)
    return rotated(op, x, cos, sin, positions, interleaved=interleaved, num_heads=heads)
