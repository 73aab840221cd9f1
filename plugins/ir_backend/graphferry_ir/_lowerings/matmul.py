"""Matrix products."""

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target

lowers = Lowerings()


@lowers("MatMul")
def matmul(ir: Target, a: Value, b: Value) -> Value:
    return ir.becomes("MatMul", a, b, transpose_a=False, transpose_b=False)


@lowers("Gemm")
def gemm(ir: Target, a: Value, b: Value, c: Value | None = None, *, transA: int, transB: int) -> Value:
    """MatMul transposes its own operands, so the weights are copied untouched."""
    product = ir.MatMul(a, b, transpose_a=bool(transA), transpose_b=bool(transB), out=ir.node.outputs[0].fact)
    return product if c is None else ir.op.Add(product, c)
