"""Linear attention, as a loop over the tokens."""

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import Builder, OpRules, known_dim, split_heads
from graphferry.opset._standard._heads import repeat_heads

rules = OpRules()

_FLOAT = ElementType.FLOAT
# Whether each rule takes a decay, and whether it takes a rate.
_UPDATE_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@rules.decomposes("LinearAttention")
def linear_attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int,
    scale: float,
    update_rule: str,
    chunk_size: int,  # A hint that changes no result.
) -> list[Value | None]:
    if update_rule not in _UPDATE_RULES:
        raise Unsupported(f"{update_rule=} is not supported")
    if _UPDATE_RULES[update_rule] != (bool(decay), bool(beta)):
        raise InvalidModelError(f"decay and beta do not fit {update_rule=}")
    heads = v_num_heads or kv_num_heads
    if min(q_num_heads, kv_num_heads, heads) < 1 or q_num_heads % kv_num_heads or heads % kv_num_heads:
        raise InvalidModelError("its numbers of heads do not fit together")
    batch, length = op.dim(query, 0), op.dim(query, 1)
    may_be_empty = bounds(query.shape[1])[0] < 1

    def by_head(x: Value, count: int) -> Value:
        """A last token of zeros changes no state. It gives the loop a turn when there is no other."""
        x = op.cast(x, _FLOAT)
        return split_heads(op, op.Pad(x, [0, 0, 0, 0, 1, 0]) if may_be_empty else x, count)

    q, k, v = by_head(query, q_num_heads), by_head(key, kv_num_heads), by_head(value, heads)
    if v_num_heads:
        q, k = repeat_heads(op, q, op.constant(heads)), repeat_heads(op, k, op.constant(heads))
    key_width, value_width = known_dim(k, 3), known_dim(v, 3)
    q = op.Mul(q, scale or key_width**-0.5)
    gates = decay and op.Exp(by_head(decay, heads))
    rates = beta and by_head(beta, known_dim(beta, 2))
    keeps_states = op.wants(2)

    def step(op: Builder, token: Value, state: Value) -> list[Value]:
        def at(x: Value, new_axis: int) -> Value:
            return op.Unsqueeze(op.Gather(x, token, axis=2), [new_axis])

        update = at(v, 2)
        if gates:
            state = op.Mul(state, at(gates, 3))
        if rates:
            update = op.Mul(op.Sub(update, op.MatMul(at(k, 2), state)), at(rates, 2))
        state = op.Add(state, op.Mul(at(k, 3), update))
        readers = op.Reshape(op.Gather(q, token, axis=2), [0, heads, known_dim(q, 1) // heads, key_width])
        return [state, op.MatMul(readers, state), *([state] if keeps_states else [])]

    def by_batch(rows: Value) -> Value:
        rows = op.Slice(rows, [0], [length], [0]) if may_be_empty else rows
        return op.Transpose(rows, perm=(1, 0, 2, 3, 4))

    state_type = (past or query).type
    initial = past or op.Expand(op.constant(0.0), [batch, heads, key_width, value_width])
    final, outputs, *states = op.loop(op.Max(length, 1), [op.cast(initial, _FLOAT)], step)
    y = op.Reshape(by_batch(outputs), [batch, length, known_dim(q, 1) * value_width], allowzero=1)
    trajectory = op.cast(by_batch(states[0]), state_type) if states else None
    return [op.cast(y, query.type), op.cast(final, state_type), trajectory]
