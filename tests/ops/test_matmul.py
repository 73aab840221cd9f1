import numpy as np
import pytest

from graphferry.errors import InvalidModelError
from graphferry.opset._standard.einsum import einsum_cost
from support import TOOLKIT, check_op, noise, one_node
from support.numerics import floats, folded, written

EQUATIONS = {
    "ij,jk": [(2, 3), (3, 4)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bqc,bchw->bqhw": [(2, 3, 4), (2, 4, 5, 6)],
    "abcd,dce->eab": [(2, 3, 4, 5), (5, 4, 6)],
    "i,j->ij": [(2,), (3,)],
    "i,i": [(3,), (3,)],
    "Ba": [(2, 3)],
    "aB": [(2, 3)],
    "ii": [(3, 3)],
    "iji,j->i": [(3, 2, 3), (2,)],
    "iii->i": [(3, 3, 3)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "ij,ij,ij->i": [(2, 3), (2, 3), (2, 3)],
    "ijx,jky->ik": [(2, 3, 4), (3, 5, 6)],
    "...ij, ...jk -> ...ik": [(2, 1, 3, 4), (5, 4, 6)],
    "i...j,j": [(2, 3, 4), (4,)],
    "ij,kj->ik": [(2, 1), (4, 3)],
    ",i->i": [(), (3,)],
    "ijk,kl->ijl": [(0, 2, 3), (3, 4)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation):
    operands = [noise(*shape, seed=k) for k, shape in enumerate(EQUATIONS[equation])]
    check_op("Einsum", *operands, equation=equation, expected=[np.einsum(equation, *operands)])


def test_einsum_of_a_plain_product_is_one_layer():
    model, _ = one_node("Einsum", noise(2, 3), noise(4, 3), equation="ij,kj->ik", constant=[1])
    assert written(model) == (["MatMul"], [])


@pytest.mark.parametrize(
    ("equation", "cost"), [("ij,jk,kl->li", 2 * 3 * 4 + 2 * 4 * 5), ("ijx,jky->ik", 2 * 3 * 5), ("Ba", 0)]
)
def test_einsum_cost(equation, cost):
    model, _ = one_node("Einsum", *(noise(*shape) for shape in EQUATIONS[equation]), equation=equation)
    assert einsum_cost(*TOOLKIT.load(model).graph.inputs, equation=equation) == cost


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "ij->ii", "ij->k", "i1", "i..j", "ii"])
def test_a_malformed_equation_is_named(equation):
    with pytest.raises(InvalidModelError, match=r"equation|result of|do not match"):
        written(one_node("Einsum", noise(2, 3), equation=equation)[0])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((2, 0), (0, 3)),
        ((5, 3), (4, 3, 6)),
        ((1, 5, 3), (4, 3, 6)),
    ],
)
def test_matmul(a, b):
    check_op("MatMul", noise(*a), noise(*b), constant=[1], expected=[noise(*a) @ noise(*b)])
    np.testing.assert_allclose(folded("MatMul", noise(*a), noise(*b)), noise(*a) @ noise(*b))


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("bias", [None, (), (4,), (2, 1)])
def test_gemm(transposed, bias):
    a, b = (noise(3, 2), noise(4, 3)) if transposed else (noise(2, 3), noise(3, 4))
    c = None if bias is None else noise(*bias)
    check_op("Gemm", a, b, c, alpha=0.5, beta=2.0, transA=transposed, transB=transposed, constant=[1])


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("rows", [0, 5])
def test_grouped_matmul(transposed, rows):
    x, weights, bias = noise(rows, 3), noise(4, 3, 6), noise(4, 6)
    groups = np.random.default_rng(0).integers(0, 4, (rows, 2), np.int32)
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    stored = weights.transpose(0, 2, 1) if transposed else weights
    check_op(
        "GroupedMatMul",
        x,
        stored,
        groups,
        bias,
        transB=transposed,
        opset=29,
        constant=[1, 3],
        expected=[expected],
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 2, 4, 4), (2, 9, 9)])
def test_det(shape):
    check_op("Det", noise(*shape), rtol=1e-3)


def test_det_pivots_and_survives_singular_matrices():
    x = floats(
        [[0, 1, 0], [0, 0, 2], [3, 0, 0]],
        [[0, 1, 2], [0, 3, 4], [0, 5, 6]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
    )
    check_op("Det", x, expected=[floats(6, 0, -1)])


def test_a_gemm_with_no_inner_dim_gives_its_bias():
    bias = noise(2, 3)
    check_op("Gemm", noise(2, 0), noise(0, 3), bias, beta=2.0, expected=[2 * bias])
