import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphferry.errors import UnsupportedModelError
from support import check, check_op, make_model, noise, one_node, parse, run_converted
from support.numerics import ints, written

X = noise(50, 40)


def test_dropout_alone_keeps_both_names():
    check(parse("g (float[n, 40] x) => (y) { y = Dropout(x) }"), {"x": X}, expected=[X])


@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize(("ratio", "training"), [(0.5, False), (0, True)])
def test_dropout_that_drops_nothing(ratio, training, constant):
    expected = [X, np.ones(X.shape, bool)]
    check_op("Dropout", X, np.float32(ratio), training, outputs=2, constant=constant, expected=expected)


def test_dropout_that_always_trains_is_refused():
    with pytest.raises(UnsupportedModelError, match="export the model for inference"):
        written(one_node("Dropout", X, np.float32(0.5), True, constant=[1, 2])[0])


def test_dropout_can_be_told_to_train_at_run_time():
    y, kept = run_converted(*one_node("Dropout", X, np.float32(0.25), True, constant=[1], outputs=2, seed=1))
    assert 0.7 < kept.mean() < 0.8
    np.testing.assert_allclose(y, X * kept / 0.75, rtol=1e-6)


@pytest.mark.parametrize("time", [0, 3])
@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.1, "epsilon": 0.01}),
        ("Adam", 2, {"alpha": 0.8, "beta": 0.6, "epsilon": 0.01, "norm_coefficient_post": 0.1}),
        ("Momentum", 1, {"alpha": 0.8, "beta": 0.6, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.8, "beta": 0.6, "mode": "nesterov"}),
    ],
)
def test_optimisers(op, states, attributes, time):
    tensors = {f"t{k}": np.abs(noise(2 + k % 2, seed=k)) for k in range(2 * (2 + states))}
    feed = {"rate": np.array(0.1, np.float32), "time": np.array(time), **tensors}
    results = [f"r{k}" for k in range(2 * (1 + states))]
    node = helper.make_node(
        op, feed, results, domain="ai.onnx.preview.training", norm_coefficient=0.2, **attributes
    )
    model = make_model([node], feed, results)
    check(model, feed, expected=[r.astype(np.float32) for r in ReferenceEvaluator(model).run(None, feed)])


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("weights", [None, np.float32([1, 2, 3, 4])])
def test_losses(op, reduction, weights):
    check_op(
        op, noise(2, 4, 3), ints([0, 3, -100], [2, 2, 1]), weights, reduction=reduction, ignore_index=-100
    )
