import numpy as np
import pytest

import graphferry
from support import TOOLKIT, check, check_op, noise
from support.routes import both_routes, check_layer, layers_of, one_layer, reference

route = both_routes("DeformConv")


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3,), {"pads": [2, 0], "dilations": [2]}),
        ((3, 2), {"strides": [2, 3], "pads": [1, 0, 2, 3], "group": 2}),
        ((3, 3), {"group": 4, "auto_pad": "VALID"}),
        ((2, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((4, 1), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((2, 2, 3), {"strides": [1, 2, 2], "group": 2}),
    ],
)
def test_conv(kernel, attributes):
    x, w = noise(2, 4, *(7, 8, 5)[: len(kernel)]), noise(8, 4 // attributes.get("group", 1), *kernel)
    check_layer("Conv", x, w, noise(8), **attributes)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding_allows_for_dilation(auto_pad):
    x, w, attributes = noise(1, 2, 8, 7), noise(3, 2, 2, 3), {"dilations": [3, 2], "strides": [1, 2]}
    pads = [1, 2, 2, 2] if auto_pad == "SAME_UPPER" else [2, 2, 1, 2]
    expected = reference(one_layer("Conv", x, w, pads=pads, **attributes), x)
    check_layer("Conv", x, w, auto_pad=auto_pad, expected=expected, **attributes)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((4,), {"strides": [2], "pads": [1, 1], "group": 4}),
        ((3, 2), {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2], "group": 2}),
        ((3, 3), {"strides": [2, 1], "dilations": [3, 2], "output_padding": [1, 0]}),
        ((3, 4), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 4), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ((3, 3), {"strides": [2, 2], "auto_pad": "VALID"}),
        ((3, 3), {"strides": [2, 2], "output_shape": [8, 8]}),
        ((3, 3), {"strides": [2, 3], "output_shape": [10, 12], "auto_pad": "SAME_UPPER"}),
        ((2, 2), {"pads": [2, 0, 0, 3]}),
        ((2, 2, 3), {"strides": [1, 2, 2]}),
    ],
)
def test_conv_transpose(kernel, attributes):
    x, w = noise(2, 4, *(4, 5, 3)[: len(kernel)]), noise(4, 2, *kernel)
    check_layer("ConvTranspose", x, w, noise(2 * attributes.get("group", 1)), **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_weights_may_be_inputs(op):
    check_op(op, noise(2, 4, 5, 5), noise(4, 2, 3, 3), noise(4), group=2, strides=[2, 1])


def test_output_padding_beyond_the_stride_holds_only_the_bias():
    x, w, b = noise(1, 2, 4), noise(2, 3, 2), noise(3)
    (plain,) = reference(one_layer("ConvTranspose", x, w, dilations=[3]), x)
    expected = np.pad(plain, [(0, 0), (0, 0), (0, 2)]) + b[:, None]
    check_layer("ConvTranspose", x, w, b, dilations=[3], output_padding=[2], expected=[expected])


def test_a_convolution_is_what_the_runtime_fuses(tmp_path):
    model = one_layer("Conv", noise(1, 4, 5, 5), noise(4, 2, 3, 3), noise(4), group=2, free=(0,))
    layers = [layer for layer in layers_of(model, tmp_path) if layer != "Const"]
    assert layers == ["Parameter", "GroupConvolution", "Add", "Result"]


def test_mismatched_channels_are_named(tmp_path):
    with pytest.raises(graphferry.GraphferryError, match="channels of the input and the weights"):
        TOOLKIT.convert(one_layer("Conv", noise(1, 4, 5), noise(2, 3, 3)), tmp_path / "model.xml")


@pytest.mark.parametrize(
    ("group", "offset_group", "masked"), [(1, 1, False), (2, 2, True), (2, 4, True), (4, 2, False)]
)
def test_deform_conv(route, group, offset_group, masked):
    x, w = noise(2, 4, 6, 7), noise(8, 4 // group, 3, 2)
    offsets, mask = (
        2 * noise(2, offset_group * 12, 3, 6),
        noise(2, offset_group * 6, 3, 6) if masked else None,
    )
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check_op(
        "DeformConv",
        x,
        w,
        offsets,
        noise(8),
        mask,
        group=group,
        offset_group=offset_group,
        opset=22,
        **window,
    )


def test_volumetric_deform_conv_with_whole_offsets_is_a_shifted_conv():
    x, w = noise(1, 2, 4, 4, 4), noise(3, 2, 2, 2, 2)
    offsets = np.zeros((1, 8, 3, 3, 3, 3), np.float32)
    offsets[:, :, 1] = 1
    shifted = np.pad(x[:, :, :, 1:], [(0, 0), (0, 0), (0, 0), (0, 1), (0, 0)])
    expected = reference(one_layer("Conv", x, w), shifted)
    check_layer("DeformConv", x, w, offsets.reshape(1, 24, 3, 3, 3), expected=expected)


@pytest.mark.parametrize("length", [0, 1, 9])
@pytest.mark.parametrize("past", [None, noise(2, 3, 4)], ids=["start", "continued"])
def test_causal_conv(length, past):
    x, weights = noise(2, 3, length), (noise(3, 1, 3), noise(3), past)
    attributes = {"outputs": 2, "opset": 29, "dilation": 2, "activation": "silu"}
    expected = reference(one_layer("CausalConvWithState", x, *weights, **attributes), x)
    check_layer("CausalConvWithState", x, *weights, expected=expected, **attributes)


@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_col2im(constant):
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check_op("Col2Im", noise(2, 12, 18), np.array([6, 7]), np.array([3, 2]), constant=constant, **window)
    x = noise(1, 8, 18)
    check(one_layer("Col2Im", x, np.array([3, 4, 4]), np.array([2, 2, 2])), {"x": x})
