"""When two tensors count as the same."""

import numpy as np
import pytest

from graphferry._verify._compare import compare
from graphferry._verify._scores import score_figures
from graphferry._verify._tolerance import Tolerance

INF, NAN = float("inf"), float("nan")
TOLERANCE = Tolerance("float32", 1e-3, 1e-6)


@pytest.mark.parametrize(
    ("expected", "got", "agree"),
    [
        ([100.0, 0.0], [100.0, 0.09], True),
        ([100.0, 0.0], [100.0, 0.11], False),
        ([0.0], [9e-7], True),
        ([0.0], [2e-6], False),
        ([NAN, INF, 1.0], [NAN, INF, 1.0], True),
        ([NAN], [1.0], False),
        ([1.0], [NAN], False),
        ([INF], [-INF], False),
        ([INF, 1.0], [INF, 2.0], False),
        ([-3e38, 1.0], [-3e38, 2.0], False),
        ([-3e38, 1.0], [-3.001e38, 1.0], True),
        ([2**60], [2**60 + 1], False),
        ([True], [False], False),
        (["a", "b"], ["a", "b"], True),
        (["a", "b"], ["a", "c"], False),
        ([1.0, 1.0], [1.0], False),
        ([1j], [-1j], False),
        ([], [], True),
    ],
)
def test_agreement(expected, got, agree):
    assert (compare("y", np.array(expected), np.array(got), TOLERANCE).problem == "") is agree


def test_figures():
    found = compare("y", np.array([3.0, 4.0]), np.array([4.0, 3.0]), TOLERANCE)
    assert (found.max_error, found.relative_error, found.cosine) == (1, 0.25, 24 / 25)


def test_quantized_bytes_may_be_a_step_apart_but_indices_may_not():
    loose = Tolerance("quantized", 0.1, 0)
    assert not compare("y", np.uint8([200]), np.uint8([201]), loose).problem
    assert compare("y", np.int64([200]), np.int64([201]), loose).problem


@pytest.mark.parametrize(
    "small", [np.s_[:, 7], np.s_[3], np.s_[::3, ::3]], ids=["column", "row", "scattered"]
)
def test_a_small_part_is_judged_on_its_own_scale_unless_a_tolerance_is_given(small):
    expected = np.random.default_rng(0).uniform(5000, 9000, (20, 20))
    expected[small] /= 9000
    got = expected.copy()
    got[small] *= 2
    assert "own scale" in compare("y", expected, got, TOLERANCE).problem
    assert not compare("y", expected, got, TOLERANCE._replace(is_given=True)).problem


def test_what_cancels_to_almost_zero_keeps_the_rounding_of_the_rest():
    expected = np.tile([1.0, 1e-6], (20, 1))
    assert not compare("y", expected, expected + 5e-6, TOLERANCE).problem


def test_top_1_and_kl():
    p, q = np.array([[0.5, 0.25, 0.25], [0.2, 0.7, 0.1]]), np.array([[0.25, 0.5, 0.25], [0.2, 0.7, 0.1]])
    wanted = (0.5, pytest.approx(0.25 * np.log(2) / 2))
    assert score_figures(p, q) == wanted
    assert score_figures(np.log(p) + 3, np.log(q) - 1) == wanted
    assert score_figures(p / 2, q / 2) == (0.5, None)
