import numpy as np
import pytest

from graphferry.errors import UnsupportedModelError
from support import check, check_op, noise, one_node, parse, run_converted
from support.numerics import INF, NAN, decomposing, floats, folded, ints, written

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32]


def spread(dtype, count=2000, seed=0):
    """Integers of every magnitude that a type holds, and its limits. None is 0 or -1."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    values = rng.integers(info.min, info.max, count, endpoint=True) >> rng.integers(0, info.bits, count)
    values[rng.integers(0, count, count // 20)] = rng.choice([info.min, info.max, 1], count // 20)
    return np.where((values == 0) | (values == -1), 7, values).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("op", "function"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)])
def test_integer_arithmetic_wraps(op, function, dtype):
    a, b = spread(dtype), spread(dtype, seed=1)
    check_op(op, a, b, expected=[function(a, b)])


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("op", "attributes"), [("Div", {}), ("Mod", {"fmod": 0}), ("Mod", {"fmod": 1})])
def test_integer_division_is_exact_for_all_signs_and_sizes(op, attributes, dtype):
    check_op(op, spread(dtype), spread(dtype, seed=1), **attributes)


@pytest.mark.parametrize("dtype", [np.int64, np.uint32, np.uint64])
def test_wide_types_divide_exactly_within_32_bits(dtype):
    a, b = ((spread(np.int32, seed=seed) & 0x7FFFFFFF | 1).astype(dtype) for seed in (0, 1))
    check_op("Div", a, b, expected=[a // b])
    check_op("Mod", a, dtype(1000003), constant=[1], expected=[a % dtype(1000003)])


def test_arithmetic_on_shapes_stays_plain():
    model = parse("""g (float[n, m] x) => (int64[2] y) {
        shape = Shape(x)  two = Constant<value = int64 {2}>()  half = Div(shape, two)  y = Mod(half, two)
    }""")
    assert written(model) == (["ShapeOf", "Divide", "FloorMod"], [])


@pytest.mark.parametrize("last", ["Floor(q)", "Ceil(q)", "Cast<to = 6>(q)"])
def test_a_quotient_that_is_whole_is_not_truncated_to_one_less(last):
    divisors = np.arange(1, 200, dtype=np.float32)
    model = parse(f"g (float[9, 199] x) => (y) {{ q = Div(x, d)  y = {last} }}", d=divisors)
    check(model, {"x": np.arange(9, dtype=np.float32)[:, None] * divisors})


@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_mod_of_floats(fmod, function):
    a = floats(5.5, -5.5, 0, 3, INF, NAN).reshape(-1, 1)
    b = floats(2, -2, INF, -INF, 0, NAN)
    with np.errstate(all="ignore"):
        expected = [function(a, b)]
        check_op("Mod", a, b[0], fmod=fmod, opset=28, constant=[1], expected=[function(a, b[0])])
    check_op("Mod", a, b, fmod=fmod, opset=28, expected=expected)
    check(*one_node("Mod", a, b, fmod=fmod, opset=28), expected=expected, toolkit=decomposing("Mod"))


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize("divisor", [2, -2])
def test_a_remainder_of_zero_has_the_sign_of_the_divisor(divisor, constant):
    model, feed = one_node("Mod", floats(0, -0.0, 4, -4), np.float32(divisor), constant=constant, opset=28)
    assert np.signbit(run_converted(model, feed)[0]).tolist() == [divisor < 0] * 4


def test_powers_of_integers_are_exact():
    base, exponent = ints(3, 7, -3, 2, -1, 1, 0, 5), ints(19, 11, 17, 30, 33, 100, 32, 0)
    check_op("Pow", base, exponent, expected=[base**exponent])
    check_op("Pow", ints(46339), np.int64(2), constant=[1], expected=[ints(46339**2)])
    assert folded("Pow", base, exponent.astype(np.uint8)).tolist() == (base**exponent).tolist()


def test_pow_of_mixed_types():
    check_op("Pow", floats(2, -2, 0.5), ints(3, 3, -2))
    check_op("Pow", ints(4, 9, 2), floats(0.5, 2, 3))
    check_op("Pow", np.float16([2]), floats(15.003), expected=[np.float16([2**15.003])], rtol=5e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
@pytest.mark.parametrize("limits", [(-1, 2), (2, -1), (None, 1), (0, None), (None, None)])
@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_clip(dtype, limits, constant):
    bounds = [None if limit is None else dtype(limit) for limit in limits]
    check_op("Clip", np.arange(-3, 4).astype(dtype), *bounds, constant=constant)


def test_clip_with_an_infinite_bound_passes_infinity():
    x = floats(-INF, 1, INF)
    check_op("Clip", x, np.float32(0), np.float32(INF), constant=[1, 2], expected=[floats(0, 1, INF)])


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_is_inf(negative, positive):
    x, signs = floats(-INF, INF, NAN, 3e38), {"detect_negative": negative, "detect_positive": positive}
    check_op("IsInf", x, **signs)
    check(*one_node("IsInf", x, **signs), toolkit=decomposing("IsInf"))
    assert folded("IsInf", x, **signs).tolist() == [negative, positive, False, False]


def test_is_nan():
    check(*one_node("IsNaN", floats(INF, NAN, 0)), toolkit=decomposing("IsNaN"))


@pytest.mark.parametrize("op", ["Max", "Mean", "Min", "Sum"])
@pytest.mark.parametrize("shapes", [[(2, 3)], [(2, 1), (3,), (4, 1, 1)]])
def test_variadic_ops_broadcast(op, shapes):
    operands = [noise(*shape) for shape in shapes]
    function = {"Max": np.max, "Mean": np.mean, "Min": np.min, "Sum": np.sum}[op]
    check_op(op, *operands, expected=[function(np.broadcast_arrays(*operands), axis=0)])


@pytest.mark.parametrize("dtype", [*INTEGERS, np.uint32])
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts_by_any_count(dtype, direction):
    x, count = spread(dtype, 40)[:, None], np.arange(-2, 40).astype(dtype)
    expected = x << count if direction == "LEFT" else x >> count
    check_op("BitShift", x, count, direction=direction, opset=28, expected=[expected])
    check_op(
        "BitShift", x, count[5], direction=direction, opset=28, constant=[1], expected=[expected[:, 5:6]]
    )
    assert np.array_equal(folded("BitShift", x[:9], count, direction=direction, opset=28), expected[:9])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_inverted_value_keeps_its_width(dtype):
    x = spread(dtype, 40)
    model, feed = one_node("BitwiseNot", x)
    model.graph.node[0].output[0] = "inverted"
    model.graph.node.extend(parse("g () => (out0) { out0 = Cast<to = 6>(inverted) }").graph.node)
    check(model, feed, expected=[(~x).astype(np.int32)])


def test_an_unknown_direction_is_refused():
    with pytest.raises(UnsupportedModelError, match="direction='UP'"):
        written(one_node("BitShift", np.uint8([1]), np.uint8([1]), direction="UP")[0])


@pytest.mark.parametrize(
    ("op", "constant", "warns"),
    [
        ("Mul", np.int64(2**40), True),
        ("Mod", np.uint32(2**32 - 5), True),
        ("BitwiseXor", np.int64(-(2**33)), True),
        ("Equal", np.int64(2**40), True),
        ("Add", np.float64(1e300), True),
        ("Mul", np.int64(2**31 - 1), False),
        ("Min", np.int64(2**63 - 1), False),
        ("Equal", np.int64(2**63 - 1), False),
        ("Add", np.float64(-INF), False),
    ],
)
def test_constants_beyond_32_bits_give_a_warning_where_they_matter(op, constant, warns):
    _, warnings = written(one_node(op, np.ones(3, constant.dtype), constant, constant=[1])[0])
    assert ["'subject'" in text and "in 32 bits" in text for text in warnings] == [True] * warns


@pytest.mark.parametrize("type", ["bfloat16", "double"])
def test_infinity_is_recognised_in_types_that_the_cpu_device_widens_or_narrows(type):
    model = parse(
        f"""g (float[4] x) => (equal, infinite) {{
        other = Constant<value = {type} {{0}}>()  real = CastLike(x, other)  limit = CastLike(lowest, other)
        equal = Equal(real, limit)  infinite = IsInf(real)
    }}""",
        lowest=np.float32(-INF),
    )
    check(
        model, {"x": floats(-INF, INF, -1e38, NAN)}, expected=[np.bool_([1, 0, 0, 0]), np.bool_([1, 1, 0, 0])]
    )


@pytest.mark.parametrize(
    "body",
    [
        "small = Less(x, zero)  y = Where(small, most, i)",
        "small = Less(x, zero)  large = Not(small)  y = Where(large, i, most)",
        "y = Clip(i, least, most)",
        "low = Max(i, least)  y = Min(low, most)",
    ],
)
def test_large_integers_pass_through_unchanged(body):
    limits = {"zero": np.float32(0), "least": np.int32(-(2**24) - 1), "most": np.int32(2**31 - 1)}
    model = parse(f"g (float[n] x, int32[n] i) => (y) {{ {body} }}", **limits)
    check(model, {"x": noise(99), "i": spread(np.int32, 99)})


def test_looking_for_nan_and_infinity_leaves_the_operand_alone():
    model = parse(
        "g (float[64] x) => (p, q, y) { a = Neg(x)  p = IsInf(a)  q = IsNaN(a)  y = Less(a, zero) }",
        zero=np.float32(0),
    )
    for _ in range(8):  # The CPU device orders the fused ops anew each time that it compiles.
        check(model, {"x": np.append(noise(61), floats(INF, -INF, NAN))})
