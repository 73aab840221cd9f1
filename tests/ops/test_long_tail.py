"""ONNX's own definitions stand in for ops that have no rule."""

import numpy as np
import pytest
from onnx import helper

from graphferry.errors import Unsupported, UnsupportedModelError
from graphferry.postponed import make_postponed_constant_from_node
from graphferry_onnx._ops import long_tail
from support import TOOLKIT, assert_same, make_model, noise, one_node, parse, run_ir, run_onnx
from support.numerics import ints, written


def only_node(model):
    return next(node for node in TOOLKIT.load(model).graph if not node.is_constant)


def test_a_function_body_gives_facts_with_the_symbols_kept():
    model = parse("""g (float[n, 5, m] x, int64[n, m] labels) => (loss, logs) {
        loss, logs = SoftmaxCrossEntropyLoss<reduction = "none">(x, labels)
    }""")
    loss, logs = TOOLKIT.load(model).graph.outputs
    assert (str(loss.fact), str(logs.fact)) == ("float32[n, m]", "float32[n, 5, m]")


def test_shape_inference_keeps_symbols_and_sees_constant_operands():
    node = only_node(parse("g (float[n, 3] x) => (y) { y = Tile(x, times) }", times=[1, 2]))
    (fact,) = long_tail.shape_inference(node=node)
    assert fact.shape[1] == 6
    node = only_node(parse("g (float[n, 3] x) => (y) { y = Transpose<perm = [1, 0]>(x) }"))
    (fact,) = long_tail.shape_inference(node=node)
    assert fact.shape == node.inputs[0].shape[::-1]


def test_the_reference_evaluates_a_postponed_node_and_no_other(tmp_path):
    source, _ = one_node("Erf", noise(3, 4), constant=[0])
    assert "Erf" in written(source)[0]
    model = TOOLKIT.load(source)
    make_postponed_constant_from_node(model.graph.outputs[0].node)
    TOOLKIT.save(model, tmp_path / "model.xml")
    assert 'type="Erf"' not in (tmp_path / "model.xml").read_text()
    assert_same(run_ir(tmp_path / "model.xml", {}), run_onnx(source, {}))


def test_a_failure_of_the_reference_is_a_refusal():
    node = only_node(one_node("Gather", noise(3), ints(0))[0])
    with pytest.raises(Unsupported, match="reference implementation"):
        long_tail.reference(noise(3), ints(7), node=node)


@pytest.mark.parametrize(("op", "domain"), [("Swoosh", ""), ("Swoosh", "ai.onnx.ml"), ("ImageDecoder", "")])
def test_an_op_with_no_body_is_refused_plainly(op, domain):
    node = helper.make_node(op, ["x"], ["y"], domain=domain)
    with pytest.raises(UnsupportedModelError, match=op) as caught:
        written(make_model([node], {"x": np.zeros(3, np.uint8)}, ["y"]))
    assert "function" not in str(caught.value)
