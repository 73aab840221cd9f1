"""Literals are shared between nodes and models, so values that merely compare equal must stay apart."""

import numpy as np
import pytest

from graphferry import Unsupported
from graphferry.graph import ElementType, Graph
from support import TOOLKIT


def constant(value, type=None):
    return TOOLKIT.builder(Graph()).constant(value, type).array()


def test_equal_numbers_keep_their_own_types():
    values = [1, 1.0, True, [1], [1.0], [True], (), 1]
    types = ["int64", "float32", "bool", "int64", "float32", "bool", "int64", "int64"]
    assert [constant(value).dtype.name for value in values] == types
    assert constant(1, ElementType.FLOAT16).dtype == np.float16


def test_zero_keeps_its_sign():
    assert [np.signbit(constant(value)).item() for value in (0.0, -0.0, [0.0], [-0.0])] == [False, True] * 2


def test_a_shared_literal_cannot_be_changed():
    axes = [0, 1]
    first = constant(axes)
    axes[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        first[0] = 7
    assert constant([0, 1]).tolist() == [0, 1]


@pytest.mark.parametrize("value", [256, -1, 0.5, [1, 300]])
def test_a_number_that_the_type_cannot_hold_is_declined(value):
    with pytest.raises(Unsupported, match="uint8 cannot hold"):
        constant(value, ElementType.UINT8)
