"""Attention, and rotary position embeddings."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Dim, ElementType, Fact, Graph, Node, Value
from graphferry.graph._runtime_info import Mark
from graphferry.opset import Builder, OpRules, known_dim, merge_heads, size_of, split_heads
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard._heads import repeat_heads

rules = OpRules()

DOT_PRODUCT = "graphferry.DotProductAttention"
"""What is left of Attention once heads, caches and masks are dealt with; backends have kernels for it.

It is softmax(scale * Q @ K.T + bias) @ V, over operands of rank 4 with equal numbers of heads. With
`causal` there is no bias, and there are as many queries as keys.
"""
_END = 2**63 - 1
_WHOLE_MASK, _UNGUARDED = "whole_mask", "unguarded_rows"


def masked_attention(
    op: Builder, operands: Sequence[Value], bias: Value | None, scale: float, softcap: float, *, guarded: bool
) -> Value:
    """An Attention whose mask is known to cover all keys, which spares its decomposition some work.

    Unless it is `guarded`, a row that sees no key need not give zeros.
    """
    y = op.Attention(*operands, bias, scale=scale, softcap=softcap or None)
    if y.node:
        y.node.rt_info |= dict.fromkeys([_WHOLE_MASK] if guarded else [_WHOLE_MASK, _UNGUARDED], Mark())
    return y


def _by_head(x: Value, heads: int | None) -> tuple[Dim, ...]:
    """The shape of an operand as [batch, heads, length, width]."""
    if x.rank == 4:
        return x.shape
    if x.rank != 3 or not heads or heads < 0:
        raise InvalidModelError("its operands must have rank 4, or rank 3 and a stated number of heads")
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads


@rules.facts("Attention")
def attention_facts(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    *_: Value | None,
    q_num_heads: int | None,
    kv_num_heads: int | None,
) -> list[Fact]:
    batch, heads, length, width = _by_head(q, q_num_heads)
    keys, values = _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    same_dim(width, keys[3], "the widths of queries and keys")
    total = keys[2] + (_by_head(past_key, None)[2] if past_key else 0)
    shape = (batch, heads, length, values[3]) if q.rank == 4 else (batch, length, heads * values[3])
    return [
        Fact(q.fact.type, shape),
        Fact(k.fact.type, (*keys[:2], total, keys[3])),
        Fact(v.fact.type, (*values[:2], total, values[3])),
        Fact(q.fact.type, (batch, heads, length, total)),
    ]


@rules.cost("Attention")
def attention_cost(q: Value, k: Value, v: Value, *others: Value | None, node: Node) -> Dim:
    heads = {name: node.attributes.get(name) for name in ("q_num_heads", "kv_num_heads")}
    y, keys, _, _ = attention_facts(q, k, v, *others, **heads)
    return (size_of(q.shape) + size_of(y.shape or ())) * (keys.shape or ())[2]


@rules.decomposes("Attention")
def attention(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    is_causal: int,
    left_window_size: int,
    right_window_size: int,
    softcap: float,
    softmax_precision: int | None,
    qk_matmul_output_mode: int,
) -> list[Value | None]:
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise InvalidModelError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise InvalidModelError("qk_matmul_output_mode or a window size is out of range")
    merged = q.rank == 3
    if merged:
        q, k, v = (split_heads(op, x, n) for x, n in [(q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)])
    if past_key and past_value:
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)
    present, v = [k, v], op.cast(v, q.type)
    q, scale = _scaled(op, q, scale)

    left, right = left_window_size, 0 if is_causal else right_window_size
    fused = softcap <= 0 and not op.wants(3) and softmax_precision in (None, q.type, ElementType.FLOAT)
    may_hide_all = bool(mask or lengths or left >= 0)
    triangular = fused and right == 0 and not may_hide_all and not past_key and q.shape[2] == k.shape[2]
    bias = None if triangular else _bias(op, q, k, mask, _visible(op, q, k, past_key, lengths, left, right))

    def zero_if_all_hidden(rows: Value) -> Value:
        if not may_hide_all or _UNGUARDED in op.node.rt_info:
            return rows
        seen = op.cast(op.Greater(bias, -math.inf), ElementType.FLOAT)
        return op.Where(op.Greater(op.ReduceMax(seen, [-1]), 0), rows, 0)

    if fused:
        y, stage = zero_if_all_hidden(_grouped_product(op, q, k, v, bias, scale, triangular)), None
    else:
        k, v = _for_each_query_head(op, k, q), _for_each_query_head(op, v, q)
        scores = _scores(op, q, k, scale)
        capped = op.Mul(op.Tanh(op.Div(scores, softcap)), softcap) if softcap > 0 else scores
        biased = op.Add(capped, bias) if bias else capped
        weights = op.Softmax(op.cast(biased, ElementType(softmax_precision or q.type)))
        weights = zero_if_all_hidden(op.cast(weights, q.type))
        y, stage = op.MatMul(weights, v), [scores, capped, biased, weights][qk_matmul_output_mode]
    return [merge_heads(op, y) if merged else y, *present, stage]


def with_plain_operands(op: Builder) -> list[Value | None]:
    """Rebuild the Attention that is being replaced so that it has operands of rank 4, a bias and no more."""
    q, k, v, mask, past_key, past_value, lengths = (*op.node.inputs, None, None, None, None)[:7]
    given = op.node.attributes.get
    if not q or not k or not v or op.wants(3) or (past_key is None) != (past_value is None):
        raise Unsupported("its scores are used")
    merged, groups = q.rank == 3, given("kv_num_heads")
    if merged:
        q, k, v = (split_heads(op, x, n) for x, n in [(q, given("q_num_heads")), (k, groups), (v, groups)])
    if past_key and past_value:
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)
    right = 0 if given("is_causal") else given("right_window_size", -1)
    bias = _bias(op, q, k, mask, _visible(op, q, k, past_key, lengths, given("left_window_size", -1), right))
    q, scale = _scaled(op, q, given("scale"))
    y = masked_attention(op, [q, k, op.cast(v, q.type)], bias, scale, given("softcap", 0.0), guarded=True)
    return [merge_heads(op, y) if merged else y, k, v]


def _grouped_product(
    op: Builder, q: Value, k: Value, v: Value, bias: Value | None, scale: float, causal: bool
) -> Value:
    """Heads that share their keys become one longer head, which spares a decoder copies of its cache."""
    heads, groups, bias_heads = q.shape[1], k.shape[1], bias.shape[1] if bias else 1
    shared = isinstance(heads, int) and isinstance(groups, int) and 0 < groups < heads and not heads % groups
    if causal or not shared or bias_heads != 1:
        k, v = _for_each_query_head(op, k, q), _for_each_query_head(op, v, q)
        return op.call(DOT_PRODUCT, q, k, v, bias, scale=scale, causal=int(causal))
    members, length = known_dim(q, 1) // known_dim(k, 1), op.dim(q, 2)
    if bias and bias.shape[2] != 1:
        bias = bias if bias.shape[2] == q.shape[2] else op.Expand(bias, [length, 1])
        bias = op.Tile(bias, [1, 1, members, 1])
    batch = op.dim(q, 0)
    stacked = op.Reshape(q, [batch, groups, op.Mul(length, members), op.dim(q, 3)], allowzero=1)
    y = op.call(DOT_PRODUCT, stacked, k, v, bias, scale=scale, causal=0)
    return op.Reshape(y, [batch, heads, length, op.dim(v, 3)], allowzero=1)


def _for_each_query_head(op: Builder, x: Value, q: Value) -> Value:
    if q.shape[1] == x.shape[1]:
        return x
    heads, groups = q.shape[1], x.shape[1]
    if isinstance(heads, int) and isinstance(groups, int) and (not groups or heads % groups):
        raise InvalidModelError(f"{heads} heads of queries cannot share {groups} of keys")
    return repeat_heads(op, x, op.dim(q, 1))


def _scaled(op: Builder, q: Value, scale: float | None) -> tuple[Value, float]:
    """The queries, and the factor that their scores still need."""
    if scale is not None:
        return q, scale
    if isinstance(width := q.shape[3], int):
        return q, max(width, 1) ** -0.5
    return op.Div(q, op.Sqrt(op.cast(op.dim(q, 3), q.type))), 1.0


def _scores(op: Builder, q: Value, k: Value, scale: float) -> Value:
    """The queries are scaled first, so that a product of float16 operands does not overflow."""
    return op.MatMul(q if scale == 1 else op.Mul(q, scale), op.Transpose(k, perm=(0, 1, 3, 2)))


def _visible(
    op: Builder, q: Value, k: Value, past: Value | None, lengths: Value | None, left: int, right: int
) -> Value | None:
    """Which keys each query may see for where it stands, or None for all of them."""
    if left < 0 and right < 0 and not lengths:
        return None
    keys = op.Range(0, op.dim(k, 2), 1)
    queries = op.Unsqueeze(op.Range(0, op.dim(q, 2), 1), [1])
    conditions = []
    if past:
        queries = op.Add(queries, op.dim(past, 2))
    if lengths:
        lengths = op.Reshape(lengths, [-1, 1, 1, 1])
        queries = op.Add(queries, op.Sub(lengths, op.dim(q, 2)))
        conditions.append(op.Less(keys, lengths))
    if left >= 0:
        conditions.append(op.GreaterOrEqual(keys, op.Sub(queries, left)))
    if right >= 0:
        conditions.append(op.LessOrEqual(keys, op.Add(queries, right) if right else queries))
    return functools.reduce(op.And, conditions)


def _bias(op: Builder, q: Value, k: Value, mask: Value | None, visible: Value | None) -> Value | None:
    """What is added to the scores, with rank 4. Keys that a mask is too short for are hidden."""
    bias = zero = op.constant(0, q.type)
    if mask:
        bias = op.Where(mask, zero, -math.inf) if mask.type is ElementType.BOOL else op.cast(mask, q.type)
        if mask.rank and mask.shape[-1] != k.shape[2] and _WHOLE_MASK not in op.node.rt_info:
            missing = op.Sub(op.dim(k, 2), op.dim(mask, -1))
            bias = op.Pad(bias, [0, missing], -math.inf, [-1])
    elif not visible:
        return None
    if visible:
        bias = op.Where(visible, bias, -math.inf)
    return op.Unsqueeze(bias, range(4 - bias.rank)) if bias.rank < 4 else bias


@rules.facts(DOT_PRODUCT)
def dot_product_facts(q: Value, k: Value, v: Value, bias: Value | None = None) -> Fact:
    return Fact(q.fact.type, (*q.shape[:3], v.shape[3]))


@rules.decomposes(DOT_PRODUCT)
def dot_product(
    op: Builder, q: Value, k: Value, v: Value, bias: Value | None = None, *, scale: float, causal: int
) -> Value:
    if causal:
        bias = _bias(op, q, k, None, _visible(op, q, k, None, None, -1, 0))
    scores = _scores(op, q, k, scale)
    return op.MatMul(op.Softmax(op.Add(scores, bias) if bias else scores), v)


DECODER_MASK = "graphferry.DecoderMask"
"""The bias of a decoder's attention, for backends whose runtimes must recognise its window or slopes.

It hides a key unless `visible` is true and, with a `window`, the key is one of that many that end at the
query. `keys` and `queries` are their places. With `slopes`, each head adds slope * place, which is ALiBi.
"""
HIDDEN = -65504.0
"""The bias of a hidden key. It is finite in every precision in which a device may compute."""


@rules.decomposes(DECODER_MASK)
def decoder_mask(
    op: Builder, visible: Value, keys: Value, queries: Value, *, window: int, slopes: tuple[float, ...]
) -> Value:
    if window:
        visible = op.And(visible, op.Greater(keys, op.Sub(queries, window)))
    if not slopes:
        return op.Where(visible, op.constant(0.0), HIDDEN)
    by_head = op.Reshape(op.constant(slopes), [-1, 1, 1])
    return op.Where(visible, op.Mul(op.cast(keys, ElementType.FLOAT), by_head), HIDDEN)


@rules.decomposes("ai.onnx.preview.FlexAttention", at_once=True)
def flex_attention(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    *captured: Value,
    scale: float | None,
    score_mod: Graph | None,
    prob_mod: Graph | None,
    softmax_precision: int | None,
) -> Value:
    """Expanded at once, since only then do the nodes of its subgraphs get their facts."""
    if not score_mod and not prob_mod:
        return op.Attention(q, k, v, scale=scale, softmax_precision=softmax_precision)
    precision = ElementType(softmax_precision or (q.type if q.type.bits >= 32 else ElementType.FLOAT))
    k, v = _for_each_query_head(op, k, q), _for_each_query_head(op, v, q)
    q, scale = _scaled(op, q, scale)
    scores = op.cast(_scores(op, q, k, scale), precision)
    weights = _modified(op, prob_mod, op.Softmax(_modified(op, score_mod, scores, captured)), captured)
    return op.cast(op.MatMul(weights, op.cast(v, precision)), v.type)


def _modified(op: Builder, body: Graph | None, x: Value, captured: tuple[Value, ...]) -> Value:
    """What a subgraph makes of `x`. Its nodes are built again, in the graph outside."""
    if body is None:
        return x
    if len(body.inputs) != 1 + len(captured) or len(body.outputs) != 1:
        raise InvalidModelError("score_mod and prob_mod must each have one input and one output")
    twins = dict(zip(body.inputs, [x, *captured], strict=True))
    for node in body:
        attributes: dict[str, Any] = {
            name: value.copy() if isinstance(value, Graph) else value
            for name, value in node.attributes.items()
        }
        operands = [value and twins[value] for value in node.inputs]
        results = op.many(node.op, len(node.outputs), *operands, captures=node.captures, **attributes)
        twins.update(zip(node.outputs, results, strict=True))
    return op.cast(twins[body.outputs[0]], x.type)


@rules.facts("RotaryEmbedding")
def rotary_embedding_facts(x: Value, *_: Value | None) -> Fact:
    return x.fact.without_value()


@rules.decomposes("RotaryEmbedding")
def rotary_embedding(
    op: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Value:
    width = _by_head(x, num_heads)[3]
    half = rotary_embedding_dim // 2 or (width // 2 if isinstance(width, int) else known_dim(cos, -1))
    same_dim(half, cos.shape[-1], "the numbers of rotated pairs and of their angles")
    heads = x if x.rank == 4 else op.Reshape(x, [0, 0, num_heads, width if isinstance(width, int) else -1])
    is_partial = rotary_embedding_dim and width != 2 * half
    turned = op.Slice(heads, [0], [2 * half], [3]) if is_partial else heads
    if positions:
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    if cos.rank not in (2, 3):
        raise Unsupported("its angles must have the shape [batch, length, pairs]")
    cos, sin = (op.Unsqueeze(table, [-3 if x.rank == 4 else -2]) for table in (cos, sin))

    if interleaved:
        a, b = (op.Slice(turned, [start], [2 * half], [3], [2]) for start in (0, 1))
        parts = [op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(a, sin), op.Mul(b, cos))]
        y = op.Reshape(op.Concat(*(op.Unsqueeze(part, [4]) for part in parts), axis=4), [0, 0, 0, 2 * half])
    else:  # As transformers spells it, which is what runtimes have a kernel for.
        a, b = op.Slice(turned, [0], [half], [3]), op.Slice(turned, [half], [_END], [3])
        cos, sin = op.Concat(cos, cos, axis=-1), op.Concat(sin, sin, axis=-1)
        y = op.Add(op.Mul(turned, cos), op.Mul(op.Concat(op.Neg(b), a, axis=-1), sin))
    if is_partial:
        y = op.Concat(y, op.Slice(heads, [2 * half], [_END], [3]), axis=-1)
    return y if x.rank == 4 else op.Reshape(y, [0, 0, op.dim(x, 2)])
