"""Matrix products and determinants."""

from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Dim, ElementType, Fact, Node, Value
from graphferry.opset import Builder, OpRules, broadcast, known_dim, size_of
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard._numbers import working_type

rules = OpRules()

_MAX_SIDE = 64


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


@rules.evaluates("MatMul")
def matmul_values(a: Array, b: Array) -> Any:
    if a.itemsize == 2:
        a, b = a.astype(np.float32), b.astype(np.float32)
    return a @ b


@rules.decomposes("MatMul")
def empty_matmul(op: Builder, a: Value, b: Value) -> Value:
    """With no inner dim it is all zeros, and sums over that dim give them their shape."""
    if a.shape[-1] != 0:
        raise Unsupported
    keepdims = int(a.rank > 1 and b.rank > 1)
    rows = op.ReduceSum(a, [-1], keepdims=keepdims)
    return op.Mul(rows, op.ReduceSum(b, [-min(b.rank, 2)], keepdims=keepdims))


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
    """The factors come off first, which leaves a plain Gemm for a backend that transposes for free."""
    if a.type.is_integer and not (alpha == int(alpha) and beta == int(beta)):
        raise Unsupported(f"{a.type} operands cannot be scaled by {alpha=}, {beta=}")
    if alpha == beta == 1:
        if transA and a.rank > 1:
            a = op.Transpose(a, perm=(*range(a.rank - 2), a.rank - 1, a.rank - 2))
        product = op.MatMul(a, op.Transpose(b, perm=(1, 0)) if transB else b)
    else:
        product = op.Gemm(a, b, transA=transA, transB=transB)
    product = product if alpha == 1 else op.Mul(product, alpha)
    if c is None or beta == 0:  # Skipped, not scaled: 0 * inf would give NaN.
        return product
    return op.Add(product, c if beta == 1 else op.Mul(c, beta))


@rules.facts("GroupedMatMul")
def grouped_facts(x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int) -> Fact:
    if (x.rank, weights.rank, groups.rank) != (2, 3, 2):
        raise InvalidModelError("the input, the weights and the indices must have the ranks 2, 3 and 2")
    depth, columns = weights.shape[:0:-1] if transB else weights.shape[1:]
    same_dim(x.shape[1], depth, "the inner dims")
    return Fact(x.fact.type, (same_dim(x.shape[0], groups.shape[0], "the rows"), groups.shape[1], columns))


@rules.cost("GroupedMatMul")
def grouped_cost(x: Value, *_: Value | None, node: Node) -> Dim:
    return size_of(node.outputs[0].shape) * x.shape[1]


@rules.decomposes("GroupedMatMul")
def grouped(
    op: Builder, x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int
) -> Value:
    """Every row meets every group, since gathering the weights would copy a whole matrix for each row."""
    products = op.MatMul(x, op.Transpose(weights, perm=(0, 2, 1)) if transB else weights)
    rows = op.dim(x, 0)
    places = op.Add(op.Mul(op.cast(groups, ElementType.INT64), rows), op.Unsqueeze(op.Range(0, rows, 1), [1]))
    chosen = op.Gather(op.Flatten(products, axis=2), places, axis=0)
    return chosen if bias is None else op.Add(chosen, op.Gather(bias, groups, axis=0))


@rules.facts("Det")
def determinant_facts(x: Value) -> Fact:
    if x.rank < 2:
        raise InvalidModelError("the input is not a matrix")
    same_dim(x.shape[-2], x.shape[-1], "the sides of the matrix")
    return Fact(x.fact.type, x.shape[:-2])


@rules.decomposes("Det")
def determinant(op: Builder, x: Value) -> Value:
    """Gaussian elimination with partial pivoting, unrolled. Each step leaves one row and column fewer."""
    side = known_dim(x, -1 if isinstance(x.shape[-1], int) else -2)
    if side > _MAX_SIDE:
        raise Unsupported(f"the matrix has {side} rows, more than the {_MAX_SIDE} that are supported")

    def part(matrix: Value, axis: int, start: int, stop: int) -> Value:
        return op.Slice(matrix, [start], [stop], [axis])

    rest = op.cast(x, working_type(x.type))
    product = op.Expand(op.constant(1, rest.type), op.dims(op.Shape(x, end=-2), 1, 1))
    for size in range(side, 0, -1):
        best = op.ArgMax(op.Abs(part(rest, -1, 0, 1)), axis=-2)
        is_best = op.Equal(best, np.arange(size).reshape(size, 1))
        row = op.ReduceSum(op.Where(is_best, rest, 0), [-2])
        pivot = part(row, -1, 0, 1)
        product = op.Mul(product, op.Where(op.Equal(best, 0), pivot, op.Neg(pivot)))
        if size > 1:
            others = part(op.Where(is_best, part(rest, -2, 0, 1), rest), -2, 1, size)
            factors = op.Div(part(others, -1, 0, 1), op.Where(op.Equal(pivot, 0), 1, pivot))
            rest = part(op.Sub(others, op.Mul(factors, row)), -1, 1, size)
    return op.cast(op.Squeeze(product, [-2, -1]), x.type)
