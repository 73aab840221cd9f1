"""A model's own conversion agrees with it, and that of a damaged twin does not."""

import numpy as np
import onnx
import pytest

from support import TOOLKIT, noise, parse

W = noise(32, 10) / 6


def verdicts(text, weights, damaged_text=None, damage=None, options=None, **keywords):
    onnx.save(parse(text, **weights), "source.onnx")
    for model in parse(text, **weights), parse(damaged_text or text, **weights | (damage or {})):
        TOOLKIT.convert(model, "m.xml", options=options)
        yield TOOLKIT.verify("source.onnx", "m.xml", **keywords)


def caught(*arguments, **keywords):
    good, bad = verdicts(*arguments, **keywords)
    assert good, good
    assert not bad
    return bad


@pytest.mark.parametrize("filler", [-1e4, -65504, -1e8])
def test_a_masked_logit_does_not_set_the_scale(filler):
    text = "g (float[n,32] x) => (y) { a = MatMul(x, w) y = Add(a, mask) }"
    (output,) = caught(text, {"w": W, "mask": np.float32([0] * 9 + [filler])}, damage={"w": -W}).outputs
    assert output.top1 == 0
    assert output.kl > 0.1


@pytest.mark.parametrize("weights", [None, "fp16", "int8", "int4"])
def test_boxes_do_not_hide_scores(weights):
    text = """g (float[1,50,128] x) => (y) { a = MatMul(x, w) box = Mul(a, side)
        [head] l = MatMul(x, u) score = Sigmoid(l) y = Concat <axis = -1> (box, score) }"""
    u = noise(128, 128, seed=1) / 11
    constants = {"w": noise(128, 128) / 11, "u": u, "side": np.float32(640)}
    bad = caught(text, constants, damage={"u": -u}, options=weights and {"weights": weights})
    assert bad.divergence.node == "head"
    assert bad.precision == {None: "float32", "fp16": "float16"}.get(weights, f"{weights} weights")


@pytest.mark.parametrize(("count", "agrees"), [(5, True), (16, False)])
def test_rounded_weights_excuse_an_output_until_it_is_unrelated(count, agrees):
    layer = "a{0} = MatMul(h{0}, w{0}) h{1} = Tanh(a{0}) "
    text = f"g (float[n,64] h0) => (h{count}) {{ {''.join(layer.format(k, k + 1) for k in range(count))} }}"
    onnx.save(parse(text, **{f"w{k}": noise(64, 64, seed=k) / 2 for k in range(count)}), "m.onnx")
    TOOLKIT.convert("m.onnx", "m.xml", weights="int4", options={"all_layers": True})
    verdict = TOOLKIT.verify("m.onnx", "m.xml")
    assert verdict.outputs[0].relative_error > verdict.tolerance
    assert (verdict.ok, verdict.divergence) == (agrees, None)
    assert any("the rounding of the weights adds up" in note for note in verdict.notes) == agrees


def test_four_bit_codes_are_known_in_bytes():
    """An .air file for no particular chip stores them so."""
    onnx.save(parse("g (float[n,128] x) => (y) { y = MatMul(x, w) }", w=noise(128, 128)), "m.onnx")
    for weights in "int8", "int4":
        TOOLKIT.convert("m.onnx", "m.air", weights=weights)
        verdict = TOOLKIT.verify("m.onnx", "m.air")
        assert (verdict.ok, verdict.precision) == (True, f"{weights} weights")


SATURATED = "g (float[n,32] x) => (y) { [dense] a = MatMul(x, w) l = Add(a, bias) y = %s(l) }"


@pytest.mark.parametrize("last", ["Softmax", "ArgMax <axis = 1>"])
def test_a_saturated_output(last):
    weights = {"w": W, "bias": np.float32([20] + [0] * 9)}
    assert caught(SATURATED % last, weights, damage={"w": 0 * W}).divergence.node == "dense"


def test_a_given_tolerance_judges_only_the_outputs():
    weights = {"w": W, "bias": np.float32([20] + [0] * 9)}
    assert all(verdicts(SATURATED % "Softmax", weights, damage={"w": 0 * W}, tolerance=2e-4))


def quantized_layers(count, gain):
    layer = """q{0} = QuantizeLinear(h{0}, s, z) d{0} = DequantizeLinear(q{0}, s, z)
        v{0} = DequantizeLinear(w{0}, t) [dense{0}] m{0} = MatMul(d{0}, v{0}) a{0} = Mul(m{0}, gain)
        b{0} = Tanh(a{0}) h{1} = Add(h{0}, b{0}) """
    nodes = "".join(layer.format(k, k + 1) for k in range(count))
    weights = {f"w{k}": (noise(64, 64, seed=k) * 15).astype(np.int8) for k in range(count)}
    weights |= {"s": np.float32(0.1), "z": np.uint8(128), "t": np.float32(0.008), "gain": np.float32(gain)}
    return f"g (float[n,64] h0) => (h{count}) {{ {nodes} }}", weights


def test_a_matrix_of_zeros_that_the_outputs_of_a_quantized_model_hardly_show():
    bad = caught(*quantized_layers(4, 0.1), damage={"w2": np.zeros((64, 64), np.int8)})
    assert not bad.outputs[0].problem
    assert bad.divergence.node == "dense2"


def test_the_noise_of_a_quantized_source_excuses_only_as_much(monkeypatch):
    text, weights = quantized_layers(12, 6)
    onnx.save(parse(text, **weights), "m.onnx")
    TOOLKIT.convert(parse(text, **weights | {"s": np.float32(0.1001)}), "m.xml")  # A few codes change.
    verdict = TOOLKIT.verify("m.onnx", "m.xml")
    assert verdict
    assert verdict.outputs[0].relative_error > verdict.tolerance
    assert any("the source's own" in note for note in verdict.notes)
    monkeypatch.setattr("graphferry._verify._noise._NUDGE", 0)
    assert not TOOLKIT.verify("m.onnx", "m.xml")


BRANCHES = """y = If(c) <then_branch = a () => (float[n,8] p) { p = Relu(x) },
    else_branch = b () => (float[n,8] q) { q = %s(x) }>"""
NESTED = f"""y = If(known) <then_branch = t () => (float[n,8] r) {{ r{BRANCHES[1:]} }},
    else_branch = e () => (float[n,8] s) {{ s = Abs(x) }}>"""


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        (", bool[1] c", BRANCHES),
        (", int64 rate", "c = Equal(rate, usual) " + BRANCHES),
        ("", "top = ReduceMax(x) c = Greater(top, zero) " + BRANCHES),
        ("", "size = Size(x) c = Greater(size, eight) " + BRANCHES),
        (", bool known, bool c", NESTED),
    ],
    ids=["flag", "setting", "values", "shape", "nested"],
)
def test_both_sides_of_an_if(inputs, nodes):
    text = f"g (float[n,8] x{inputs}) => (y) {{ {nodes} }}"
    caught(text % "Neg", {"usual": 16000, "zero": np.float32(0), "eight": 8}, text % "Exp")


def test_a_branch_that_nothing_takes_is_called_out():
    nodes = "size = Abs(x) top = ReduceMax(size) c = GreaterOrEqual(top, zero) " + BRANCHES
    text = f"g (float[n,8] x) => (y) {{ {nodes} }}"
    good, _ = verdicts(text % "Neg", {"zero": np.float32(0)})
    assert any(note.startswith("no inputs took the else branch") for note in good.notes)


@pytest.mark.parametrize(
    ("ports", "note", "agrees"),
    [
        ("(float[n,8] z, float[n,8] x) => (p, q)", "inputs of m.xml are in another order", True),
        ("(float[n,8] x, float[n,8] z) => (q, p)", "outputs of m.xml are in another order", True),
        ("(float[1,8] x, float[1,8] z) => (p, q)", "'x' is float32[1, 8], not float32[n, 8]", True),
        ("(float[n,8] x, float[n,8] z) => (p, a)", "ends at the source's inner 'a' and lacks 'q'", True),
        ("(float[n,8] x, float[n,8] other) => (p, q)", "has the inputs 'other'", False),
    ],
)
def test_changes_of_the_interface_are_noted(ports, note, agrees):
    body = "{ p = Sin(x) a = Sub(x, z) q = Cos(a) }"
    twin = f"g {ports} {body if agrees else body.replace('z)', 'other)')}"
    good, changed = verdicts(f"g (float[n,8] x, float[n,8] z) => (p, q) {body}", {}, twin)
    assert (good.ok, good.notes, changed.ok) == (True, (), agrees)
    assert note in "\n".join(changed.notes)
