import numpy as np
import pytest

import graphferry
from support import TOOLKIT, check, check_op, core, noise, run_onnx
from support.routes import both_routes, one_layer

route = both_routes("LSTM", "GRU", "RNN")

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
X = noise(5, 3, 2)


def layer(op, direction="forward", lengths=None, **attributes):
    """The operands after X, and the attributes, of a layer with four hidden units."""
    count, rows = 1 + (direction == "bidirectional"), GATES[op] * 4
    states = [noise(count, 3, 4, seed=k) for k in range(1 + (op == "LSTM"))]
    operands = [noise(count, rows, 2), noise(count, rows, 4) / 2, noise(count, 2 * rows), lengths, *states]
    return operands, {"hidden_size": 4, "direction": direction, "outputs": 1 + len(states), **attributes}


def check_recurrent(op, operands, attributes):
    for free in (), (0, 1):
        check(one_layer(op, X, *operands, free=free, **attributes), {"x": X})


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_directions(route, op, direction):
    check_recurrent(op, *layer(op, direction))


@pytest.mark.parametrize("op", GATES)
def test_only_the_weights_are_needed(route, op):
    operands, attributes = layer(op)
    check_recurrent(op, operands[:2], attributes)


@pytest.mark.parametrize("op", GATES)
def test_sequence_lengths(op):
    operands, attributes = layer(op, "bidirectional", np.int32([2, 0, 5]))
    check_recurrent(op, operands, attributes)
    check_op(op, X, *operands, **attributes)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout(route, op):
    operands, attributes = layer(op, "bidirectional")
    y, *states = run_onnx(one_layer(op, X, *operands, **attributes), {"x": X})
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    operands[4:] = [state.swapaxes(0, 1) for state in operands[4:]]
    check_op(op, X.swapaxes(0, 1), *operands, layout=1, expected=expected, **attributes)


def test_reset_after_the_product(route):
    check_recurrent("GRU", *layer("GRU", "bidirectional", linear_before_reset=1))


@pytest.mark.parametrize("attributes", [{}, {"input_forget": 1}, {"clip": 0.4}])
def test_peepholes(attributes):
    operands, attributes = layer("LSTM", "bidirectional", **attributes)
    check_recurrent("LSTM", [*operands, noise(2, 12)], attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"clip": 0.4}),
        ("RNN", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        (
            "GRU",
            {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.1, 2.0],
                "activation_beta": [0.5],
            },
        ),
    ],
)
def test_other_cells(op, attributes):
    check_recurrent(op, *layer(op, **attributes))


@pytest.mark.parametrize("free", [(), (1,), (0, 1)])
def test_the_common_form_reaches_the_fused_kernel(tmp_path, free):
    operands, attributes = layer("LSTM", "bidirectional")
    TOOLKIT.convert(one_layer("LSTM", X, *operands[:3], free=free, **attributes), tmp_path / "model.xml")
    executed = core().compile_model(tmp_path / "model.xml", "CPU").get_runtime_model()
    assert "RNNSeq" in {node.get_rt_info()["layerType"].astype(str) for node in executed.get_ops()}


def test_an_unknown_activation_is_refused(tmp_path):
    operands, attributes = layer("RNN", activations=["Swoosh"])
    with pytest.raises(graphferry.GraphferryError, match="Swoosh"):
        TOOLKIT.convert(one_layer("RNN", X, *operands, **attributes), tmp_path / "model.xml")


def test_an_unknown_direction_is_refused():
    with pytest.raises(graphferry.GraphferryError, match="sideways"):
        check_op("RNN", noise(2, 1, 3), noise(1, 4, 3), noise(1, 4, 4), direction="sideways", expected=[])
