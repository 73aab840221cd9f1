"""Attention, once the toolkit has reduced it to what the runtime's kernel does."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value, bounds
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


@lowers("graphferry.DecoderMask")
def decoder_mask(
    ir: Target, visible: Value, keys: Value, queries: Value, *, window: int, slopes: tuple[float, ...]
) -> Value:
    """Spell a window or ALiBi as paged attention looks for it. It ignores any other spelling.

    The layers that change nothing here are parts of those patterns.
    """
    if bool(window) == bool(slopes):
        raise Unsupported("the runtime has no pattern for it")
    op, numpy = ir.op, {"auto_broadcast": "numpy"}
    hidden = op.constant(-65504.0)
    if slopes:
        places = op.Reshape(op.cast(keys, ElementType.FLOAT), [1, 1, -1])
        bias = ir.Multiply(op.Reshape(op.constant(slopes), [1, -1, 1]), places, **numpy)  # In this order.
        for shape in [len(slopes), 1, -1], [1, len(slopes), 1, -1]:
            bias = ir.Reshape(bias, shape, special_zero=False)
        return ir.Select(op.Not(visible), hidden, bias, out=ElementType.FLOAT, **numpy)
    true = op.constant(True)
    near = ir.Greater(keys, ir.Add(queries, -window, **numpy), out=ElementType.BOOL, **numpy)
    near = ir.BitwiseAnd(ir.BitwiseAnd(true, near, **numpy), true, **numpy)
    shown = ir.BitwiseAnd(ir.BitwiseAnd(true, near, **numpy), visible, **numpy)
    shown = ir.Broadcast(shown, [1, 1, 1, 1], mode="bidirectional")
    bias = ir.Select(shown, 0.0, hidden, out=ElementType.FLOAT, **numpy)
    return ir.Slice(bias, [0], [2**31 - 1], [1], [3])
