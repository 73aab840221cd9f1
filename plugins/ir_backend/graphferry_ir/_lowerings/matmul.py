"""Matrix products."""

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._workarounds._codes import is_dequantized, prevent_int8_propagation
from graphferry_ir._workarounds._walks import columns_share_scales, meets_channels, with_fusion_barrier

lowers = Lowerings()


@lowers("MatMul")
def matmul(ir: Target, a: Value, b: Value) -> Value:
    if a.fact.shape and a.shape[-1] == 0:  # The CPU device would leave the result unwritten.
        raise Unsupported
    if groups := _groups_to_spell_out(a, b):
        a = ir.op.Expand(a, [groups, 1, 1])
    return _product(ir, a, b)


def _product(ir: Target, a: Value, b: Value, turns_a: int = 0, turns_b: int = 0) -> Value:
    result = ir.node.outputs[0]
    if columns_share_scales(b, is_transposed=bool(turns_b)):
        b = with_fusion_barrier(
            ir, b
        )  # Kept compressed, its scales would be taken to run along the other axis.
    elif is_dequantized(b):
        a, b = (
            with_fusion_barrier(ir, a),
            with_fusion_barrier(ir, b),
        )  # Without VNNI, the int8 kernel overflows on two activations.
    elif len(a.fact.shape or ()) == 1:
        a = prevent_int8_propagation(ir, a)  # The int8 kernel would give a vector's product an axis too many.
    product = ir.MatMul(a, b, transpose_a=bool(turns_a), transpose_b=bool(turns_b), out=result.fact)
    return (
        with_fusion_barrier(ir, product)
        if _confuses_channels(a, b, result) or _loses_columns(b, result)
        else product
    )


def _confuses_channels(a: Value, b: Value, product: Value) -> bool:
    """After weights meet four or more axes of a dynamic shape, the CPU device fuses axis 1 as the last."""
    is_dynamic = len(a.fact.shape or ()) > 3 and a.fact.static_shape is None and a.shape[1] != 1
    return is_dynamic and len(b.fact.static_shape or ()) == 2 and meets_channels(product)


def _loses_columns(b: Value, product: Value) -> bool:
    """With a constant for each column fused in, a product of five axes or of free width gives no result."""
    shape = product.fact.shape or (1,)
    is_batched = len(shape) > 4 and len(b.fact.static_shape or ()) != 2
    is_at_risk = product.type.is_float and (is_batched or not isinstance(shape[-1], int))
    return is_at_risk and meets_channels(product, axis=-1)


def _groups_to_spell_out(a: Value, b: Value) -> int:
    """The CPU device does not broadcast rows of a dynamic shape against a stack of weights."""
    rows, stack = a.fact.shape, b.fact.static_shape
    if not rows or not stack or len(stack) != 3 or len(rows) not in (2, 3) or a.fact.static_shape:
        return 0
    return stack[0] if stack[0] > 1 and rows[:-2] != stack[:1] else 0


@lowers("Gemm")
def gemm(ir: Target, a: Value, b: Value, c: Value | None = None, *, transA: int, transB: int) -> Value:
    """MatMul transposes its own operands, so the weights are copied untouched."""
    if 0 in (a.fact.shape or ()):
        raise Unsupported  # It becomes a standard MatMul, whose lowering mends this.
    product = _product(ir, a, b, transA, transB)
    return product if c is None else ir.op.Add(product, c)
