"""Neighbours that the CPU device would fuse wrongly must keep their numbers."""

import numpy as np
import pytest

from support import check, noise, parse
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
