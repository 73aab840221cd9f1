"""Fuses softmax(scale * Q @ K.T + mask) @ V into Attention.

The scores may be scaled, capped, masked, cast and regrouped in any order that means the same. Heads may
have an axis of their own, share one with the batch, or have two.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_dim, size_of
from graphferry.opset._standard.attention import masked_attention
from graphferry.passes._fusion.views import deepest_view, unscaled
from graphferry.rewrite import Pattern, PatternBuilder, Rewrites, Term

_MAX_STEPS = 12
HIDES = -9000.0
"""A score this far below the greatest of its row has no weight at all."""
_ABSORBS = -1e30  # Adding a score does not change it, so even a row that is all hidden keeps its weights.


def _weighted_sum(p: PatternBuilder, scores: Term, axis: Term, guarded: Term, weights: Term, v: Term) -> Term:
    softmax = p.through(["Cast"], p.Softmax(scores, axis=p.either(axis, None)))
    zeroed = p.Where(p.IsNaN(guarded), 0, p.bind(guarded, softmax))
    return p.MatMul(p.bind(weights, p.through(["Cast", "Reshape"], p.either(zeroed, softmax))), v)  # type: ignore[no-any-return]


_PRODUCT = Pattern(lambda p, q, k: p.MatMul(q, k))
_STEP = Pattern(
    lambda p, x, term, shown, hidden, fill: p.either(
        p.call(["Add", "Sub"], x, term),
        p.Where(shown, x, fill),
        p.Where(hidden, fill, x),
        p.Max(x, fill),
        p.call(["Cast", "Reshape", "Tanh"], x, ...),
    )
)


class _Step(NamedTuple):
    """A node between the product of queries and keys and the softmax."""

    result: Value
    operands: dict[str, Any]

    def masks(self) -> dict[str, Value]:
        """The operands that are broadcast against the scores."""
        return {name: x for name, x in self.operands.items() if name in ("term", "shown", "hidden", "fill")}


def _fusions(in_decoder: bool) -> Rewrites:
    rewrites = Rewrites()

    @rewrites.replaces(_weighted_sum)
    def fuse_attention(
        op: Builder, scores: Value, axis: int | None, guarded: Value | None, weights: Value, v: Value
    ) -> Value:
        """Softmax(scores(Q @ K.T)) @ V  ->  Attention."""
        found = _trace(scores, HIDES if in_decoder else _ABSORBS, _MAX_STEPS)
        if not found or axis not in (None, -1, scores.rank - 1):
            raise Unsupported("the softmax is not over a product of queries and keys")
        return _attention(op, *found, weights, v, bool(guarded), in_decoder)

    return rewrites


fuse_attention = _fusions(in_decoder=False)
fuse_decoder_attention = _fusions(in_decoder=True)
"""For a decoder, whose tokens always see themselves, and whose shapes are then taken from its inputs."""


def _trace(y: Value, ceiling: float, budget: int) -> tuple[Value, list[_Step]] | None:
    """The product that `y` is made from, and the steps from there. A fill must not be above `ceiling`."""
    if _PRODUCT.match(y):
        return y, []
    scaled = unscaled(y)
    ways: list[Mapping[str, Any]] = (
        [{"x": scaled[0], "factor": scaled[1]}] if scaled else [m.bindings for m in _STEP.matches(y)]
    )
    for operands in ways if budget else ():
        x, fill = operands["x"], operands.get("fill")
        if fill and (fill.fact.uniform is None or fill.fact.uniform > ceiling):
            continue
        if x.type.is_float and _is_private(x, True) and (found := _trace(x, ceiling, budget - 1)):
            return found[0], [*found[1], _Step(y, dict(operands))]
    return None


def _is_private(x: Value, shapes_aside: bool) -> bool:
    """Whether only the next step reads a value, so that fusing does not compute it twice."""
    others = ("IsNaN", "Shape") if shapes_aside else ("IsNaN",)
    return not x.is_output and sum(node.op not in others for node in x.consumers) == 1


def _attention(
    op: Builder, product: Value, steps: list[_Step], weights: Value, v: Value, guarded: bool, in_decoder: bool
) -> Value:
    q, k = filter(None, product.node.inputs if product.node else [])
    stages = [product, *(step.result for step in steps)]
    tail = [weights]
    while tail[-1] is not stages[-1] and (node := tail[-1].node):
        tail.append(node.inputs[2 if node.op == "Where" else 0] or weights)
    if not all(_is_private(x, in_decoder) for x in stages + tail):
        raise Unsupported("its scores or weights are used elsewhere")
    if not all(x.type.is_float and x.type.bits >= 16 for x in stages + tail):
        raise Unsupported("its scores or weights are rounded")
    for x in stages + tail:
        if x.node and x.node.op == "Reshape" and x.node.inputs[0].shape[-2:] != x.shape[-2:]:  # type: ignore[union-attr]
            raise Unsupported("its scores may be regrouped across queries or keys")
    if any(_may_enlarge(mask, step.operands["x"]) for step in steps for mask in step.masks().values()):
        raise Unsupported("its mask may be larger than its scores")
    type = max((x.type for x in (q, v, *stages, *tail)), key=lambda type: type.bits)
    heads = _count_heads(q, stages, in_decoder)
    queries = deepest_view(_by_head(op, q, q, heads))
    keys = deepest_view(_by_head(op, k, q, heads), transposed=True)
    values = deepest_view(_by_head(op, v, weights, heads))
    if queries.shape[1] != heads or keys.shape[1] != values.shape[1]:
        raise Unsupported("its queries, keys and values do not have matching heads")

    bias, scale, softcap = _mask(op, steps, heads, type)
    if bias and bias.shape[-1:] in ((), (1,)):  # Attention would take it for a mask that is too short.
        bias = op.Expand(bias, [op.dim(k, -1)])
    operands = [op.cast(view.build(op, view.source), type) for view in (queries, keys, values)]
    y = masked_attention(op, operands, bias, scale * queries.factor * keys.factor, softcap, guarded=guarded)
    y = op.cast(y if values.factor == 1 else op.Mul(y, values.factor), v.type)
    if weights.rank == 4:
        return y
    middle = [known_dim(weights, axis) for axis in range(1, weights.rank - 2)]
    return op.Reshape(y, op.dims(-1, middle, op.dim(y, 2), known_dim(y, 3)))


def _count_heads(q: Value, stages: list[Value], in_decoder: bool) -> int:
    """The number of heads of the queries. With rank 3, a neighbour of rank 4 must show it."""
    if q.rank in (4, 5):
        return int(size_of(known_dim(q, axis) for axis in range(1, q.rank - 2)))  # type: ignore[arg-type]
    source = q
    while (scaled := unscaled(source)) is not None:
        source = scaled[0]
    deepest = (source.node.inputs[0] if source.node and source.node.op == "Reshape" else None) or source
    for x in [*stages, *[deepest] * (deepest.shape[-2:] == q.shape[-2:])] if q.rank == 3 else ():
        if x.rank == 4:
            return known_dim(x, 1)
    if q.rank == 3 and in_decoder:
        return 1
    raise Unsupported("it has no heads")


def _by_head(op: Builder, x: Value, partner: Value, heads: int) -> Value:
    """An operand with rank 4. `partner` is the left operand of its MatMul, whose heads it may share."""
    pairs = list(zip(x.shape[:-2], partner.shape[:-2], strict=False))
    if x.rank != partner.rank or (pairs[0][0] == 1) != (pairs[0][1] == 1):
        raise Unsupported("a batch may be broadcast")
    if any(b == 1 and a != 1 for a, b in pairs) or (x.rank == 4 and partner.shape[1] != heads):
        raise Unsupported("the queries' heads may be broadcast")
    if x.rank == 4:
        return x
    if x.rank == 5:
        if known_dim(partner, 1) * known_dim(partner, 2) != heads:
            raise Unsupported("its heads are regrouped")
        x = op.Expand(x, [known_dim(partner, 1), known_dim(partner, 2), 1, 1])
    return op.Reshape(x, op.dims(-1, heads, op.dim(x, -2), op.dim(x, -1)))


def _mask(
    op: Builder, steps: list[_Step], heads: int, type: ElementType
) -> tuple[Value | None, float, float]:
    """What the steps add to the scores, the factor of the scores, and their cap or 0."""
    bias, scale, softcap = None, 1.0, 0.0
    for step in steps:
        result, operands = step
        kind = result.node.op if result.node else ""
        masks = {name: _aligned(op, x, operands["x"], heads) for name, x in step.masks().items()}
        if factor := operands.get("factor"):
            scale, softcap = scale * factor, softcap * factor
            bias = bias and op.Mul(bias, factor)
        elif kind == "Tanh":
            if bias or softcap:
                raise Unsupported("its scores are capped after they are masked")
            softcap = 1.0
        elif "term" in operands:
            term = op.cast(masks["term"], type)
            term = op.Neg(term) if kind == "Sub" else term
            bias = op.Add(bias, term) if bias else term
        elif "fill" in operands:
            rest, fill = bias or op.constant(0, type), op.constant(operands["fill"].fact.uniform, type)
            if kind == "Max":
                bias = bias and op.Max(bias, fill)
            elif "shown" in operands:
                bias = op.Where(masks["shown"], rest, fill)
            else:
                bias = op.Where(masks["hidden"], fill, rest)
    return bias, scale, softcap


def _may_enlarge(mask: Value, scores: Value) -> bool:
    """Whether a mask has more axes than the scores, or may spread one of their axes of size 1."""
    pairs = zip(reversed(scores.shape), reversed(mask.shape), strict=False)
    return mask.rank > scores.rank or any(a == 1 and b != 1 for a, b in pairs)


def _aligned(op: Builder, mask: Value, scores: Value, heads: int) -> Value:
    """A mask that applied to `scores`, as it applies to scores of rank 4."""
    shape = (1,) * (scores.rank - mask.rank) + mask.shape
    if mask.rank <= 2 or (scores.rank == 4 and scores.shape[1] == heads):
        return mask
    if scores.rank == 3 and (shape[0] in (1, scores.shape[0]) or heads == 1):
        count = 1 if shape[0] == 1 else heads
    elif (
        scores.rank == 5 and shape[1:3] in ((1, 1), scores.shape[1:3]) and size_of(scores.shape[1:3]) == heads
    ):
        count = 1 if shape[1:3] == (1, 1) else heads
    else:
        raise Unsupported("its mask does not follow its heads")
    return op.Reshape(mask, op.dims(-1, count, op.dim(mask, -2), op.dim(mask, -1)))
