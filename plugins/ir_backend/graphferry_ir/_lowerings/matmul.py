"""Matrix products."""

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target

lowers = Lowerings()


@lowers("MatMul")
def matmul(ir: Target, a: Value, b: Value) -> Value:
    return ir.MatMul(a, b, transpose_a=False, transpose_b=False)


@lowers("Gemm")
def gemm(
    ir: Target,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    """MatMul transposes its own operands, so the weights are copied untouched."""
    if a.type.is_integer and not (alpha == int(alpha) and beta == int(beta)):
        raise Unsupported(f"{a.type} operands cannot be scaled by {alpha=}, {beta=}")

    def scaled(x: Value, factor: float) -> Value:
        return x if factor == 1 else ir.op.Mul(x, factor)

    product = ir.MatMul(a, b, transpose_a=bool(transA), transpose_b=bool(transB), out=ir.node.outputs[0].fact)
    if c is None or beta == 0:  # Skipped, not scaled: 0 * inf would give NaN.
        return scaled(product, alpha)
    return ir.op.Add(scaled(product, alpha), scaled(c, beta))
