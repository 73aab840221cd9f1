import operator
import pickle
import random

import numpy as np

from graphferry.graph import Expr, bounds, max_dim, min_dim
from graphferry.graph._dim import total

A, B = Expr.symbol("a"), Expr.symbol("b", 1, 9)
_OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min_dim, max_dim]


def _formula(rng, depth):
    """A function of two dims, which gives the plain answer when they are integers."""
    if not depth:
        leaf = rng.choice([0, 0, 1, 1, 2])
        number = rng.randint(-3, 8)
        return lambda *dims: (*dims, number)[leaf]
    operation, left, right = rng.choice(_OPERATIONS), *(_formula(rng, rng.randrange(depth)) for _ in "lr")
    return lambda *dims: operation(left(*dims), right(*dims))


def test_symbolic_arithmetic_agrees_with_integers():
    rng, compared = random.Random(0), 0
    for _ in range(4000):
        formula, a, b = _formula(rng, 5), rng.randrange(40), rng.randint(1, 9)
        try:
            expected, dim = formula(a, b), formula(A, B)
        except ZeroDivisionError:
            continue
        assert bounds(dim)[0] <= expected <= bounds(dim)[1]
        if isinstance(dim, Expr) and "" not in dim.symbols:
            assert dim.substitute({"a": a, "b": b}) == expected
            compared += 1
    assert compared > 2000


def test_a_chain_of_strides_stays_short():
    size = A
    for _ in range(5):
        size = (size + 2 - 3) // 2 + 1
    assert size == (A + 31) // 32


def test_a_total_stays_exact_however_long():
    terms = [(A + k) // 1000 * B for k in range(100)]
    assert "" in sum(terms).symbols
    assert total(terms).substitute({"a": 950, "b": 2}) == 100


def test_a_dim_takes_numpy_numbers():
    n = Expr.symbol("n")
    assert (n * np.array(6) + np.int64(3)) // np.array(3) == 2 * n + 1


def test_a_dim_pickles():
    assert pickle.loads(pickle.dumps(A * B // 2)) == A * B // 2
