"""Matrix products."""

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Dim, Fact, Node, Value
from graphferry.opset import Builder, OpRules, broadcast, size_of
from graphferry.opset._shapes import same_dim

rules = OpRules()


@rules.facts("MatMul")
def matmul_facts(a: Value, b: Value) -> Fact:
    left, right = a.shape, b.shape
    if not left or not right:
        raise InvalidModelError("an operand is a scalar")
    same_dim(left[-1], right[-2:][0], "the inner dims")
    return Fact(a.fact.type, broadcast(left[:-2], right[:-2]) + left[-2:-1] + right[1:][-1:])


@rules.cost("MatMul")
def matmul_cost(a: Value, b: Value, *, node: Node) -> Dim:
    return size_of(node.outputs[0].shape) * same_dim(a.shape[-1], b.shape[-2:][0], "the inner dims")


@rules.facts("Gemm")
def gemm_facts(a: Value, b: Value, c: Value | None = None, *, transA: int, transB: int) -> Fact:
    if not a.rank or b.rank != 2:
        raise InvalidModelError("A must not be a scalar, and B must be a matrix")
    left = a.shape[:-2] + a.shape[-2:][::-1] if transA else a.shape
    depth, columns = b.shape[::-1] if transB else b.shape
    same_dim(left[-1], depth, "the inner dims")
    shape = (*left[:-1], columns)
    if c is not None and c.fact.shape is not None:
        broadcast(shape, c.shape)
    return Fact(a.fact.type, shape)


@rules.cost("Gemm")
def gemm_cost(a: Value, b: Value, c: Value | None = None, *, transB: int, node: Node) -> Dim:
    return size_of(node.outputs[0].shape) * b.shape[1 if transB else 0]


@rules.decomposes("Gemm")
def gemm(
    op: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    if a.type.is_integer and not (alpha == int(alpha) and beta == int(beta)):
        raise Unsupported(f"{a.type} operands cannot be scaled by {alpha=}, {beta=}")
    if transA and a.rank > 1:
        a = op.Transpose(a, perm=(*range(a.rank - 2), a.rank - 1, a.rank - 2))
    product = op.MatMul(a, op.Transpose(b, perm=(1, 0)) if transB else b)
    product = product if alpha == 1 else op.Mul(product, alpha)
    if c is None or beta == 0:  # Skipped, not scaled: 0 * inf would give NaN.
        return product
    return op.Add(product, c if beta == 1 else op.Mul(c, beta))
