"""States: ports that the IR keeps inside the model, from one run to the next."""

import numpy as np
import pytest

from graphferry.errors import InvalidModelError
from graphferry.graph import State
from support import TOOLKIT, core, parse

SUMS = """sums (float[2] x, float[2] sum) => (float[2] y, float[2] next, float[2] first) {
    next = Add(sum, x)
    y = Neg(next)
    first = Mul(x, x)
}"""


def runs(xml, feeds):
    request = core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return [request.infer(feed)[0].tolist() for feed in feeds]


def test_a_state_starts_from_its_initial_output_and_is_carried_on(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "next", "first"),)
    TOOLKIT.save(model, tmp_path / "m.xml")
    written = core().read_model(tmp_path / "m.xml")
    assert [port.any_name for port in written.inputs + written.outputs] == ["x", "y"]
    assert runs(tmp_path / "m.xml", [{"x": np.float32([2, 3])}] * 2) == [[-6, -12], [-8, -15]]


def test_a_state_with_no_initial_output_starts_from_zeros(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "next"),)
    TOOLKIT.save(model, tmp_path / "m.xml")
    assert runs(tmp_path / "m.xml", [{"x": np.float32([2, 3])}] * 2) == [[-2, -3], [-4, -6]]


def test_a_state_must_name_ports_of_the_model(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "nxt"),)
    with pytest.raises(InvalidModelError, match="nxt"):
        TOOLKIT.save(model, tmp_path / "m.xml")
