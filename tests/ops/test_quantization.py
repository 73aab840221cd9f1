import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphferry.errors import InvalidModelError, UnsupportedModelError
from support import TOOLKIT, check, check_op, layer_types, make_model, noise, parse
from support.quantized import codes, kernels, scales

f32, u8, i8 = np.float32, np.uint8, np.int8


def by_reference(op, *operands, opset=25, **attributes):
    feed = {f"in{k}": np.asarray(x) for k, x in enumerate(operands)}
    model = make_model([helper.make_node(op, list(feed), ["y"], **attributes)], feed, ["y"], opset=opset)
    return ReferenceEvaluator(model).run(None, feed)


GRANULARITIES = [
    ((), {}),
    ((1,), {"axis": 0}),
    ((6,), {}),
    ((8,), {"axis": -1}),
    ((2, 6, 2), {"axis": 2, "block_size": 4}),
    ((2, 2, 8), {"axis": 1, "block_size": 4}),
]


@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
@pytest.mark.parametrize(("dtype", "constant"), [(u8, ()), (i8, (1, 2)), (np.int16, (1, 2))])
def test_quantize(shape, attributes, dtype, constant):
    operands = noise(2, 6, 8) * 9, scales(*shape), codes(dtype, *shape)
    check_op("QuantizeLinear", *operands, constant=constant, **attributes)


@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize("scale", [0.5, 3, 7, 0.1, 5 / 255, 1e-7])
def test_quantize_rounds_ties_and_their_neighbours_exactly(scale, constant):
    ties = (np.arange(-140, 140, dtype=f32) + f32(0.5)) * f32(scale)
    x = np.concatenate(
        [ties, np.nextafter(ties, f32(1e9)), np.nextafter(ties, f32(-1e9)), f32([np.inf, -1e30])]
    )
    expected = np.clip(np.rint(x / f32(scale)) + 3, -128, 127).astype(i8)
    check_op("QuantizeLinear", x, f32(scale), i8(3), constant=constant, expected=[expected])


def test_rounding_a_quotient_outside_quantize_is_exact_too():
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { q = Div (a, b) y = Round (q) }")
    a = f32([7.5, 20.5, -61.5, 102.5, 1, -1, 0, 5, 3e38, np.nan, 123456792])
    b = f32([3, 41, 41, -41, 0, 0, 0, np.inf, 0.9, 1, 3])
    check(model, {"a": a, "b": b}, rtol=2e-7, atol=0)


@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
@pytest.mark.parametrize("constant", [(), (1, 2), (0, 1, 2)])
def test_dequantize(shape, attributes, constant):
    operands = codes(u8, 2, 6, 8), scales(*shape), codes(u8, *shape)
    check_op("DequantizeLinear", *operands, constant=constant, **attributes)


@pytest.mark.parametrize(
    "dtype",
    "int2 uint2 int4 uint4 float4_e2m1fn float8_e4m3fn float8_e5m2 float8_e4m3fnuz float6_e2m3fn".split(),
)
def test_narrow_weights_stay_narrow(dtype, tmp_path):
    w = np.clip(np.abs(noise(128, 64)) if dtype[0] == "u" else noise(128, 64), -2, 1.4)
    w, scale = w.astype(getattr(ml_dtypes, dtype)), scales(4, 64)
    model = parse(
        """g (float[n, 128] x) => (float[n, 64] y) {
            wide = DequantizeLinear <axis = 0, block_size = 32> (w, scale)
            y = MatMul (x, wide)
        }""",
        opset=29,
        w=w,
        scale=scale,
    )
    x = noise(3, 128)
    check(model, {"x": x}, expected=[x @ (w.astype(f32) * np.repeat(scale, 32, 0))])
    TOOLKIT.convert(model, tmp_path / "m.xml")
    bits = {"int2": 4, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4, "float8_e4m3fnuz": 16}.get(
        dtype, 8
    )
    assert (tmp_path / "m.bin").stat().st_size < w.size * bits // 8 + scale.nbytes + 1200
    if dtype in ("int4", "uint4"):
        assert kernels(tmp_path / "m.xml") == [("FullyConnected", "f32", f"{dtype[0]}4")]


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_whose_last_block_is_short(axis):
    w, zero = ((codes(u8, rows, 24) % 16).astype(ml_dtypes.uint4) for rows in (72, 3))
    x, scale = noise(3, 72), scales(3, 24)
    expected = x @ ((w.astype(f32) - zero.astype(f32).repeat(32, 0)[:72]) * scale.repeat(32, 0)[:72])
    model = parse(
        f"""g (float[n, 72] x) => (float[n, 24] y) {{
            wide = DequantizeLinear <axis = {axis}, block_size = 32> (w, scale, zero)
            y = Gemm <transB = {axis}> (x, wide)
        }}""",
        **{name: a.T if axis else a for name, a in {"w": w, "scale": scale, "zero": zero}.items()},
    )
    check(model, {"x": x}, expected=[expected])


def test_the_number_of_blocks_is_checked():
    with pytest.raises(InvalidModelError, match="numbers of blocks"):
        check_op("DequantizeLinear", codes(u8, 4, 8), scales(4, 3), block_size=4, expected=[])


def qdq_conv():
    return parse(
        """g (float[1, 8, 6, 6] x) => (float[1, 4, 6, 6] y) {
            q = QuantizeLinear (x, x_scale, x_zero)
            d = DequantizeLinear (q, x_scale, x_zero)
            w = DequantizeLinear <axis = 0> (codes, w_scale, w_zero)
            b = DequantizeLinear (bias, b_scale)
            c = Conv <pads = [1, 1, 1, 1]> (d, w, b)
            last = QuantizeLinear (c, y_scale, x_zero)
            y = DequantizeLinear (last, y_scale, x_zero)
        }""",
        x_scale=f32(1 / 64),
        x_zero=u8(128),
        codes=codes(i8, 4, 8, 3, 3) // 2,
        w_scale=scales(4),
        w_zero=np.zeros(4, i8),
        bias=np.int32([300, -120, 50, 7]),
        b_scale=f32([0.001]),
        y_scale=f32(0.7),
    )


def test_qdq_reaches_the_int8_kernel(tmp_path):
    check(qdq_conv(), {"x": noise(1, 8, 6, 6)})
    TOOLKIT.convert(qdq_conv(), tmp_path / "m.xml")
    assert kernels(tmp_path / "m.xml") == [("Convolution", "u8", "i8")]
    assert layer_types(tmp_path / "m.xml").count("FakeQuantize") == 2


def test_float_weights_that_are_quantized_in_the_graph_are_stored_at_8_bits(tmp_path):
    model = parse(
        """g (float[n, 64] x) => (float[n, 48] y) {
            q = QuantizeLinear (x, x_scale, x_zero)
            d = DequantizeLinear (q, x_scale, x_zero)
            codes = QuantizeLinear (trained, w_scale, w_zero)
            w = DequantizeLinear (codes, w_scale, w_zero)
            y = MatMul (d, w)
        }""",
        x_scale=f32(0.03),
        x_zero=i8(0),
        trained=noise(64, 48) / 9,
        w_scale=scales(48),
        w_zero=np.zeros(48, i8),
    )
    check(model, {"x": noise(3, 64)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert (tmp_path / "m.bin").stat().st_size < 64 * 48 + 400
    assert kernels(tmp_path / "m.xml") == [("FullyConnected", "u8", "i8")]


@pytest.mark.parametrize("x", [noise(5, 40), np.abs(noise(7)), -np.abs(noise(2, 3)), np.zeros(3, f32)])
def test_dynamic_quantize(x):
    check_op("DynamicQuantizeLinear", x, outputs=3)


def test_dynamic_int8_layer_keeps_its_weights_at_8_bits(tmp_path):
    model = parse(
        """g (float[n, 512] x) => (float[n, 16] y) {
            q, scale, zero = DynamicQuantizeLinear (x)
            sums = MatMulInteger (q, w, zero, w_zero)
            wide = Cast <to = 1> (sums)
            both = Mul (scale, w_scale)
            y = Mul (wide, both)
        }""",
        w=codes(u8, 512, 16),
        w_zero=codes(u8, 16),
        w_scale=scales(16),
    )
    check(model, {"x": noise(3, 512)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert (tmp_path / "m.bin").stat().st_size < 512 * 16 + 400
    assert layer_types(tmp_path / "m.xml").count("MatMul") == 1


@pytest.mark.parametrize("depth", [7, 3001, 9001])
@pytest.mark.parametrize("constant", [(), (1, 2, 3)])
def test_matmul_integer_is_exact_beyond_float32(depth, constant):
    a, b = codes(u8, 2, 3, depth) | 128, codes(i8, depth, 4) | i8(64)
    a_zero, b_zero = u8([1, 2, 3]), i8([-128, -127, 0, 5])
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    check_op("MatMulInteger", a, b, a_zero, b_zero, constant=constant, expected=[expected])


@pytest.mark.parametrize("attributes", [{}, {"pads": [1, 0, 1, 2], "strides": [2, 1]}, {"group": 2}])
def test_conv_integer(attributes):
    w = codes(u8, 4, 64 // attributes.get("group", 1), 3, 3)
    check_op("ConvInteger", codes(u8, 2, 64, 5, 5), w, u8(7), u8(3), constant=(1, 2, 3), **attributes)


@pytest.mark.parametrize("constant", [(), range(1, 9)])
def test_qlinear_conv(constant):
    x = codes(u8, 2, 3, 5, 5), f32(0.02), u8(120)
    w = codes(u8, 4, 3, 2, 2), scales(4), np.full(4, 130, u8)
    bias = np.int32([900, -2000, 0, 31])
    check_op("QLinearConv", *x, *w, f32(0.37), u8(99), bias, constant=constant, pads=[1, 1, 0, 0])


@pytest.mark.parametrize("columns", [(), (4,), (2, 1, 4)])
def test_qlinear_matmul(columns):
    a = codes(u8, 2, 3, 5), f32(0.02), u8(120)
    b = codes(u8, 2, 5, 4), scales(*columns), codes(u8, *columns)
    operands = *a, *b, f32(0.37), u8(99)
    check_op(
        "QLinearMatMul", *operands, constant=range(1, 8), expected=by_reference("QLinearMatMul", *operands)
    )


def test_a_chain_of_qlinear_ops_reaches_the_int8_kernel(tmp_path):
    model = parse(
        """g (float[1, 8, 6, 6] x) => (float[1, 8, 2, 2] y) {
            q = QuantizeLinear (x, scale, zero)
            first = QLinearConv (q, scale, zero, w, w_scale, w_zero, scale, zero)
            second = QLinearConv (first, scale, zero, w, w_scale, w_zero, scale, zero)
            y = DequantizeLinear (second, scale, zero)
        }""",
        scale=f32(0.03),
        zero=u8(128),
        w=codes(i8, 8, 8, 3, 3) // 2,
        w_scale=f32(0.003),
        w_zero=i8(0),
    )
    check(model, {"x": noise(1, 8, 6, 6)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert kernels(tmp_path / "m.xml") == [("Convolution", "u8", "i8")] * 2


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [
        *[("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22), ("q5_1", 32, 24), ("q8_0", 32, 34)],
        *[("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110), ("q4_k", 256, 144), ("q5_k", 256, 176)],
        *[("q6_k", 256, 210), ("iq4_nl", 32, 18), ("iq4_xs", 256, 136), ("tq2_0", 256, 66)],
        *[("mxfp4", 32, 17), ("nvfp4", 64, 36), ("q1_0", 128, 18), ("q2_0", 64, 18)],
    ],
)
def test_dequantize_packed(name, elements, size):
    data = codes(u8, 6 * size)
    data[(data & 0x7C == 0x7C) | (name == "mxfp4") & ((data < 9) | (data > 240))] = 77  # Finite scales.
    attributes = {"format": f"gguf:{name}", "shape": [3, 2 * elements], "opset": 29}
    expected = by_reference("DequantizePacked", data, **attributes)
    constant = (0,) if name.endswith("0") else ()
    check_op("DequantizePacked", data, constant=constant, expected=expected, atol=0, **attributes)


def test_a_format_with_a_codebook_is_refused():
    with pytest.raises(UnsupportedModelError, match="gguf:iq1_s"):
        check_op("DequantizePacked", codes(u8, 50), format="gguf:iq1_s", shape=[256], opset=29, expected=[])


def test_an_infinite_scale_does_not_become_the_limits_of_a_kernel(tmp_path):
    """Calibration leaves one on a mask that holds -inf."""
    model = parse(
        """g (float[n, 8] x) => (y) {
            q = QuantizeLinear (x, scale, zero)
            d = DequantizeLinear (q, scale, zero)
            y = MatMul (d, d)
        }""",
        scale=f32(np.inf),
        zero=i8(-128),
    )
    (warning,) = TOOLKIT.convert(model, tmp_path / "m.xml").warnings
    assert "scale is infinite" in warning
    assert "FakeQuantize" not in layer_types(tmp_path / "m.xml")
