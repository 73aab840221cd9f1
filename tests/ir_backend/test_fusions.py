"""Neighbours that the CPU device would fuse wrongly must keep their numbers."""

import numpy as np
import pytest
from onnx import TensorProto

from support import TOOLKIT, check, layer_types, noise, parse
from support.routes import layers_of


def model_of(shape, nodes, **weights):
    """A weight given as a tuple is noise of that shape."""
    arrays = {name: noise(*w) if isinstance(w, tuple) else w for name, w in weights.items()}
    return parse(f"g (float{list(shape)} x) => (y) {{ {nodes} }}".replace("'", ""), **arrays)


def check_fixed_and_free(shape, nodes, **weights):
    for declared in shape, ("n", *shape[1:]):
        check(model_of(declared, nodes, **weights), {"x": noise(*shape)}, atol=1e-4)


@pytest.mark.parametrize("width", [4, 5])
@pytest.mark.parametrize("then", ["Mul (active, scale)", "BatchNormalization (active, v, v, v, v)"])
def test_a_linear_layer_on_images_before_an_op_on_each_channel(width, then):
    nodes = f"product = MatMul (x, w)  active = Relu (product)  y = {then}"
    check_fixed_and_free((2, 4, 6, 8), nodes, w=(8, width), scale=(4, 1, 1), v=np.abs(noise(4)))


def test_the_same_for_a_large_weight_that_is_stored_transposed():
    nodes = "turned = Transpose (w)  product = MatMul (x, turned)  a = Relu (product)  y = Mul (a, scale)"
    check_fixed_and_free((2, 256, 2, 256), nodes, w=noise(256, 256) / 16, scale=(256, 1, 1))


@pytest.mark.parametrize("width", [4, 6])
def test_a_temperature_for_each_head_of_keys_that_a_linear_layer_makes(width):
    nodes = (
        "k = MatMul (x, w)  t = Transpose <perm = [0, 1, 3, 2]> (k)  s = MatMul (x, t)  y = Mul (s, heads)"
    )
    check_fixed_and_free((2, 4, 5, width), nodes, w=(width, width), heads=(4, 1, 1))


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_a_constant_for_each_column_of_a_product_whose_width_is_free(op):
    nodes = f"n = Neg (x)  t = Transpose (n)  p = MatMul (x, t)  a = Relu (p)  y = {op} (a, v)"
    check_fixed_and_free((4, 3), nodes, v=(4,))


@pytest.mark.parametrize(
    "negative",
    [
        "n = Neg (x)  r = Relu (n)  part = Neg (r)  low = Mul (part, slope)",
        "n = Neg (x)  r = Relu (n)  part = Neg (r)  low = Mul (slope, part)",
        "a = Abs (x)  d = Sub (x, a)  twice = Mul (d, slope)  low = Mul (twice, half)",
    ],
)
def test_a_prelu_that_is_spelled_out_with_its_channels_last(negative):
    nodes = f"high = Relu (x)  {negative}  y = Add (high, low)"
    check_fixed_and_free((2, 4, 3, 4), nodes, slope=(4,), half=np.float32(0.5))


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Exp (x)  sum = ReduceSum <keepdims = 0> (e, last)  y = Div (e, sum)",
        """p = Mul (x, x)  m = ReduceMean <keepdims = 0> (p, last)
        a = Add (m, eps)  r = Sqrt (a)  y = Div (x, r)""",
        """c = ReduceMean (x, last)  d = Sub (x, c)  p = Mul (d, d)  m = ReduceMean <keepdims = 0> (p, last)
        a = Add (m, eps)  r = Sqrt (a)  i = Reciprocal (r)  y = Mul (d, i)""",
    ],
)
def test_a_statistic_that_lost_its_axis_is_broadcast_along_another(nodes):
    check_fixed_and_free((4, 4, 4), nodes, last=[2], eps=np.float32(0.1))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_largest_elements_of_a_slice(axis):
    nodes = (
        "s = Slice (x, first, last, axis)  i = ArgMax <axis = 1> (s)  y = GatherElements <axis = 1> (s, i)"
    )
    check_fixed_and_free((4, 5), nodes, first=[0], last=[-1], axis=[axis])


@pytest.mark.parametrize("operands", ["x, w", "w, x"])
@pytest.mark.parametrize("slope", [(4, 1, 1, 1), (4,)])
def test_prelu_after_a_product_of_many_axes(operands, slope):
    nodes = f"product = MatMul ({operands})  y = PRelu (product, slope)"
    check_fixed_and_free((2, 4, 4, 4, 4), nodes, w=(4, 4), slope=slope)


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_a_constant_for_each_column_of_a_product_of_five_axes(op):
    check_fixed_and_free((2, 3, 4, 4, 4), f"p = MatMul (x, x)  a = Relu (p)  y = {op} (a, v)", v=(4,))


POOLED = (
    "a = Conv (x, w, v)  b = BatchNormalization (a, v, low, v, v)  p = MaxPool <kernel_shape = [2, 2]> (b) "
)
POOL_WEIGHTS = {"w": (4, 4, 1, 1), "v": np.abs(noise(4)) / 4, "low": -np.ones(4, np.float32)}


@pytest.mark.parametrize(
    "rest",
    [
        *(f"y = {op} (p)" for op in ("Abs", "Gelu", "HardSwish", "Mish", "LeakyRelu <alpha = -1.0>")),
        "gate = Sigmoid (p)  y = Mul (p, gate)",
        "squashed = Tanh (p)  y = Abs (squashed)",
        "flat = Flatten (p)  y = Gelu (flat)",
    ],
)
def test_an_activation_that_is_not_monotonic_stays_behind_the_pool(rest):
    check_fixed_and_free((2, 4, 8, 8), POOLED + rest, **POOL_WEIGHTS)


def test_relu_may_still_move_ahead_of_the_pool(tmp_path):
    model = model_of((2, 4, 8, 8), POOLED + "y = Relu (p)", **POOL_WEIGHTS)
    assert layers_of(model, tmp_path)[-3:] == ["MaxPool", "ReLU", "Result"]


@pytest.mark.parametrize("group", [1, 2])
def test_zeros_around_the_input_of_a_strided_transposed_convolution(group):
    nodes = (
        f"a = Pad (x, p)  y = ConvTranspose <group = {group}, strides = [2, 2], pads = [1, 1, 1, 1]> (a, w)"
    )
    check_fixed_and_free((1, 2, 5, 5), nodes, p=[0, 0, 1, 1] * 2, w=(2, 2, 3, 3))


@pytest.mark.parametrize("op", ["Mul", "Div"])
@pytest.mark.parametrize(("group", "window"), [(1, (3,)), (4, (3, 1))])
def test_a_window_of_the_kernels_size_before_a_padded_convolution(op, group, window):
    nodes = f"a = {op} (x, window)  y = Conv <group = {group}, pads = [1, 1, 1, 1]> (a, w)"
    check_fixed_and_free((1, 4, 3, 3), nodes, window=1 + np.abs(noise(*window)), w=(4, 4 // group, 3, 3))


@pytest.mark.parametrize(
    "between",
    ["b = Pad (a, p)", "c = Pad (a, p)  b = Pad (c, p)", "c = Unsqueeze (a, last)  b = Squeeze (c, last)"],
)
def test_the_same_behind_ops_that_the_device_removes(between):
    nodes = f"a = Mul (x, window)  {between}  y = Conv <pads = [1, 0, 0, 1]> (b, w)"
    check_fixed_and_free((1, 4, 3, 3), nodes, window=(3, 3), w=(4, 4, 3, 3), p=[0, 0, 1, 1] * 2, last=[4])


def test_a_window_of_another_size_needs_no_fence(tmp_path):
    model = model_of((1, 4, 5, 5), "a = Mul (x, window)  y = Conv (a, w)", window=(5, 5), w=(4, 4, 3, 3))
    assert "Maximum" not in layers_of(model, tmp_path)


def test_padded_sides_of_free_size_are_cut_into_blocks_and_enlarged():
    nodes = 'a = Pad (x, p)  b = SpaceToDepth <blocksize = 2> (a)  y = Resize (b, "", twice)'
    model = model_of(("n", 2, "h", 3), nodes, p=[0, 0, 0, 1, 0, 0, 1, 0], twice=np.float32([1, 1, 2, 2]))
    check(model, {"x": noise(2, 2, 5, 3)})


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_zeros_around_the_input_of_a_convolution_with_automatic_pads(auto_pad):
    nodes = f'a = Pad (x, p)  y = Conv <auto_pad = "{auto_pad}"> (a, w)'
    check(model_of(("n", 2, "h", 6), nodes, p=[0, 0, 1, 1] * 2, w=(2, 2, 3, 3)), {"x": noise(1, 2, 6, 6)})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv <pads = [0, 1, 1, 2]> (x, w, b)",
        "a = Mul (x, b)  y = Conv <pads = [1, 0, 2, 1], strides = [2, 1]> (a, w, b)",
        "a = Pad (x, p)  s = Add (a, a)  c = Pad (s, p)  y = Conv <strides = [2, 2]> (c, w, b)",
    ],
)
def test_windows_that_lie_wholly_in_the_padding(nodes):
    check_fixed_and_free((2, 1, 4, 4), nodes, w=(1, 1, 1, 1), b=(1,), p=[0, 0, 1, 1] * 2)


def test_ordinary_zeros_may_still_be_merged_into_a_convolution(tmp_path):
    model = model_of((1, 2, 9), "a = Pad (x, p)  y = Conv (a, w)", p=[0, 0, 2, 0, 0, 0], w=(2, 2, 3))
    assert "Maximum" not in layers_of(model, tmp_path)


@pytest.mark.parametrize("op", ["Add", "Sub"])
def test_one_image_added_to_the_convolutions_of_a_whole_batch(op):
    nodes = f"t = Tanh (x)  mean = ReduceMean (t, first)  c = Conv (x, w, b)  y = {op} (mean, c)"
    check_fixed_and_free((3, 4, 5, 5), nodes, first=[0], w=(4, 4, 1, 1), b=(4,))


def test_a_quantized_bias_is_still_fused_into_its_convolution(tmp_path):
    nodes = "b = DequantizeLinear <axis = 0> (q, s)  y = Conv (x, w, b)"
    model = model_of(("n", 4, 5, 5), nodes, q=np.arange(4, dtype=np.int32), s=(4,), w=(4, 4, 1, 1))
    assert "Maximum" not in layers_of(model, tmp_path)


CODES = (20 * noise(64, 64)).astype(np.int8)


@pytest.mark.parametrize(
    ("nodes", "scales"),
    [
        ("w = DequantizeLinear <axis = 0> (q, s)  y = MatMul (x, w)", (64,)),
        ("w = DequantizeLinear <axis = 0> (q, s, z)  y = MatMul (x, w)", (64,)),
        ("w = DequantizeLinear <axis = 1> (q, s)  y = Gemm <transB = 1> (x, w)", (64,)),
        ("w = DequantizeLinear <axis = 1, block_size = 16> (q, s)  y = MatMul (x, w)", (64, 4)),
        ("w = DequantizeLinear <axis = 0, block_size = 16> (q, s)  y = Gemm <transB = 1> (x, w)", (4, 64)),
        ("c = Cast <to = 1> (q)  w = Mul (c, s)  y = MatMul (x, w)", (64, 1)),
        ("c = Cast <to = 1> (q)  m = Mul (c, s)  w = Transpose (m)  y = MatMul (x, w)", (64,)),
    ],
)
def test_weights_whose_columns_share_their_scales(nodes, scales):
    check_fixed_and_free((3, 64), nodes, q=CODES, s=np.abs(noise(*scales)) / 50, z=CODES[0])


@pytest.mark.parametrize(("form", "scales"), [("axis = 1", (64,)), ("axis = 0, block_size = 16", (4, 64))])
def test_weights_with_scales_for_each_column_stay_compressed(form, scales, tmp_path):
    model = model_of((3, 64), f"w = DequantizeLinear <{form}> (q, s)  y = MatMul (x, w)", q=CODES, s=scales)
    assert "Maximum" not in layers_of(model, tmp_path)


@pytest.mark.parametrize("repeats", [[1, 2, 2, 1], [2, 3, 1, 2], [1, 1, 1, 2]])
@pytest.mark.parametrize("first", ["Identity", "AveragePool <kernel_shape = [2, 2]>"])
def test_copies_of_a_single_channel(first, repeats):
    check_fixed_and_free((2, 1, 4, 3), f"a = {first} (x)  y = Tile (a, repeats)", repeats=repeats)


def test_a_joined_vector_keeps_its_signs_for_the_readers_beside_abs():
    check_fixed_and_free((9,), "n = Neg (x)  c = Concat <axis = 0> (x, n)  a = Abs (c)  y = Add (a, c)")


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("factors", [(4,), (4, 1)])
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2]])
def test_factors_after_a_reduction_of_three_axes(axes, factors, keepdims):
    nodes = f"sums = ReduceL1 <keepdims = {keepdims}> (x, axes)  y = Mul (sums, v)"
    check_fixed_and_free((4, 4, 4), nodes, axes=axes, v=factors)


@pytest.mark.parametrize("type", [TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL])
@pytest.mark.parametrize("indices", [[0], [0, -1, 0]])
def test_gathering_along_a_new_axis(type, indices):
    nodes = f"c = Cast <to = {type}> (x)  u = Unsqueeze (c, first)  y = Gather (u, indices)"
    check(model_of(("n", "m", 4), nodes, first=[0], indices=indices), {"x": np.trunc(3 * noise(2, 5, 4))})


@pytest.mark.parametrize(("axis", "is_constant"), [(0, True), (1, False)])
def test_a_reshape_that_leaves_free_dims_in_place_has_a_constant_target(axis, is_constant, tmp_path):
    nodes = "all = Shape (x)  first = Gather (all, axis)  size = Concat <axis = 0> (first, rest)"
    model = parse(
        f"g (float[n, m, 4] x) => (y) {{ {nodes}  y = Reshape (x, size) }}", axis=[axis], rest=[-1, 2]
    )
    check(model, {"x": noise(3, 5, 4)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert ("ShapeOf" not in layer_types(tmp_path / "m.xml")) == is_constant


def test_a_strided_pointwise_convolution_of_a_second_output():
    nodes = "a, b = Split <axis = 1, num_outputs = 2> (x)  r = Relu (b)  y = Conv <strides = [2, 2]> (r, w)"
    check_fixed_and_free((2, 4, 5, 6), nodes, w=(3, 2, 1, 1))


@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 4)])
@pytest.mark.parametrize("then", ["Mul (p, half)", "HardSigmoid (p)"])
def test_a_factor_after_a_product_with_a_vector(shape, then):
    check_fixed_and_free(shape, f"p = MatMul (x, v)  y = {then}", v=(4,), half=np.float32(0.5))


@pytest.mark.parametrize("moved", ["Transpose (x)", "Gather (x, first)", "Concat <axis = 0> (x, x)"])
@pytest.mark.parametrize("op", ["Min", "Mod <fmod = 1>"])
def test_a_number_of_higher_rank_adds_its_axes_to_moved_data(moved, op):
    number = np.full((1,) * 5, 0.3, np.float32)
    check_fixed_and_free((1, 4, 2, 4), f"a = {moved}  y = {op} (a, number)", first=0, number=number)


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_a_number_of_higher_rank_adds_its_axes_to_attention(op):
    nodes = f"s = MatMul (x, k)  t = {op} (s, number)  p = Softmax (t)  y = MatMul (p, v)"
    check_fixed_and_free((4, 8), nodes, k=(8, 4), v=(4, 8), number=np.full((1, 1, 1), -0.3, np.float32))


@pytest.mark.parametrize("choice", ["yes, s, low", "no, low, s", "yes, s, n", "no, n, s"])
def test_a_condition_of_higher_rank_adds_its_axes_to_attention(choice):
    nodes = f"s = MatMul (x, k)  n = MatMul (x, j)  t = Where ({choice})  p = Softmax (t)  y = MatMul (p, v)"
    form = {"yes": np.full((1,) * 4, True), "no": np.full((1,) * 4, False), "low": np.float32(-9)}
    check_fixed_and_free((4, 8), nodes, k=(8, 4), j=(8, 4), v=(4, 8), **form)


def test_one_dynamic_channel_added_to_a_convolution():
    text = "g (float[n, 8, 5, 5] x, float[n, c, 5, 5] z) => (y) { a = Conv (x, w)  y = Add (a, z) }"
    check(parse(text, w=noise(4, 8, 1, 1)), {"x": noise(2, 8, 5, 5), "z": noise(2, 1, 5, 5)})


def test_arithmetic_on_an_empty_tensor_that_was_expanded():
    text = "g (float[n, m] x) => (y) { e = Expand (x, ones)  y = Sub (half, e) }"
    check(parse(text, ones=[1, 1, 1], half=np.float32([0.5])), {"x": noise(2, 0)})


def test_a_state_that_an_inner_scan_hands_on_unchanged():
    inner = "h (float[] a, float[] b) => (c, d) { c = Identity (a)  d = Identity (a) }"
    outer = f"""f (float[] s, float[] r) => (t, u) {{
        e, rows = Scan <num_scan_inputs = 1, body = {inner}> (x, s)  t = Identity (e)  u = Identity (s) }}"""
    nodes = f"y, all = Scan <num_scan_inputs = 1, scan_output_axes = [1], body = {outer}> (x, x)"
    check(model_of((3, 4), nodes), {"x": noise(3, 4)})


def test_a_mask_that_gives_attention_its_heads():
    nodes = "s = MatMul (x, k)  t = Add (s, mask)  p = Softmax (t)  y = MatMul (p, v)"
    model = model_of((1, 4, 8), nodes, k=(1, 8, 4), v=(1, 4, 8), mask=(3, 2, 4, 4))
    check(model, {"x": noise(1, 4, 8)}, atol=1e-4)


@pytest.mark.parametrize("other", ["Concat <axis = 0> (a, x)", "Flatten (a)"])
@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ((4, 8, 16), "a = Neg (x)  y = LSTM <hidden_size = 2> (a, gates, state)"),
        ((2, 6, 16), "a = Neg (x)  t = Transpose <perm = [0, 2, 1]> (a)  y = Conv (t, line)"),
        ((2, 16, 6, 6), "a = Conv (x, w)  t = Transpose <perm = [0, 2, 3, 1]> (a)  y = Flatten (t)"),
        (
            (2, 6, 6, 16),
            "a = Neg (x)  s = Transpose <perm = [0, 1, 3, 2]> (a)  t = Transpose <perm = [0, 2, 1, 3]> (s)"
            "  y = Conv (t, w)",
        ),
    ],
)
def test_a_transposed_tensor_that_is_also_joined_or_returned(shape, nodes, other):
    shapes = {"w": (16, 16, 1, 1), "line": (16, 16, 3), "gates": (1, 8, 16), "state": (1, 8, 2)}
    text = f"g (float{list(shape)} x) => (y, z) {{ {nodes}  z = {other} }}"
    check(
        parse(text, **{name: noise(*dims) for name, dims in shapes.items()}), {"x": noise(*shape)}, atol=1e-4
    )


def test_a_constant_loop_whose_last_operand_is_empty():
    step = (
        "(int64 i, bool on, s) => (more, next, row) { more = Less (i, one)  next = Neg (s)  row = Neg (i) }"
    )
    nodes = f"last, y = Loop <body = step {step}> (n, yes, nothing)"
    constants = {
        "n": np.int64(5),
        "one": np.int64(1),
        "yes": np.array(True),
        "nothing": np.zeros(0, np.float32),
    }
    check(parse(f"g (float[3] x) => (last, y) {{ {nodes} }}", **constants), {"x": noise(3)})
