"""Forms that onnxruntime runs, though ONNX's text or OpenVINO's kernels do not provide for them."""

import ml_dtypes
import numpy as np
import pytest

from support import check, noise, one_node, parse


def test_private_attributes_and_copies_between_devices_mean_nothing():
    model = parse('g (float[3] x) => (y) { a = MemcpyToHost(x) b = Relu<__at="a">(a) y = MemcpyFromHost(b) }')
    check(model, {"x": noise(3)}, expected=[np.maximum(noise(3), 0)])


def test_a_domain_that_is_not_imported_is_read_at_its_newest_version():
    header = '<ir_version: 8, opset_import: ["com.microsoft": 1]>'
    model = parse(header + "g (float[2,3,4] x) => (y) { a = com.microsoft.Gelu(x) y = Softmax(a) }")
    check(model, {"x": noise(2, 3, 4)})


@pytest.mark.parametrize("opset", [7, 9, 15])
def test_omitted_outputs_do_not_turn_training_on(opset):
    weights = {"g": noise(3), "b": noise(3, seed=1), "m": noise(3, seed=2), "v": abs(noise(3))}
    model = parse(
        'g (float[2,3] x) => (y) { y, "", "" = BatchNormalization(x, g, b, m, v) }', opset, **weights
    )
    g, b, m, v = weights.values()
    check(model, {"x": noise(2, 3)}, expected=[(noise(2, 3) - m) / np.sqrt(v + 1e-5) * g + b])


@pytest.mark.parametrize(
    "operands",
    [
        ("Compress", noise(3), np.array([[True, False, True]])),
        ("Expand", noise(1), np.int64(4)),
        ("Expand", noise(1), np.int64([[2, 4]])),
        ("Resize", noise(1, 1, 4, 4), None, np.float32([[1, 1, 2, 2]])),
    ],
)
def test_operands_of_a_loose_shape(operands):
    check(*one_node(*operands, constant=[len(operands) - 2]))


def test_stash_type_0_is_float32():
    check(*one_node("LayerNormalization", noise(2, 4), noise(4), stash_type=0))


@pytest.mark.parametrize(("height", "free"), [(2, ()), (2, (2,)), (5, (2,)), (6, (2,))])
@pytest.mark.parametrize(
    ("op", "form"),
    [
        ("MaxPool", {}),
        ("LpPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1, "opset": 11}),
        ("AveragePool", {"count_include_pad": 1, "pads": [0, 1, 0, 0]}),
    ],
)
def test_a_window_that_overhangs_its_axis(op, form, height, free):
    check(*one_node(op, noise(1, 2, height, 4), free=free, kernel_shape=[3, 2], strides=[3, 2], **form))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("width", "constant"), [(4, [2]), (14, [2]), (14, [])])
def test_resize_by_a_scale_that_keeps_a_size(mode, width, constant):
    scales = np.float32([1, 1, 1.2, 1.2])
    check(*one_node("Resize", noise(1, 1, 4, width), None, scales, constant=constant, free=(2, 3), mode=mode))


@pytest.mark.parametrize(("to", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_a_cast_through_16_bits_rounds(to, dtype):
    bits = np.random.default_rng(0).integers(0x0C00_0000, 0x7F80_0000, 4000, np.uint32)
    ties = [bits & 0xFFFF_E000 | 0x1000, bits & 0xFFFF_0000 | 0x8000]
    edges = np.float32([0, 65504, 65519.9, 65520, 2.0**-25, 3 * 2.0**-25, 1.9999, 3.4e38, np.inf, np.nan])
    x = np.concatenate([*(b.view(np.float32) for b in (bits, *ties)), edges, -edges])
    model = parse(f"g (float[n] x) => (y) {{ h = Cast<to={to}>(x) n = Neg(h) y = Cast<to=1>(n) }}")
    with np.errstate(over="ignore"):
        check(model, {"x": x}, expected=[-x.astype(dtype).astype(np.float32)], rtol=0, atol=0)


def test_rounding_shows_through_ops_that_only_select():
    model = parse("g (float[2,8] x) => (y) { h = Cast<to=10>(x) m = ReduceMax(h) y = Cast<to=1>(m) }")
    x = noise(2, 8)
    check(model, {"x": x}, expected=[np.float32(np.float16(x).max(keepdims=True))], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op", "weights", "form"),
    [
        ("Conv", (4, 2, 2, 3), "group=2, strides=[2,1], dilations=[1,2], pads=[1,0,0,2]"),
        ("Conv", (4, 4, 3, 2), 'auto_pad="SAME_LOWER", strides=[2,2]'),
        ("ConvTranspose", (4, 2, 2, 3), "group=2, strides=[2,1], pads=[1,0,0,1], output_padding=[1,0]"),
    ],
)
def test_weights_of_a_free_shape(op, weights, form):
    model = parse(
        f"g (float[n,4,h,7] x, float[m,c,a,b] w) => (y) {{ y = {op}<{form}>(x, w, b) }}", b=noise(4)
    )
    check(model, {"x": noise(2, 4, 6, 7), "w": noise(*weights)})


@pytest.mark.parametrize("axes", [[], [-1], [2, 0]])
@pytest.mark.parametrize("op", ["ReduceSum<noop_with_empty_axes=1>", "ReduceMax", "ReduceMean"])
def test_axes_of_a_free_length(op, axes):
    model = parse(f"g (float[n,3,4] x, int64[k] axes) => (y) {{ y = {op}(x, axes) }}")
    check(model, {"x": noise(2, 3, 4), "axes": np.int64(axes)})
