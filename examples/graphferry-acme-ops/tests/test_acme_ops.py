import numpy as np
import pytest

from graphferry.errors import UnsupportedModelError
from graphferry.testing import check_op

x = np.random.default_rng(0).standard_normal((2, 6, 5), np.float32)


@pytest.mark.parametrize("beta", [1.0, 2.5])
def test_swoosh(beta):
    check_op("com.acme.Swoosh", [x], [x / (1 + np.exp(-beta * x))], attributes={"beta": beta})


def test_channel_shuffle():
    check_op("com.acme.ChannelShuffle", [x], [x[:, [0, 3, 1, 4, 2, 5]]], attributes={"groups": 2})


def test_channel_shuffle_refuses_uneven_groups():
    with pytest.raises(UnsupportedModelError, match="6 channels do not make 4 groups"):
        check_op("com.acme.ChannelShuffle", [x], [x], attributes={"groups": 4})


@pytest.mark.parametrize("axis", [0, -1])
def test_moments(axis):
    check_op("com.acme.Moments", [x], [x.mean(axis), x.var(axis)], attributes={"axis": axis})
