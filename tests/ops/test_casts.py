import numpy as np
import pytest
from onnx import helper, numpy_helper

from graphferry.errors import InvalidModelError, UnsupportedModelError
from graphferry.graph import ElementType as T
from support import check, check_op, make_model, noise, one_node
from support.numerics import INF, NAN, floats, folded, ints, written

EDGES = floats(0, 0.3, -2.5, 3.5, 5, 239, 250, 460, 470, 6e4, 1e6, -1e6, 1e-4, INF, -INF, NAN)


def there_and_back(x, type, back=T.FLOAT, weight=False, **attributes):
    nodes = [
        helper.make_node("Cast", ["x"], ["narrow"], to=type, **attributes),
        helper.make_node("Cast", ["narrow"], ["y"], to=back),
    ]
    feed = {} if weight else {"x": x}
    return make_model(nodes, feed, ["y"], {"x": x} if weight else {}, opset=25), feed


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("type", [T.FLOAT8E4M3FN, T.FLOAT8E5M2, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2FNUZ])
def test_float8(type, saturate):
    narrow = numpy_helper.saturate_cast(EDGES, type.dtype) if saturate else EDGES.astype(type.dtype)
    for weight in (True,) if "fnuz" in str(type) else (True, False):
        check(
            *there_and_back(EDGES, type, weight=weight, saturate=saturate),
            expected=[narrow.astype("f")],
            atol=0,
        )


@pytest.mark.parametrize("weight", [False, True])
@pytest.mark.parametrize(
    ("round_mode", "powers"),
    [("up", [1, 2, 2, 4, 4, 0.25]), ("nearest", [1, 1, 2, 4, 2, 0.125]), ("down", [1, 1, 1, 2, 2, 0.125])],
)
@pytest.mark.parametrize(("saturate", "beyond"), [(1, [2.0**-127, 2.0**127, 2.0**127]), (0, [NAN] * 3)])
def test_powers_of_two(round_mode, powers, saturate, beyond, weight):
    x = floats(1, 1.0000001, 1.5, 3, 2.999, 0.13, 0, 3e38, INF, NAN)
    model, feed = there_and_back(x, T.FLOAT8E8M0, weight=weight, round_mode=round_mode, saturate=saturate)
    check(model, feed, expected=[floats(*powers, *beyond, NAN)], atol=1e-38)


@pytest.mark.parametrize("weight", [False, True])
@pytest.mark.parametrize("type", [T.UINT2, T.INT4, T.UINT4, T.INT8, T.UINT8, T.INT16, T.UINT16])
def test_narrowing_drops_the_high_bits_inside_a_graph(type, weight):
    x = ints(-70000, -32769, -129, -9, -1, 0, 3, 7, 8, 17, 200, 40000, 70000, dtype=np.int32)
    check(*there_and_back(x, type, T.INT32, weight), expected=[x.astype(type.dtype).astype(np.int32)])


def test_all_but_zero_is_true():
    check_op("Cast", floats(0, -0.0, 0.5, NAN, -INF, 256), to=T.BOOL)


@pytest.mark.parametrize("type", [T.INT2, T.FLOAT6E2M3, T.FLOAT6E3M2, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2FNUZ])
def test_weights_of_types_that_ir_lacks_are_widened(type):
    weights = np.clip(noise(64, 64), -2, 1).astype(type.dtype)
    model, _ = one_node("Cast", weights, constant=[0], to=T.FLOAT, opset=28)
    assert written(model) == (["Convert"], [])
    check(model, {}, expected=[weights.astype(np.float32)], atol=0)


@pytest.mark.parametrize(("to", "reason"), [(T.FLOAT8E4M3FNUZ, "no float8_e4m3fnuz"), (T.STRING, "strings")])
def test_run_time_values_of_types_that_ir_lacks_are_refused(to, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        written(there_and_back(EDGES, to)[0])


def test_constant_strings_are_parsed():
    texts = np.array(["3.5", "1E2", "-INF", "+inf", "NaN"], object)
    np.testing.assert_array_equal(folded("Cast", texts, to=T.FLOAT), [3.5, 100, -INF, INF, NAN])
    assert folded("Cast", np.array([str(2**60 + 1)], object), to=T.INT64).tolist() == [2**60 + 1]
    with pytest.raises(InvalidModelError, match="not a number"):
        folded("Cast", np.array(["one"], object), to=T.FLOAT)


@pytest.mark.parametrize(
    ("real", "whole"), [(T.FLOAT, T.INT32), (T.FLOAT, T.UINT32), (T.FLOAT16, T.INT16), (T.FLOAT16, T.UINT16)]
)
def test_bit_cast_between_floats_and_integers(real, whole):
    drawn = np.frombuffer(np.random.default_rng(0).bytes(1 << 14), real.dtype)
    tiny = np.finfo(real.dtype).smallest_subnormal
    x = np.concatenate([drawn[~np.isnan(drawn)], np.array([0, -0.0, INF, -INF, NAN, tiny], real.dtype)])
    check_op("BitCast", x, to=whole, opset=26, expected=[x.view(whole.dtype)])
    check_op("BitCast", x.view(whole.dtype), to=real, opset=26, expected=[x], rtol=0, atol=0)
    assert np.array_equal(folded("BitCast", x, to=whole, opset=26), x.view(whole.dtype))


def test_bit_cast_needs_equal_widths():
    with pytest.raises(InvalidModelError, match="float32 cannot be read as int8"):
        written(one_node("BitCast", EDGES, to=T.INT8, opset=26)[0])


def test_a_float64_input_beyond_float32_becomes_infinite():
    check_op("Cast", np.array([INF, -INF, -1e300, 3e38, 0, NAN]), to=T.FLOAT)
