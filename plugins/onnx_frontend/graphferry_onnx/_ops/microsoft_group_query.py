"""onnxruntime's GroupQueryAttention, whose cache may hold sequences of different lengths."""

import math

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Expr, Fact, Node, Value
from graphferry.opset import Builder, OpRules, merge_heads, split_heads
from graphferry_onnx._ops._heads import rotated
from graphferry_onnx._read.translate import STATED_SHAPE

rules = OpRules()

_OP = "com.microsoft.GroupQueryAttention"


@rules.facts(_OP)
def group_query_facts(
    query: Value,
    key: Value | None,
    value: Value | None = None,
    past: Value | None = None,
    *_: Value | None,
    num_heads: int,
    kv_num_heads: int,
    node: Node,
) -> list[Fact]:
    if query.rank != 3 or min(num_heads, kv_num_heads) < 1:
        raise InvalidModelError("its queries must have rank 3, and it must have heads")
    batch, length, hidden = query.shape
    width = hidden // (num_heads if key else num_heads + 2 * kv_num_heads)
    rows = [past.shape[2] if past and _is_buffer(node, past) else Expr.unknown() for _ in range(2)]
    presents = [Fact(query.fact.type, (batch, kv_num_heads, count, width)) for count in rows]
    return [Fact(query.fact.type, (batch, length, num_heads * width)), *presents]


def _is_buffer(node: Node, past: Value) -> bool:
    """Whether the file says that a cache of fixed size comes out as it went in, so that it never grows."""
    shape = past.fact.static_shape
    return bool(shape) and any(y.rt_info.get(STATED_SHAPE) == shape for y in node.outputs[1:3])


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
    q_gain: Value | None = None,
    k_gain: Value | None = None,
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
    kv_cache_bit_width: int = 0,  # For a quantized cache, which is refused.
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> list[Value | None]:
    """Add the new keys and values to the cache, and attend to all that it holds.

    `last` is the place of each sequence's last token. A first prompt may be padded beyond it.
    A layer that borrows another's cache has no keys and values of its own: their length is 0.
    """
    if k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Unsupported("a quantized cache is not supported")
    if sliding_window_cache and "own_cache" not in op.node.rt_info:
        raise Unsupported("a cache that slides is supported only with --stateful or --to genai")
    if key and value:
        q = split_heads(op, query, num_heads)
        k, v = split_heads(op, key, kv_num_heads), split_heads(op, value, kv_num_heads)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = op.many("Split", 3, split_heads(op, query, sum(counts)), counts, axis=1)
    if q_gain and k_gain:
        q = op.RMSNormalization(q, q_gain, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = op.RMSNormalization(k, k_gain, epsilon=k_norm_epsilon or qk_norm_epsilon)
    elif q_gain or k_gain:
        raise InvalidModelError("q_norm_weight and k_norm_weight go together")
    length, total = op.dim(q, 2), op.Reshape(op.cast(total, ElementType.INT64), [])
    last = op.Reshape(op.cast(last, ElementType.INT64), [-1, 1])

    def for_keys(x: Value) -> Value:
        return x if k.shape[2] == q.shape[2] else op.Slice(x, [0], [op.dim(k, 2)], [1])

    places = op.Add(op.Max(op.Sub(op.Add(last, 1), length), 0), op.Range(0, length, 1))
    if do_rotary:
        if not cos or not sin:
            raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
        if positions:  # A first prompt counts on from the very first of them.
            counted = op.Add(op.Slice(positions, [0, 0], [1, 1]), places)
            positions = op.Where(op.Equal(length, total), counted, positions)
        q = rotated(op, q, cos, sin, positions or places, interleaved=rotary_interleaved)
        k = rotated(op, k, cos, sin, for_keys(positions or places), interleaved=rotary_interleaved)
    rows = op.Expand(op.Unsqueeze(for_keys(places), [1, 3]), op.Shape(k))
    presents = [_cached(op, past, new, rows, total) for past, new in [(past_key, k), (past_value, v)]]
    is_fixed = past_key is not None and isinstance(past_key.shape[2], int) and not bias
    if past_key and is_fixed and presents[0].shape[2] == past_key.shape[2] and not total.fact.value:
        (k, v), keys = presents, op.Range(0, op.dim(past_key, 2), 1)
    elif past_key and is_fixed and not total.fact.value:
        # The cache may grow, but the shapes in attention need not depend on that.
        keys = _places_beside(op, op.dim(past_key, 2), for_keys(places), last)
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)
    else:
        k, v = (op.Slice(x, [0], [total], [2]) for x in presents)
        keys = op.Range(0, op.dim(k, 2), 1)

    visible = _visible(op, keys, op.Unsqueeze(places, [1, 3]), last, causal, local_window_size)
    bias = op.Where(visible, op.Slice(bias, [0], [total], [3]) if bias else op.constant(0, q.type), -math.inf)
    if sinks or smooth_softmax == 1:
        k, v, bias = _with_sinks(op, k, v, bias, sinks or op.constant([0], q.type))
    return [merge_heads(op, op.Attention(q, k, v, bias, scale=scale or None, softcap=softcap)), *presents]


def _cached(op: Builder, past: Value | None, new: Value, rows: Value, total: Value) -> Value:
    """The cache, grown to `total` rows if it has fewer, with the new elements in their `rows`."""
    cache = past or new
    if not past or not _is_buffer(op.node, past):
        cache = op.Pad(cache, [0, op.Max(op.Sub(total, op.dim(cache, 2)), 0)], None, [2])
    return op.ScatterElements(cache, rows, new, axis=2) if past and new.shape[2] != 0 else cache


def _places_beside(op: Builder, size: Value, places: Value, last: Value) -> Value:
    """The places of a cache's rows and then of the new keys. A row that is not in use lies beyond `last`."""
    rows, beyond = op.Range(0, size, 1), op.Add(last, 1)
    old = op.Where(op.Less(rows, op.Sub(beyond, op.dim(places, 1))), rows, beyond)
    return op.Unsqueeze(op.Concat(old, places, axis=1), [1, 2])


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
