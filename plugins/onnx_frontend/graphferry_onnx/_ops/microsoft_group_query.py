"""onnxruntime's GroupQueryAttention, whose cache may hold sequences of different lengths."""

import math

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Expr, Fact, Value
from graphferry.opset import Builder, OpRules, merge_heads, split_heads
from graphferry_onnx._ops._heads import rotated

rules = OpRules()

_OP = "com.microsoft.GroupQueryAttention"


@rules.facts(_OP)
def group_query_facts(
    query: Value, key: Value | None, *_: Value | None, num_heads: int, kv_num_heads: int
) -> list[Fact]:
    if query.rank != 3 or min(num_heads, kv_num_heads) < 1:
        raise InvalidModelError("its queries must have rank 3, and it must have heads")
    batch, length, hidden = query.shape
    width = hidden // (num_heads if key else num_heads + 2 * kv_num_heads)
    presents = [Fact(query.fact.type, (batch, kv_num_heads, Expr.unknown(), width)) for _ in range(2)]
    return [Fact(query.fact.type, (batch, length, num_heads * width)), *presents]


@rules.decomposes(_OP)
def group_query_attention(
    op: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,  # For operands that are refused.
) -> list[Value]:
    """`last` is the place of each sequence's last token. A first prompt may be padded beyond it."""
    if k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"} or sliding_window_cache:
        raise Unsupported("a cache that is quantized or slides is not supported")
    if key and value:
        q = split_heads(op, query, num_heads)
        k, v = split_heads(op, key, kv_num_heads), split_heads(op, value, kv_num_heads)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = op.many("Split", 3, split_heads(op, query, sum(counts)), counts, axis=1)
    length, total = op.dim(q, 2), op.Reshape(op.cast(total, ElementType.INT64), [])
    last = op.Reshape(op.cast(last, ElementType.INT64), [-1, 1])
    starts = op.Max(op.Sub(op.Add(last, 1), length), 0)
    places = op.Add(starts, op.Range(0, length, 1))
    if do_rotary:
        if not cos or not sin:
            raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
        if positions:  # A first prompt counts on from the very first of them.
            counted = op.Add(op.Slice(positions, [0, 0], [1, 1]), places)
            positions = op.Where(op.Equal(length, total), counted, positions)
        q, k = (rotated(op, x, cos, sin, positions or places, interleaved=rotary_interleaved) for x in (q, k))
    places = op.Unsqueeze(places, [1, 3])
    rows = op.Expand(places, op.Shape(k))
    presents = [_cached(op, past, new, rows, total) for past, new in [(past_key, k), (past_value, v)]]
    k, v = (op.Slice(x, [0], [total], [2]) for x in presents)

    visible = _visible(op, op.Range(0, op.dim(k, 2), 1), places, last, causal, local_window_size)
    bias = op.Where(visible, op.Slice(bias, [0], [total], [3]) if bias else op.constant(0, q.type), -math.inf)
    if sinks or smooth_softmax == 1:
        k, v, bias = _with_sinks(op, k, v, bias, sinks or op.constant([0], q.type))
    return [merge_heads(op, op.Attention(q, k, v, bias, scale=scale or None, softcap=softcap)), *presents]


def _cached(op: Builder, past: Value | None, new: Value, rows: Value, total: Value) -> Value:
    """The cache, grown to `total` rows if it has fewer, with the new elements in their `rows`."""
    cache = past or new
    grown = op.Pad(cache, [0, op.Max(op.Sub(total, op.dim(cache, 2)), 0)], None, [2])
    return op.ScatterElements(grown, rows, new, axis=2) if past else grown


def _visible(op: Builder, keys: Value, queries: Value, last: Value, causal: int, window: int) -> Value:
    """Which keys each query may see, from their places. A window counts the query's own."""
    last = op.Unsqueeze(last, [1, 3])
    visible = op.LessOrEqual(keys, op.Min(queries, last) if causal else last)
    return op.And(visible, op.Greater(keys, op.Sub(queries, window))) if window >= 0 else visible


def _with_sinks(op: Builder, k: Value, v: Value, bias: Value, sinks: Value) -> tuple[Value, Value, Value]:
    """A sink takes its share of the softmax and gives nothing back: it is a key whose value is zero."""
    k, v = (op.Pad(x, [0, 1], None, [2]) for x in (k, v))
    is_sink = op.Equal(op.Range(0, op.dim(k, 2), 1), op.dim(bias, 3))
    return k, v, op.Where(is_sink, op.Reshape(sinks, [-1, 1, 1]), op.Pad(bias, [0, 1], None, [3]))
