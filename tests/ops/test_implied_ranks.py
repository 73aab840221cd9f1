"""Ranks that the readers of a value, or the declaration of an output, imply."""

import numpy as np
import pytest

from graphferry.errors import UnsupportedModelError
from support import TOOLKIT, check, noise, parse, run_converted

W, K = noise(4, 3), noise(2, 3, 1, 1)


def notes(model, tmp_path):
    return "\n".join(TOOLKIT.convert(model, tmp_path / "m.xml").notes)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("(float[] x) => (y) { a = Relu(x) y = Conv(a, k) }", [(2, 3, 4, 4)]),
        ("(float[] x) => (y) { y = Gemm(x, w) }", [(2, 4)]),
        ("(float[] x) => (float[n,m,3] y) { y = MatMul(x, w) }", [(2, 5, 4)]),
        ("(float[] x) => (y) { a = Sub(x, k) y = Conv(a, k) }", [(2, 3, 4, 4)]),
        ("(float[] x, float[] z) => (y) { a = Add(x, z) y = Conv(a, k) }", [(2, 3, 4, 4), (1, 3, 1, 4)]),
        ("(float[] x) => (float[7] y) { y = Gemm(x, w) }", [(2, 4)]),
    ],
)
def test_an_input_with_no_shape(text, shapes, tmp_path):
    model, feed = parse("g " + text, w=W, k=K), dict(zip("xz", (noise(*s) for s in shapes), strict=False))
    check(model, feed, expected=[feed["x"] @ W] if "[7]" in text else None)
    assert f"'x' declares no shape; it was given rank {len(shapes[0])}" in notes(model, tmp_path)


@pytest.mark.parametrize(
    ("nodes", "output", "vector"),
    [
        ("a = Reshape(x, v) y = Conv(a, k)", "y", [1, 3, -1, 2]),
        ("a = Reshape(x, v) y = Softmax(a)", "float[a,b] y", [6, 4]),
        ("a = Expand(x, v) y = Neg(a)", "float[a,b,c,d] y", [2, 1, 1, 1]),
        ("a = ReduceSum<keepdims=0>(x, v) y = Gemm(a, w)", "y", [1]),
        ("a = Unsqueeze(x, v) y = Conv(a, k)", "y", [-1]),
    ],
)
def test_a_list_of_free_length(nodes, output, vector, tmp_path):
    model = parse(f"g (float[n,3,4] x, int64[length] v) => ({output}) {{ {nodes} }}", w=W, k=K)
    check(model, {"x": noise(2, 3, 4), "v": np.int64(vector)})
    assert f"it was given length {len(vector)}" in notes(model, tmp_path)


@pytest.mark.parametrize("shape", ["n,4,1,1", "n,4,h,w"])
@pytest.mark.parametrize(("reader", "output"), [("Gemm(a, w)", "y"), ("MatMul(a, w)", "float[n,3] y")])
def test_a_squeeze_of_all_axes_keeps_the_batch(shape, reader, output, tmp_path):
    model = parse(f"g (float[{shape}] x) => ({output}) {{ a = Squeeze(x) y = {reader} }}", w=W)
    check(model, {"x": noise(2, 4, 1, 1)})
    assert "a free axis is kept even if it has size 1" in notes(model, tmp_path)


def test_a_branch_that_the_declaration_rules_out_gives_nan_when_it_is_taken(tmp_path):
    model = parse(
        """g (float[2,3] x, bool c) => (float[2] y) { y = If(c) <
            then_branch = t () => (p) { p = ReduceSum<keepdims=0>(x, one) },
            else_branch = e () => (q) { q = Neg(x) }>
        }""",
        one=[1],
    )
    check(model, {"x": noise(2, 3), "c": True})
    (warning,) = TOOLKIT.convert(model, tmp_path / "m.xml").warnings
    assert "else_branch was left out, as the output 'y' is declared with rank 1" in warning
    assert np.isnan(run_converted(model, {"x": noise(2, 3), "c": False})[0]).all()


def test_a_squeeze_that_the_declaration_settles_gives_nan_on_a_longer_axis(tmp_path):
    model = parse(
        """g (float[n,m,k] x) => (float[n,k] y) { s = Shape<start=1, end=2>(x)  c = Equal(s, one)  y = If(c) <
            then_branch = t () => (p) { p = Squeeze(x, one) }, else_branch = e () => (q) { q = Identity(x) }>
        }""",
        one=[1],
    )
    check(model, {"x": noise(2, 1, 4)})
    assert "--dim" in TOOLKIT.convert(model, tmp_path / "m.xml").warnings[0]
    (y,) = run_converted(model, {"x": noise(2, 3, 4)})
    assert y.size
    assert np.isnan(y).all()


SECOND_ROUND = """late = Greater(i, zero)
    t = If(late) <then_branch = a () => (p) {{ {} }}, else_branch = b () => (q) {{ {} }}>"""


@pytest.mark.parametrize(
    ("first", "step"),
    [
        (np.float32(0), "t = Neg(x)"),
        (np.float32([1]), "t = Add(s, x)"),
        (np.float32([[[1]]]), "t = Neg(x)"),
        (np.float32(0), SECOND_ROUND.format("p = Neg(x)", "q = Identity(s)")),
        (np.float32(0), SECOND_ROUND.format("p = MatMul(s, square)", "q = Identity(x)")),
    ],
)
def test_a_carried_value_that_starts_as_a_placeholder(first, step):
    model = parse(
        f"""g (float[n,3] x, int64 count) => (y) {{
            y = Loop(count, "", first) <body = b (int64 i, bool c, float[] s) => (d, t) {{
                d = Identity(c) {step}
            }}>
        }}""",
        first=first,
        zero=0,
        square=noise(3, 3),
    )
    x = noise(2, 3)
    expected = 1 + 3 * x if "Add" in step else x @ noise(3, 3) @ noise(3, 3) if "MatMul" in step else -x
    check(model, {"x": x, "count": 3}, expected=[expected])


@pytest.mark.parametrize("step", ["Add(g, x)", "MatMul(g, square)", "Concat<axis=0>(g, x)"])
def test_an_optional_that_a_loop_carries(step):
    model = parse(
        f"""g (float[2,3] x, int64 count) => (y) {{
            none = Optional<type = float[?,3]>()
            last = Loop(count, "", none) <body = b (int64 i, bool c, optional(float[?,3]) s)
                                            => (bool d, optional(float[?,3]) t) {{
                d = Identity(c)  h = OptionalHasElement(s)
                v = If(h) <then_branch = a () => (p) {{ g = OptionalGetElement(s) p = {step} }},
                           else_branch = e () => (q) {{ q = Identity(x) }}>
                t = Optional(v)
            }}>
            y = OptionalGetElement(last)
        }}""",
        square=noise(3, 3),
    )
    check(model, {"x": noise(2, 3), "count": 3})


def test_an_optional_sequence_that_a_loop_carries():
    model = parse(
        """g (float[2,3] x, int64 count) => (y) {
            none = Optional<type = seq(float[2,3])>()
            last = Loop(count, "", none) <body = b (int64 i, bool c, optional(seq(float[2,3])) s)
                                            => (bool d, optional(seq(float[2,3])) t) {
                d = Identity(c)  h = OptionalHasElement(s)
                v = If(h) <then_branch = a () => (p) { g = OptionalGetElement(s) p = SequenceInsert(g, x) },
                           else_branch = e () => (q) { n = Neg(x) q = SequenceConstruct(n) }>
                t = Optional(v)
            }>
            items = OptionalGetElement(last)  y = ConcatFromSequence<axis=0>(items)
        }"""
    )
    check(model, {"x": noise(2, 3), "count": 3})


def test_every_obstacle_is_listed_at_once(tmp_path):
    model = parse(
        """g (float[] x, float[n,3] z, int64[k] v, string[1] s) => (a, b, c, d) {
            a = Relu(x)  b = Squeeze(z)  c = Reshape(z, v)  d = RegexFullMatch<pattern="a">(s)
        }"""
    )
    with pytest.raises(UnsupportedModelError, match=r"--input 'x\[") as caught:
        TOOLKIT.convert(model, tmp_path / "m.xml")
    assert [refusal.op for refusal in caught.value.refusals] == [
        "an input",
        "If",
        "Reshape",
        "RegexFullMatch",
    ]


def test_an_open_rank_is_written_on_request(tmp_path):
    model = parse("g (float[] x) => (y) { y = Relu(x) }")
    TOOLKIT.convert(model, tmp_path / "m.xml", options={"open_ranks": True})
    assert 'shape="..."' in (tmp_path / "m.xml").read_text()
