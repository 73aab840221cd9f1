"""Attention, once the toolkit has reduced it to what the runtime's kernel does."""

from graphferry.errors import Unsupported
from graphferry.graph import Value, bounds
from graphferry.opset import Lowerings, Target

lowers = Lowerings()


@lowers("graphferry.DotProductAttention")
def dot_product_attention(
    ir: Target, q: Value, k: Value, v: Value, bias: Value | None = None, *, scale: float, causal: int
) -> Value:
    if any(bounds(dim)[1] == 0 for x in (q, k, v) for dim in x.shape):
        raise Unsupported("the runtime's kernel cannot take an empty operand")
    width = q.shape[3]
    if isinstance(width, int) and scale == width**-0.5:
        return ir.ScaledDotProductAttention(q, k, v, *[bias] if bias else [], causal=bool(causal))
    bias = bias or ir.scalar(0, like=q)  # The scale comes after it.
    return ir.ScaledDotProductAttention(q, k, v, bias, ir.scalar(scale, like=q), causal=bool(causal))
