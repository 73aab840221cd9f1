import numpy as np
import pytest
from onnx import helper

import graphferry
from support import TOOLKIT, check, check_op, make_model, noise, run_onnx
from support.routes import both_routes, check_layer, layers_of, one_layer

route = both_routes("MaxPool", "AveragePool")

WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [3, 4], "pads": [1, 1, 1, 1], "ceil_mode": 1},  # Ends in padding.
    {"kernel_shape": [2, 3], "strides": [2, 3], "dilations": [2, 2], "pads": [1, 2, 0, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 4], "strides": [2, 3], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [4, 3], "strides": [1, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID"},
    {"kernel_shape": [2, 3, 2], "strides": [2, 2, 2], "ceil_mode": 1},
]


def image_for(window):
    return noise(2, 3, *(7, 8, 5)[: len(window["kernel_shape"])])


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("op", "attributes"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_windows(route, op, attributes, window):
    check_layer(op, image_for(window), **window, **attributes)


@pytest.mark.parametrize("window", WINDOWS[::2])
def test_lp_pool(window):
    check_layer("LpPool", image_for(window), p=3, **window)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("window", [WINDOWS[0], WINDOWS[3], WINDOWS[7]])
def test_the_first_of_equal_maxima_is_indexed(window, storage_order):
    check_layer("MaxPool", image_for(window).round(), outputs=2, storage_order=storage_order, **window)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_padding_never_wins_a_maximum(route, dtype):
    check_layer("MaxPool", (noise(1, 2, 5, 5) * 9 - 90).astype(np.int8).view(dtype), **WINDOWS[1])


@pytest.mark.parametrize(("op", "reduce"), [("MaxPool", np.max), ("AveragePool", np.mean)])
def test_four_spatial_axes(op, reduce):
    x = noise(1, 2, 4, 4, 2, 2)
    expected = reduce(x.reshape(1, 2, 2, 2, 2, 2, 1, 2, 1, 2), axis=(3, 5, 7, 9))
    check_layer(op, x, kernel_shape=[2] * 4, strides=[2] * 4, expected=[expected])


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 4, 5, 2)])
def test_global_pools(op, shape):
    check_layer(op, noise(*shape), opset=21)


def test_unpooling_inverts_pooling():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        helper.make_node("MaxPool", ["x"], ["top", "where"], **window),
        helper.make_node("MaxUnpool", ["top", "where"], ["y"], **window),
    ]
    feed = {"x": noise(2, 3, 4, 6)}
    check(make_model(nodes, feed, ["y"], shapes={"x": ["n", 3, "h", "w"]}), feed)


def test_unpooling_to_a_stated_shape():
    x, window = noise(2, 2, 5, 5), {"kernel_shape": [2, 2], "strides": [2, 2]}
    top, where = run_onnx(one_layer("MaxPool", x, outputs=2, **window), {"x": x})
    check_op("MaxUnpool", top, where.view(np.int64), np.array(x.shape), **window)


def test_ceil_mode_stays_one_native_pool(tmp_path):
    model = one_layer("MaxPool", noise(1, 3, 8, 8), free=(2, 3), **WINDOWS[1])
    assert layers_of(model, tmp_path) == ["Parameter", "MaxPool", "Result"]


@pytest.mark.parametrize(
    ("window", "reason"),
    [
        ({"kernel_shape": [2]}, "do not suit an input of rank 4"),
        ({"kernel_shape": [2, 2], "strides": [0, 1]}, "must be positive"),
        ({"kernel_shape": [2, 9]}, "does not fit"),
        ({"kernel_shape": [2, 2], "auto_pad": "SAME"}, "auto_pad='SAME'"),
    ],
)
def test_impossible_windows_are_named(tmp_path, window, reason):
    with pytest.raises(graphferry.GraphferryError, match=reason):
        TOOLKIT.convert(one_layer("MaxPool", noise(1, 1, 4, 4), **window), tmp_path / "model.xml")
