import numpy as np
import pytest

from support import check, check_op, noise
from support.routes import both_routes, check_layer, layers_of, one_layer, reference

route = both_routes("BatchNormalization", "InstanceNormalization", "LayerNormalization", "LRN")

SHAPES = [(3, 4), (2, 4, 5), (2, 4, 3, 5), (2, 4, 2, 1, 3, 2)]
STATISTICS = noise(4, seed=1), noise(4, seed=2), noise(4, seed=3), abs(noise(4, seed=4))


@pytest.mark.parametrize("shape", SHAPES)
def test_batch_normalization(route, shape):
    check_layer("BatchNormalization", noise(*shape), *STATISTICS, epsilon=0.01)


def test_batch_normalization_in_training():
    check_op("BatchNormalization", noise(3, 4, 5), *STATISTICS, training_mode=1, momentum=0.7, outputs=3)


def test_statistics_may_be_wider_than_the_data():
    x = noise(2, 4, 3, dtype=np.float16)
    (expected,) = reference(one_layer("BatchNormalization", x.astype(np.float32), *STATISTICS), x)
    check_layer("BatchNormalization", x, *STATISTICS, expected=[expected.astype(np.float16)], atol=1e-2)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_instance_normalization(route, shape):
    check_layer("InstanceNormalization", noise(*shape) + 3, *STATISTICS[:2], epsilon=0.01)


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_group_normalization(shape):
    check_layer("GroupNormalization", noise(*shape), *STATISTICS[:2], num_groups=2, epsilon=0.01)


@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_layer_normalization(route, axis):
    x = noise(2, 4, 3, 5)
    check_layer("LayerNormalization", x, noise(*x.shape[axis:]), noise(*x.shape[axis:], seed=1), axis=axis)


@pytest.mark.parametrize("axis", [1, -1])
def test_layer_normalization_returns_its_statistics(axis):
    x = noise(2, 4, 5)
    check_layer("LayerNormalization", x, noise(*x.shape[axis:]), axis=axis, outputs=3)


def test_layer_normalization_is_one_native_op(tmp_path):
    layers = layers_of(one_layer("LayerNormalization", noise(2, 4, 5), noise(5), free=(0, 1)), tmp_path)
    assert [layer for layer in layers if layer != "Const"] == ["Parameter", "MVN", "Multiply", "Result"]


@pytest.mark.parametrize("axis", [1, -1])
def test_rms_normalization(axis):
    x = noise(2, 4, 5)
    check_layer("RMSNormalization", x, noise(*x.shape[axis:]), axis=axis, epsilon=0.1, opset=23)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_leaves_zero_vectors(p):
    x = noise(3, 4, 2) * np.float32([0, 1, 1e-6]).reshape(3, 1, 1)
    check_layer("LpNormalization", x, p=p, axis=1, opset=21)


def test_mean_variance_normalization():
    check_layer("MeanVarianceNormalization", noise(3, 4, 2, 5), axes=[0, 3])


@pytest.mark.parametrize(
    ("size", "shape"), [(3, (2, 6, 3, 2)), (5, (1, 3, 2, 2)), (4, (2, 6, 3, 2)), (3, (2, 6, 5))]
)
def test_lrn(route, size, shape):
    x = noise(*shape)
    sums = [(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(shape[1])]
    expected = x / (2 + 0.5 / size * np.stack(sums, 1)) ** 0.6
    check_layer("LRN", x, size=size, alpha=0.5, beta=0.6, bias=2.0, expected=[expected])


def test_a_large_mean_does_not_swamp_the_variance(route):
    x = noise(2, 64) + 1000
    centred = x.astype(np.float64) - x.mean(1, np.float64, keepdims=True)
    expected = (centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)).astype(np.float32)
    check(
        one_layer("LayerNormalization", x, np.ones(64, np.float32)), {"x": x}, expected=[expected], atol=1e-3
    )
