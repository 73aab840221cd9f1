import numpy as np
import pytest

from support import check, check_op, noise
from support.routes import both_routes, one_layer, reference

route = both_routes("DFT")


@pytest.mark.parametrize(("length", "axis"), [(None, -2), (4, 1), (7, 0)])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (2, 0, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)]
)
def test_dft(route, parts, inverse, onesided, length, axis):
    x, attributes = noise(3, 5, 8, parts), {"inverse": inverse, "onesided": onesided}
    model = one_layer("DFT", x, length and np.array(length), np.array(axis), free=(0, 1), **attributes)
    check(model, {"x": x}, expected=reference(model, x))


def test_a_float64_transform_loads():
    x = noise(2, 6, 2, dtype=np.float64)
    check(one_layer("DFT", x), {"x": x})


@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 1)])
def test_length_and_axis_at_run_time(parts, inverse):
    x, operands = noise(3, 5, 4, parts), (np.array(6), np.array(-3))
    expected = reference(one_layer("DFT", x, *operands, inverse=inverse, onesided=1), x)
    check_op("DFT", x, *operands, inverse=inverse, onesided=1, expected=expected)


@pytest.mark.parametrize(
    ("parts", "window", "length", "onesided"),
    [(1, noise(20), None, 1), (1, None, 16, 0), (2, noise(7), 7, 0)],
)
def test_stft(route, parts, window, length, onesided):
    x, operands = noise(2, 50, parts), (np.array(5), window, length and np.array(length))
    model = one_layer("STFT", x, *operands, free=(0, 1), onesided=onesided)
    check(model, {"x": x}, expected=reference(model, x))
    check_op("STFT", x, *operands, onesided=onesided, expected=reference(model, x))


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op, periodic):
    check_op(op, np.array(11), periodic=periodic)


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"), [(80, 400, 16000, 0, 8000), (8, 16, 8192, 20, 4000)]
)
def test_mel_weight_matrix(bands, length, rate, low, high):
    check_op("MelWeightMatrix", *np.array([bands, length, rate]), *np.float32([low, high]))
