"""Matrix products."""

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._fusions import columns_share_scales, fenced, meets_channels

lowers = Lowerings()


@lowers("MatMul")
def matmul(ir: Target, a: Value, b: Value) -> Value:
    if a.fact.shape and a.shape[-1] == 0:  # The CPU device would leave the result unwritten.
        raise Unsupported
    if _confuses_channels(a, b, ir.node.outputs[0]):
        # Gather keeps the ops apart; the runtime would undo a Squeeze or a Reshape.
        return ir.op.Gather(ir.op.MatMul(ir.op.Unsqueeze(a, [1]), b), 0, axis=1)
    if groups := _groups_to_spell_out(a, b):
        a = ir.op.Expand(a, [groups, 1, 1])
    product, result = _product(ir, a, b), ir.node.outputs[0]
    shape = result.fact.shape or (1,)
    is_batched = len(shape) > 4 and len(b.fact.static_shape or ()) != 2
    if (
        (is_batched or not isinstance(shape[-1], int))
        and result.type.is_float
        and meets_channels(result, axis=-1)
    ):
        return fenced(ir, product)  # With a constant for each column fused in, it would give no result.
    return product


def _product(ir: Target, a: Value, b: Value, turns_a: int = 0, turns_b: int = 0) -> Value:
    if columns_share_scales(b, is_transposed=bool(turns_b)):
        b = fenced(ir, b)  # Kept compressed, its scales would be taken to run along the other axis.
    return ir.MatMul(a, b, transpose_a=bool(turns_a), transpose_b=bool(turns_b), out=ir.node.outputs[0].fact)


def _confuses_channels(a: Value, b: Value, product: Value) -> bool:
    """After weights meet four or more axes of a dynamic shape, the CPU device fuses axis 1 as the last."""
    is_dynamic = len(a.fact.shape or ()) > 3 and a.fact.static_shape is None and a.shape[1] != 1
    return is_dynamic and len(b.fact.static_shape or ()) == 2 and meets_channels(product)


def _groups_to_spell_out(a: Value, b: Value) -> int:
    """The CPU device does not broadcast rows of a dynamic shape against a stack of weights."""
    rows, stack = a.fact.shape, b.fact.static_shape
    if not rows or not stack or len(stack) != 3 or len(rows) not in (2, 3) or a.fact.static_shape:
        return 0
    return stack[0] if stack[0] > 1 and rows[:-2] != stack[:1] else 0


@lowers("Gemm")
def gemm(ir: Target, a: Value, b: Value, c: Value | None = None, *, transA: int, transB: int) -> Value:
    """MatMul transposes its own operands, so the weights are copied untouched."""
    if 0 in (a.fact.shape or ()) or _confuses_channels(a, b, ir.node.outputs[0]):
        raise Unsupported  # It becomes a standard MatMul, whose lowering mends these.
    product = _product(ir, a, b, transA, transB)
    return product if c is None else ir.op.Add(product, c)
