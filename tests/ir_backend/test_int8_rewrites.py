"""Networks as onnxruntime quantizes them must survive the CPU device's rewriting for int8 kernels."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

from support import TOOLKIT, assert_same, noise, parse, run_ir, run_onnx
from support.quantized import kernels


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = [feed]

    def get_next(self):
        return self.feeds.pop() if self.feeds else None


@pytest.fixture(params=["fixed", "free"])
def check_quantized(request, tmp_path):
    """Weights have 7 bits, since 8 overflow the kernels of a CPU without VNNI. Returns the IR's path."""

    def check(shape, nodes, activation_type=QuantType.QInt8, weight_type=QuantType.QInt8, **weights):
        declared = ", ".join(map(str, shape if request.param == "fixed" else ("n", *shape[1:])))
        arrays = {name: noise(*w) if isinstance(w, tuple) else w for name, w in weights.items()}
        model = parse(f"g (float[{declared}] x) => (float[] y) {{ {nodes} }}", **arrays)
        source, xml, feed = tmp_path / "m.onnx", tmp_path / "m.xml", {"x": noise(*shape)}
        types = {"activation_type": activation_type, "weight_type": weight_type}
        quantization.quantize_static(model, source, Calibration(feed), reduce_range=True, **types)
        TOOLKIT.convert(source, xml)
        expected = run_onnx(onnx.load(source), feed)
        assert_same(run_ir(xml, feed), expected, atol=0.03 * np.abs(expected[0]).max())
        return xml

    return check


def test_a_network_that_ends_in_a_convolution(check_quantized):
    xml = check_quantized((2, 8, 6, 6), "y = Conv (x, w)", w=(2, 8, 1, 1))
    assert kernels(xml) == [("Convolution", "u8", "i8")]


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
    nodes = "a = MatMul (x, w)  m = GlobalAveragePool (a)  y = MatMul (m, v)"
    check_quantized((8, 8, 8), nodes, w=(8, 8), v=(1, 1))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_values_of_two_scales_joined_before_a_convolution(axis, check_quantized):
    nodes = f"a = Softsign (x)  b = Neg (a)  c = Concat <axis = {axis}> (a, b)  y = Conv (c, w)"
    check_quantized((8, 8, 8, 8), nodes, w=(2, 16 if axis == 1 else 8, 3, 3))


def test_a_transposed_convolution_with_unsigned_weights(check_quantized):
    nodes = "a = Mul (x, x)  y = ConvTranspose (a, w)"
    check_quantized((3, 6, 8, 8), nodes, QuantType.QUInt8, QuantType.QUInt8, w=(6, 6, 3, 3))


def test_a_vector_times_a_matrix(check_quantized):
    nodes = "r = ReduceMin <keepdims = 0> (x, first)  s = Add (r, r)  a = Mul (s, v)  y = MatMul (a, w)"
    check_quantized((4, 4), nodes, first=[0], v=(4,), w=(4, 4))
