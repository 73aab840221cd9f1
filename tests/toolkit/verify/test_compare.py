"""When two tensors count as the same."""

import numpy as np
import pytest

from graphferry._verify._compare import compare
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
