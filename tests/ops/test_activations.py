import numpy as np
import pytest

from support import check, check_op, noise, one_node
from support.numerics import INF, NAN, decomposing, floats, written

X = np.concatenate([noise(20) * 3, floats(0, -40, 40, 100, -100)]).reshape(5, 5)
FORMS = [
    ("Celu", {}), ("Celu", {"alpha": 2.5}), ("Elu", {"alpha": 0.7}), ("Gelu", {}),
    ("Gelu", {"approximate": "tanh"}), ("HardSigmoid", {}), ("HardSigmoid", {"alpha": 1 / 6}),
    ("HardSwish", {}), ("LeakyRelu", {"alpha": 1.5}), ("Mish", {}), ("Relu", {}), ("Selu", {}),
    ("Shrink", {"bias": 1.0, "lambd": 1.5}), ("Sigmoid", {}), ("Softplus", {}), ("Softsign", {}),
    ("ThresholdedRelu", {"alpha": 0.5}), ("Softmax", {"axis": 0}), ("LogSoftmax", {}),
    ("Hardmax", {"axis": 0}),
]  # fmt: skip


@pytest.mark.parametrize(("op", "attributes"), FORMS)
def test_the_lowering_and_the_decomposition_match_onnxruntime(op, attributes):
    check_op(op, X, **attributes)
    check(*one_node(op, X, **attributes), toolkit=decomposing(op))


@pytest.mark.parametrize("alpha", [1.0, 1.7])
def test_swish_and_its_gate(alpha):
    swish = (X / (1 + np.exp(-alpha * X.astype(np.float64)))).astype(np.float32)
    check_op("Swish", X, alpha=alpha, opset=24, expected=[swish])
    check(*one_node("Swish", X, alpha=alpha, opset=24), expected=[swish], toolkit=decomposing("Swish"))
    check_op("SwiGLU", X, X.T, alpha=alpha, opset=28, expected=[swish * X.T])


@pytest.mark.parametrize(
    ("op", "attributes", "layer"),
    [("HardSigmoid", {"alpha": 1 / 6}, "HSigmoid"), ("LeakyRelu", {}, "PReLU"), ("Softplus", {}, "SoftPlus")],
)
def test_common_forms_are_one_layer(op, attributes, layer):
    assert written(one_node(op, X, **attributes)[0]) == ([layer], [])


@pytest.mark.parametrize("slope", [(), (1,), (3,), (3, 1), (3, 1, 1), (1, 3, 1, 1), (2, 3, 3, 3)])
@pytest.mark.parametrize("constant", [(), (1,)])
def test_prelu_broadcasts_from_the_last_axis(slope, constant):
    check_op("PRelu", noise(2, 3, 3, 3), noise(*slope), constant=constant)


def test_integers_are_not_rounded_to_floats():
    x = np.array([2**24 + 1, -(2**24) - 1, 2**31 - 1], np.int32)
    check_op("Relu", x)
    check_op("PRelu", x, np.int32(3), expected=[np.where(x < 0, x * 3, x)])


@pytest.mark.parametrize(("op", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_small_arguments_keep_their_digits(op, function):
    x = floats(1e-20, -1e-10, 1e-5, -0.3, 0.499, 0.5, -0.999, -1, -2, 30, INF, -INF, NAN)
    with np.errstate(all="ignore"):
        check_op(op, x, opset=29, expected=[function(x)], rtol=2e-6, atol=0)
