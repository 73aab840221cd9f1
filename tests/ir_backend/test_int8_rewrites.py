"""Networks as onnxruntime quantizes them must survive the CPU device's rewriting for int8 kernels."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

from support import TOOLKIT, assert_same, check, layer_types, noise, parse, run_ir, run_onnx
from support.quantized import codes, kernels, scales


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = [feed]

    def get_next(self):
        return self.feeds.pop() if self.feeds else None


@pytest.fixture(params=["fixed", "free"])
def check_quantized(request, tmp_path):
    """Weights have 7 bits, since 8 overflow the kernels of a CPU without VNNI. Returns the IR's path."""

    def run(
        shape,
        nodes,
        activation_type=QuantType.QInt8,
        weight_type=QuantType.QInt8,
        per_channel=False,
        symmetric=False,
        quant_format=quantization.QuantFormat.QDQ,
        **weights,
    ):
        declared = ", ".join(map(str, shape if request.param == "fixed" else ("n", *shape[1:])))
        arrays = {name: noise(*w) if isinstance(w, tuple) else w for name, w in weights.items()}
        model = parse(f"g (float[{declared}] x) => (float[] y) {{ {nodes} }}", **arrays)
        source, xml, feed = tmp_path / "m.onnx", tmp_path / "m.xml", {"x": noise(*shape)}
        form = {"activation_type": activation_type, "weight_type": weight_type, "per_channel": per_channel}
        form["extra_options"] = {"ActivationSymmetric": symmetric}
        quantization.quantize_static(
            model, source, Calibration(feed), quant_format, reduce_range=True, **form
        )
        TOOLKIT.convert(source, xml)
        expected = run_onnx(onnx.load(source), feed)
        assert_same(run_ir(xml, feed), expected, atol=0.03 * np.abs(expected[0]).max())
        return xml

    return run


def test_a_network_that_ends_in_a_convolution(check_quantized):
    xml = check_quantized((2, 8, 6, 6), "y = Conv (x, w)", w=(2, 8, 1, 1))
    assert kernels(xml) == [("Convolution", "u8", "i8")]


def linear_layer(greatest):
    nodes = "q = QuantizeLinear (x, step)  d = DequantizeLinear (q, step)  w = DequantizeLinear (codes, step)"
    codes = np.full((64, 16), greatest, np.int8)
    return parse(
        f"g (float[2, 64] x) => (y) {{ {nodes}  y = MatMul (d, w) }}", step=np.float32(0.1), codes=codes
    )


@pytest.mark.parametrize(("greatest", "warnings"), [(64, 0), (-64, 0), (65, 1), (-128, 1)])
def test_only_weights_that_can_overflow_come_with_a_warning(greatest, warnings, tmp_path):
    report = TOOLKIT.convert(linear_layer(greatest), tmp_path / "m.xml")
    assert ["VNNI" in text for text in report.warnings] == [True] * warnings
    assert kernels(tmp_path / "m.xml") == [("FullyConnected", "u8", "i8")]


def test_a_file_for_a_gpu_comes_with_no_warning(tmp_path):
    assert not TOOLKIT.convert(linear_layer(127), tmp_path / "m.xml", options={"device": "GPU"}).warnings


@pytest.mark.parametrize(("greatest", "activations"), [(64, "u8"), (-64, "u8"), (127, "f32")])
def test_a_portable_file_is_right_on_any_processor(greatest, activations, tmp_path):
    model, xml, feed = linear_layer(greatest), tmp_path / "m.xml", {"x": np.full((2, 64), 99, np.float32)}
    assert not TOOLKIT.convert(model, xml, options={"int8": "portable"}).warnings
    assert kernels(xml)[0][1] == activations
    assert_same(run_ir(xml, feed), run_onnx(model, feed))


def test_a_product_of_two_activations(check_quantized):
    check_quantized((4, 8, 16), "a = Tanh (x)  t = Transpose <perm = [0, 2, 1]> (a)  y = MatMul (a, t)")


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_a_reduction_before_a_product(op, check_quantized):
    nodes = f"r = {op} <keepdims = 0> (x, first)  y = MatMul (r, w)"
    check_quantized((8, 8, 8, 8), nodes, QuantType.QUInt8, first=[0], w=(8, 8))


def test_a_sum_of_quantized_values(check_quantized):
    nodes = "a = Relu (x)  p = MatMul (a, w)  g = Gather (p, rows)  y = ReduceSum (g, axes)"
    check_quantized((8, 8, 8, 8), nodes, QuantType.QUInt8, w=(8, 8), rows=[0, -1, 0], axes=[1, 3])


def test_a_mean_of_quantized_values_of_three_axes(check_quantized):
    nodes = """a = Resize <mode = "linear"> (x, "", twice)  m = GlobalAveragePool (a)  y = MatMul (m, w)"""
    check_quantized((8, 8, 8), nodes, twice=np.float32([1, 1, 2]), w=(1, 1))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_values_of_two_scales_joined_before_a_convolution(axis, check_quantized):
    nodes = f"a = Softsign (x)  b = Neg (a)  c = Concat <axis = {axis}> (a, b)  y = Conv (c, w)"
    check_quantized((8, 8, 8, 8), nodes, w=(2, 16 if axis == 1 else 8, 3, 3))


def test_a_transposed_convolution_with_unsigned_weights(check_quantized):
    nodes = "a = Mul (x, x)  y = ConvTranspose (a, w)"
    check_quantized((3, 6, 8, 8), nodes, QuantType.QUInt8, QuantType.QUInt8, w=(6, 6, 3, 3))


def test_one_image_added_to_the_quantized_convolutions_of_a_batch(check_quantized):
    nodes = """t = Mul (x, v)  mean = ReduceMean (t, first)  h = HardSwish (x)  c = Conv (h, w, b)
        s = Add (mean, c)  y = Conv (s, w)"""
    check_quantized((4, 8, 8, 8), nodes, first=[0], v=(8, 1, 1), w=(8, 8, 1, 1), b=(8,))


def test_one_row_of_values_with_a_scale_for_each_column(check_quantized):
    nodes = "p = MatMul (x, w)  s = Sub (v, p)  y = Gather (s, row)"
    check_quantized((8, 8), nodes, per_channel=True, w=(8, 8), v=(8,), row=0)


@pytest.mark.parametrize("scaled", ["Mul (x, signs)", "BatchNormalization (x, flat, flat, flat, ones)"])
def test_factors_of_both_signs_before_a_quantizer(scaled, check_quantized):
    nodes = f"a = {scaled}  r = LeakyRelu (x)  s = Sub (r, a)  y = Conv (s, w)"
    signs = np.float32([1.5, -0.5, -1, 2] * 2)
    weights = {"signs": signs.reshape(1, 8, 1, 1), "flat": signs, "ones": np.abs(signs), "w": (8, 8, 1, 1)}
    check_quantized((4, 8, 4, 4), nodes, symmetric=True, **weights)


def test_a_vector_times_a_matrix(check_quantized):
    nodes = "r = ReduceMin <keepdims = 0> (x, first)  s = Add (r, r)  a = Mul (s, v)  y = MatMul (a, w)"
    check_quantized((4, 4), nodes, per_channel=True, first=[0], v=(4,), w=(4, 4))


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize("activations", [QuantType.QInt8, QuantType.QUInt8])
def test_a_detector_computes_every_product_in_int8(form, activations, check_quantized):
    nodes = """a = Conv <pads = [1, 1, 1, 1]> (x, w, b)  s = Sigmoid (a)  g = Mul (a, s)
        left, right = Split <axis = 1, num_outputs = 2> (g)
        c = Conv <group = 4> (right, each)  r = Relu (c)  sum = Add (left, r)
        j = Concat <axis = 1> (sum, right)  p = MaxPool <kernel_shape = [2, 2]> (j)
        d = Conv (p, w)  f = Flatten (d)  y = MatMul (f, last)"""
    weights = {"w": (8, 8, 3, 3), "b": (8,), "each": (4, 1, 1, 1), "last": (72, 5)}
    xml = check_quantized((2, 8, 6, 6), nodes, activations, per_channel=True, quant_format=form, **weights)
    assert [types for _, *types in kernels(xml)] == [["u8", "i8"]] * 4


def test_a_padded_mean_counts_zeros_and_not_the_lowest_code(check_quantized):
    nodes = """c = Conv (x, w)  r = Relu (c)
        p = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (r)
        y = Conv (p, w)"""
    xml = check_quantized((2, 8, 4, 4), nodes, w=(8, 8, 1, 1))
    assert kernels(xml) == [("Convolution", "u8", "i8")] * 2


def test_a_gelu_that_is_spelt_out_is_fused_into_its_convolution(tmp_path):
    nodes = """q = QuantizeLinear (x, step)  d = DequantizeLinear (q, step)
        w = DequantizeLinear (codes, step)
        c = Conv (d, w)  r = QuantizeLinear (c, step)  e = DequantizeLinear (r, step)
        a = Div (e, root)  b = Erf (a)  s = Add (b, one)  h = Mul (s, half)  y = Mul (e, h)"""
    numbers = dict(zip(["step", "root", "one", "half"], np.float32([0.125, 2**0.5, 1, 0.5]), strict=True))
    model = parse(
        f"g (float[1, 8, 4, 4] x) => (y) {{ {nodes} }}", codes=np.ones((8, 8, 1, 1), "i1"), **numbers
    )
    assert TOOLKIT.convert(model, tmp_path / "m.xml").rewrites["int8-propagation"] == 1


def test_the_sums_of_an_integer_product_stay_floats_on_their_way_to_a_scale(tmp_path):
    nodes = """q, s, z = DynamicQuantizeLinear (x)  p = MatMulInteger (q, w, z)
        f = Cast <to = 1> (p)  y = Mul (f, s)"""
    model = parse(f"g (float[2, 8] x) => (y) {{ {nodes} }}", w=codes(np.int8, 8, 4) // 2)
    check(model, {"x": noise(2, 8)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert layer_types(tmp_path / "m.xml").count("Convert") == 1


def test_a_quantizer_behind_a_reduction_and_a_transpose():
    nodes = """m = GlobalMaxPool (x)  t = Transpose <perm = [2, 4, 1, 0, 3]> (m)
        q = QuantizeLinear (t, step)  d = DequantizeLinear (q, step)  y = MatMul (d, w)"""
    model = parse(f"g (float[n, 1, 4, 1, 1] x) => (y) {{ {nodes} }}", step=np.float32(0.0117), w=noise(1, 2))
    check(model, {"x": noise(5, 1, 4, 1, 1)})


@pytest.mark.parametrize(("step", "boundaries"), [(0.75, 0), (0.753, 1), (1.01, 0)])
def test_a_factor_between_quantizers_is_bounded_only_if_the_second_would_be_lost(step, boundaries, tmp_path):
    nodes = """r = QuantizeLinear (p, step)  e = DequantizeLinear (r, step)  f = DequantizeLinear (code, step)
        m = Mul (e, f)  s = QuantizeLinear (m, other)  y = DequantizeLinear (s, other)"""
    model = after_a_product(nodes, code=np.uint8(12), other=np.float32(step))
    check(model, {"x": np.arange(128, dtype=np.float32).reshape(2, 64) / 4})
    assert TOOLKIT.convert(model, tmp_path / "m.xml").rewrites.get("int8-propagation", 0) == boundaries


def test_a_convolution_that_is_read_both_as_floats_and_as_codes():
    nodes = """q = QuantizeLinear (x, step)  d = DequantizeLinear (q, step)  w = DequantizeLinear (each, step)
        c = Conv <group = 3> (d, w)  r = QuantizeLinear (c, other, zero)
        y = DequantizeLinear (r, other, zero)  t = Transpose <perm = [0, 1, 3, 2]> (y)
        a = MatMul (c, t)  s = Softmax (a)  p = MatMul (s, y)
        v = DequantizeLinear (all, step)  z = Conv (y, v)"""
    form = {"step": np.float32(0.021), "other": np.float32(0.0165), "zero": np.int8(9)}
    weights = {"each": codes(np.int8, 3, 1, 1, 1) // 2, "all": codes(np.int8, 2, 3, 1, 1) // 2}
    model = parse(f"g (float[1, 3, 4, n] x) => (y, p, z) {{ {nodes} }}", **form, **weights)
    check(model, {"x": noise(1, 3, 4, 4)})


def after_a_product(nodes, outputs="y", **more):
    first = "q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)"
    weights = "w = DequantizeLinear (codes, step)  p = MatMul (d, w)"
    form = {"step": np.float32(0.25), "zero": np.uint8(127), "codes": np.eye(64, dtype=np.int8) * 4}
    return parse(f"g (float[n, 64] x) => ({outputs}) {{ {first}  {weights}  {nodes} }}", **form, **more)


def test_each_quantizer_after_the_last_product_is_one_layer(tmp_path):
    step = "q{0} = QuantizeLinear (t{0}, step)  d{0} = DequantizeLinear (q{0}, step)  t{1} = Tanh (d{0})"
    model = after_a_product("t0 = Abs (p) " + " ".join(step.format(k, k + 1) for k in range(12)), "t12")
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert layer_types(tmp_path / "m.xml").count("FakeQuantize") == 13
    assert "FloorMod" not in layer_types(tmp_path / "m.xml")


@pytest.mark.parametrize("last", ["Reshape (r, flat)", "Less (e, limit)"])
def test_ties_are_rounded_exactly_in_an_input_and_where_the_codes_show(last):
    nodes = f"r = QuantizeLinear (p, half, zero)  e = DequantizeLinear (r, half, zero)  y = {last}"
    model = after_a_product(nodes, half=np.float32(0.5), flat=[-1], limit=np.float32(0.3))
    check(model, {"x": np.arange(-32, 32, dtype=np.float32)[None] / 8})


@pytest.mark.parametrize("type", [np.uint8, ml_dtypes.uint4])
def test_compressed_weights_stay_so_beside_int8_kernels(type, tmp_path):
    nodes = "v = DequantizeLinear (packed, steps, zeros)  y = MatMul (p, v)"
    packed, zeros = (codes(np.uint8, 64, 32) % 16).astype(type), np.full(32, 7).astype(type)
    model = after_a_product(nodes, packed=packed, steps=scales(32), zeros=zeros)
    check(model, {"x": noise(3, 64)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    stored = "u8" if type is np.uint8 else "u4"
    assert kernels(tmp_path / "m.xml") == [("FullyConnected", "u8", "i8"), ("FullyConnected", "f32", stored)]


def check_on_codes(shape, nodes, *, options=None, **weights):
    """`d` is the dequantized input, and `w` the weights `codes` with the scale `step`."""
    start = "q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)"
    text = f"g (float{list(shape)} x) => (y) {{ {start}  w = DequantizeLinear (codes, step)  {nodes} }}"
    model = parse(text, step=np.float32(1 / 32), zero=np.int8(-14), **weights)
    check(model, {"x": noise(*shape)}, atol=1e-3, options=options)


@pytest.mark.parametrize("int8", ["fast", "portable"])
@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose <perm = [0, 1, 3, 2]> (x)  y = Conv (t, w)",
        "t = Transpose <perm = [0, 2, 1, 3]> (d)  r = Relu (t)  y = Conv (r, w)",
        "c = Conv (d, w)  y = Transpose <perm = [0, 3, 2, 1]> (c)",
        "c = Conv <strides = [2, 2]> (d, w)  y = Transpose <perm = [0, 2, 3, 1]> (c)",
        "v = DequantizeLinear (codes, step, three)  c = Conv (d, v)  y = Transpose (c)",
    ],
)
def test_a_pointwise_convolution_beside_a_transpose(nodes, int8):
    weights = np.abs(codes(np.int8, 4, 4, 1, 1) // 2) + np.int8(5)
    check_on_codes((2, 4, 4, 4), nodes, options={"int8": int8}, codes=weights, three=np.int8(3))


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((2, 2, 10, 2), (34, 1, 3, 3), "group = 2, strides = [1, 2], pads = [0, 0, 0, 1]"),
        ((2, 1, 3, 3), (17, 1, 1, 2), "strides = [1, 2]"),
        ((2, 1, 8, 1), (1, 1, 3, 2), "dilations = [2, 2], pads = [0, 1, 2, 1]"),
    ],
)
def test_a_convolution_whose_groups_read_one_channel(shape, kernel, attributes):
    check_on_codes(shape, f"y = Conv <{attributes}> (d, w)", codes=codes(np.int8, *kernel) // 2)


def test_a_transposed_convolution_of_a_gate_with_a_zero_point_for_each_channel():
    nodes = """s = Sigmoid (d)  t = Tanh (d)  g = Mul (s, t)
        v = DequantizeLinear <axis = 1> (codes, steps, zeros)  y = ConvTranspose (g, v)"""
    form = {"steps": scales(3), "zeros": np.uint8([71, 59, 65])}
    check_on_codes((2, 4, 5, 5), nodes, codes=codes(np.uint8, 4, 3, 2, 2), **form)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(4, 1, 2), (1, 32, 16), (8, 256, 3)])
def test_two_small_linear_layers_without_biases(rows, inner, columns):
    nodes = """p = MatMul (d, w)  r = QuantizeLinear (p, wide, zero)  e = DequantizeLinear (r, wide, zero)
        v = DequantizeLinear <axis = 1> (more, steps)  y = MatMul (e, v)"""
    first, more = codes(np.int8, inner, inner) // 2, codes(np.int8, inner, columns) // 2
    check_on_codes((rows, inner), nodes, codes=first, more=more, steps=scales(columns), wide=np.float32(0.77))


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((8, 3, 1, 1), "strides = [2, 2]"),
        ((8, 3, 2, 2), "strides = [1, 2], dilations = [2, 1], output_padding = [0, 1]"),
    ],
)
def test_a_transposed_convolution_whose_windows_leave_gaps(kernel, attributes):
    nodes = f"""r = QuantizeLinear (x, step)  e = DequantizeLinear (r, step)
        v = DequantizeLinear <axis = 1> (codes, steps)
        c = ConvTranspose <{attributes}> (e, v, bias)  t = QuantizeLinear (c, wide, zero)
        y = DequantizeLinear (t, wide, zero)"""
    form = {"bias": noise(3), "steps": scales(3), "wide": np.float32(0.0771)}
    check_on_codes((2, 8, 5, 2), nodes, codes=codes(np.int8, *kernel) // 2, **form)


def test_a_dilated_window_that_misses_a_narrow_image():
    nodes = "y = Conv <dilations = [1, 2], pads = [1, 1, 1, 1]> (d, w, bias)"
    check_on_codes((2, 3, 4, 1), nodes, codes=codes(np.int8, 4, 3, 3, 2) // 2, bias=noise(4))


def test_a_bias_after_a_convolution_that_has_another_reader():
    nodes = """c = Conv (x, w)  a = Add (c, bias)
        q = QuantizeLinear (a, step, zero)  y = DequantizeLinear (q, step, zero)"""
    form = {"w": noise(4, 4, 1, 2), "bias": noise(1, 4, 1, 1), "step": np.float32(0.03), "zero": np.int8(0)}
    check(parse(f"g (float[n, 4, 3, 6] x) => (y, c) {{ {nodes} }}", **form), {"x": noise(2, 4, 3, 6)})


def test_a_number_of_higher_rank_less_quantized_values():
    nodes = "p = MatMul (d, w)  y = Sub (number, p)"
    check_on_codes((4, 4), nodes, codes=codes(np.int8, 4, 4) // 2, number=noise(1, 1, 1))


def test_a_strided_pointwise_convolution_of_a_linear_layer():
    nodes = """p = MatMul (d, w)  a = Add (p, bias)  k = DequantizeLinear (code, step)
        y = Conv <strides = [2]> (a, k, shift)"""
    form = {"bias": noise(4), "code": np.int8([[[61]]]), "shift": noise(1)}
    check_on_codes((3, 1, 12), nodes, codes=codes(np.int8, 12, 4) // 2, **form)


def test_a_quantizer_behind_a_reduction_and_a_concat():
    nodes = """m = ReduceMin (x, second)  c = Concat <axis = 1> (m, x)  q = QuantizeLinear (c, step, zero)
        y = DequantizeLinear (q, step, zero)  z = Conv (x, w)"""
    form = {"second": [1], "step": np.float32(0.0168), "zero": np.uint8(121), "w": noise(2, 4, 1, 1)}
    check(parse(f"g (float[n, c, h, k] x) => (y, z) {{ {nodes} }}", **form), {"x": noise(1, 4, 3, 6)})
