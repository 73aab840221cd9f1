import numpy as np
import pytest

from support import check, check_op, noise, one_node, parse
from support.numerics import INF, NAN, decomposing, floats, folded, ints, written

KINDS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
POSITIVE = np.abs(noise(2, 3, 4)) + 0.1
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("axes", "constant", "keepdims"), [(None, (), 0), ([-1, 0], [1], 0), ([2, -3], (), 0), ([1], (), 1)]
)
def test_axes(kind, axes, constant, keepdims):
    check_op(f"Reduce{kind}", POSITIVE, axes and ints(*axes), constant=constant, keepdims=keepdims)


@pytest.mark.parametrize(
    ("kind", "function"), [("L1", np.abs), ("L2", np.abs), ("SumSquare", np.square), ("Max", np.positive)]
)
def test_no_axes_leave_only_the_elementwise_part(kind, function):
    x = noise(2, 3)
    check_op(f"Reduce{kind}", x, noop_with_empty_axes=1, expected=[function(x)])


@pytest.mark.parametrize("kind", ["L1", "L2", "Mean"])
def test_decompositions(kind):
    check(*one_node(f"Reduce{kind}", POSITIVE, ints(1), constant=[1]), toolkit=decomposing(f"Reduce{kind}"))


@pytest.mark.parametrize("kind", ["L1", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"])
def test_arithmetic_after_a_reduction_of_integers(kind):
    model = parse(
        f"g (int64[2, 3, 4] x) => (y) {{ r = Reduce{kind}(x, axes)  y = Sub(r, one) }}", axes=[1], one=1
    )
    check(model, {"x": (noise(2, 3, 4) * 5).astype(np.int64)})


@pytest.mark.parametrize(("kind", "sign"), [("Max", 1), ("Min", -1)])
def test_infinity_is_told_from_the_last_finite_number(kind, sign):
    x = sign * floats([-INF, -INF], [LOWEST, -INF], [1, INF], [1e-30, -3])
    check_op(
        f"Reduce{kind}",
        x,
        ints(1),
        constant=[1],
        keepdims=0,
        expected=[sign * floats(-INF, LOWEST, INF, 1e-30)],
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "neutral"),
    [
        ("Max", "f", -INF),
        ("Min", "f", INF),
        ("Max", "?", False),
        ("Min", "?", True),
        ("Max", "i", -(2**31)),
        ("Min", "i", 2**31 - 1),
        ("Prod", "f", 1),
        ("LogSumExp", "f", -INF),
    ],
)
def test_empty_sets(kind, dtype, neutral):
    check_op(
        f"Reduce{kind}",
        np.zeros((0, 2), dtype),
        ints(0),
        constant=[1],
        expected=[np.full((1, 2), neutral, dtype)],
    )


def test_log_sum_exp_does_not_overflow():
    x = floats([1000, 1000], [-1000, -INF], [-INF, -INF], [INF, 0])
    check_op("ReduceLogSumExp", x, ints(1), constant=[1], keepdims=0, expected=[np.logaddexp(*x.T)])


def test_a_softmax_that_is_spelt_out_keeps_its_pattern():
    model = parse("g (float[n, 4] x) => (y) { peak = ReduceMax(x, axes)  y = Sub(x, peak) }", axes=[1])
    assert written(model) == (["ReduceMax", "Subtract"], [])


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_scans(op, exclusive, reverse):
    x, how = noise(5, 3), {"exclusive": exclusive, "reverse": reverse, "opset": 26}
    check_op(op, x, np.int64(0), constant=[1], **how)
    check_op(op, (x * 9).astype(np.int32), np.int32(-1), **how)
    model, feed = one_node(op, x, np.int64(-2), **how)
    check(model, feed, expected=[folded(op, x, np.int64(-2), **how)], toolkit=decomposing(op))
    check(model, feed, expected=[folded(op, x, np.int64(-2), **how)])


@pytest.mark.parametrize("length", [0, 1, 2, 9])
def test_log_cum_sum_exp(length):
    x = np.stack([noise(9) * 300, floats(-INF, -INF, 1, 1, INF, INF, -INF, NAN, 0)], axis=1)[:length]
    with np.errstate(all="ignore"):
        check_op("LogCumSumExp", x, opset=29, expected=[np.logaddexp.accumulate(x)])


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize(("axis", "keepdims"), [(0, 1), (-1, 0)])
def test_the_first_or_last_of_equal_extremes(op, last, axis, keepdims):
    x, how = np.round(noise(40, 21)), {"axis": axis, "keepdims": keepdims, "select_last_index": last}
    check_op(op, x, **how)
    check(*one_node(op, x, **how), expected=[folded(op, x, **how)])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("shape", "axis", "k", "constant"),
    [
        ((9, 2), 0, 4, [1]),
        ((2, 900), -1, 100, [1]),
        ((9, 300), -1, 5, [1]),
        ((400, 3), 0, 400, ()),
        ((400,), 0, 0, ()),
        ((0, 2), 0, 0, ()),
    ],
)
def test_top_k_puts_equal_values_in_the_order_of_their_indices(shape, axis, k, constant, dtype, largest):
    x = np.round(noise(*shape) * 4).astype(dtype)
    order = np.take(np.argsort(-x if largest else x, axis, kind="stable"), range(k), axis)
    expected = [np.take_along_axis(x, order, axis), order]
    check_op("TopK", x, ints(k), outputs=2, axis=axis, largest=largest, constant=constant, expected=expected)


def test_a_sort_too_long_to_keep_ties_in_order_gives_a_warning():
    model, feed = one_node("TopK", np.arange(50000, dtype="f"), ints(50000), constant=[1], outputs=2)
    assert "order of their indices" in written(model)[1][0]
    check(model, feed)


@pytest.mark.parametrize("rows", [0, 300])
def test_a_sum_of_integers_is_exact(rows):
    x = np.random.default_rng(0).integers(0, 10000, (rows, 2, 500), np.int32)
    check_op("ReduceSum", x, ints(0, 2), constant=[1], keepdims=0, expected=[x.sum((0, 2), np.int32)])


@pytest.mark.parametrize("kind", ["Max", "Min"])
@pytest.mark.parametrize("rows", [1, 3])
def test_extremes_of_large_integers_are_exact(kind, rows):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (rows, 4, 2), np.int32)
    x[:, 0], x[:, 1] = 2**31 - 1, -(2**31)
    check_op(f"Reduce{kind}", x, ints(0, 2), constant=[1], keepdims=0)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "LogSumExp"])
@pytest.mark.parametrize(
    ("axis", "keepdims", "shape"), [(2, 0, (3,)), (-1, 1, (3, 1)), (0, 1, (1, 3, 1))], ids=str
)
def test_a_reduction_of_three_axes_before_an_op_on_each_channel(kind, axis, keepdims, shape):
    model = parse(
        f"""pool (float[n, 3, 5] x) => (y) {{
            pooled = Reduce{kind} <keepdims = {keepdims}> (x, axes)
            active = Relu (pooled)
            y = Mul (active, scale)
        }}""",
        axes=ints(axis),
        scale=noise(*shape),
    )
    check(model, {"x": noise(6, 3, 5)})
