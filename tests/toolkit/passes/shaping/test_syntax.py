import contextlib
import math
import random

import numpy as np
import pytest

from graphferry.errors import GraphferryError, UsageError
from graphferry.graph import Expr
from graphferry.passes._shaping import syntax
from graphferry.passes._shaping.syntax import Span
from support import TOOLKIT, parse

ANY, ONE, THREE = Span(), Span(1, 1), Span(3, 3)
ODD_NAMES = ["x", "y", "in:0", "a,b", "t[0]", "t", " padded ", "two words", "p[1,2],q"]


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("x[1,3,?,1..8]", [("x", (ONE, THREE, ANY, Span(1, 8)))]),
        ("x[1 3 -1], y[2.., ..4]", [("x", (ONE, THREE, ANY)), ("y", (Span(2, math.inf), Span(0, 4)))]),
        ("x[],y", [("x", ()), ("y", None)]),
        ("[1,3],[?,3]", [("", (ONE, THREE)), ("", (ANY, THREE))]),
        ("in:0[1],two words [3]", [("in:0", (ONE,)), ("two words", (THREE,))]),
        ("a,b[1],x", [("a,b", (ONE,)), ("x", None)]),
        ("t[0],t[1]", [("t[0]", None), ("t", (ONE,))]),
        ("t[0][3]", [("t[0]", (THREE,))]),
        (" padded [1],p[1,2],q[3]", [(" padded ", (ONE,)), ("p[1,2],q", (THREE,))]),
        (["x[1]", "y"], [("x", (ONE,)), ("y", None)]),
        (
            {"x": [1, None, (1, 8), range(1, 9)], "y": None},
            [("x", (ONE, ANY, *[Span(1, 8)] * 2)), ("y", None)],
        ),
        ([("x", np.array([1, 3])), ("y", "[?,3]")], [("x", (ONE, THREE)), ("y", (ANY, THREE))]),
        ([1, 3], [("", (ONE, THREE))]),
        ([[1, 3], ["?", 3]], [("", (ONE, THREE)), ("", (ANY, THREE))]),
    ],
)
def test_inputs(option, expected):
    assert [entry[:2] for entry in syntax.parse_inputs(option, ODD_NAMES)] == expected


def test_types():
    entries = syntax.parse_inputs(["x[1]{f32},y{uint8},t{bf16}", ("in:0", None, np.int64)], ODD_NAMES)
    assert [str(entry.type) for entry in entries] == ["float32", "uint8", "bfloat16", "int64"]


def test_atc_shapes_split_at_the_last_colon():
    shapes = syntax.parse_input_shape("in:0:1,3;a,b:-1,1~8;scalar:;")
    assert shapes == {"in:0": (ONE, THREE), "a,b": (ANY, Span(1, 8)), "scalar": ()}


def test_dims():
    past, odd = Expr.symbol("past"), Expr.symbol("n + 1")
    found = syntax.parse_dims(["a=1, b = 1..8", "max(c, d)=2*(past+1)//2 - 'n + 1'", "e=3*4"])
    assert found == {"a": ONE, "b": Span(1, 8), "max(c, d)": past + 1 - odd, "e": 12}
    assert syntax.parse_dims({"a": np.int64(1), "b": (1, None)}) == {"a": ONE, "b": Span(1, math.inf)}


def test_frozen_values():
    found = syntax.parse_freeze('a=016000,b=[[.5, 1e3],[-inf, 2]],c=True,d="x, y=z",e=9007199254740993')
    assert {name: array.tolist() for name, array in found.items()} == {
        "a": 16000,
        "b": [[0.5, 1000], [-math.inf, 2]],
        "c": True,
        "d": "x, y=z",
        "e": 2**53 + 1,
    }


@pytest.fixture(scope="module")
def model():
    return parse("g (float[n,m] x, int64 k) => (y) { t = Relu(x)  y = Neg(t) }").SerializeToString()


MALFORMED = {
    "dims": ["n", "=1", "n=", "n=1.5", "n=-2", "n=8..1", "n=2*", "n=(m", "n=1//0", "n=1,n=2", {"n": True}, 3],
    "inputs": ["", "x[1,3", "x]", "x[1,,3]", "x[a]", "x[...]", "x[1]{i33}", "x,,k", "x,x", "x[1],[2]", [1.5]],
    "input_shape": ["x", ":1", "x:1,a", "x:1;x:2"],
    "outputs": ["", "y[1]", "y,y", {"y", "t"}, [1]],
    "freeze": ["k", "k=", "k=abc", "k=[1,", "k=[[1],[1,2]]", {"k": None}, {"k": object()}],
}


@pytest.mark.parametrize(("key", "value"), [(k, v) for k, values in MALFORMED.items() for v in values])
def test_malformed_options_are_usage_errors(model, key, value):
    with pytest.raises(UsageError):
        TOOLKIT.load(model, **{key: value})


_PIECES = [
    *"xytknm0139[](){},,==:;?~*+-/%\"' \n\\é²",
    "..",
    "-1",
    "//",
    "9" * 30,
    "true",
    "{f32}",
    "nan",
    "1e999",
    "[" * 99,
]
_LEAVES = [None, -1, 0, 3, 2**70, 1.5, True, "x", "n", "?", b"x", 1j, range(3), np.zeros((2, 2)), np.int8(2)]


def _text(rng):
    start = rng.choice(["", "x[", "n=", "k=", "x:", "t[", "x=["])
    return start + "".join(rng.choices(_PIECES, k=rng.randrange(6))) + rng.choice(["", "]"])


def _value(rng, depth=0):
    items = [_value(rng, depth + 1) for _ in range(rng.randrange(3) if depth < 3 else 0)]
    named = {rng.choice(["x", "n", "k", "t", 3]): item for item in items}
    return rng.choice([_text(rng), rng.choice(_LEAVES), rng.choice(_LEAVES), items, tuple(items), named])


@pytest.mark.parametrize("key", MALFORMED)
def test_any_option_is_applied_or_refused_cleanly(model, key):
    rng, applied = random.Random(key), 0
    for make in [_text, _value] * 600:
        with contextlib.suppress(GraphferryError):
            TOOLKIT.load(model, **{key: make(rng)})
            applied += 1
    assert 0 < applied < 1200
