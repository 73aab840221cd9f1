"""Attention that is spelled out becomes one op, and what only looks like it does not."""

import numpy as np
import pytest

from support import TOOLKIT, assert_same, layer_types, noise, parse, run_ir, run_onnx
from support.decoders import PAGED, PROMPTS, Decoder

FEED = {name: noise(2, 3, 5, 4, seed=k) for k, name in enumerate("qkv")} | {"m": noise(2, 1, 5, 5)}
FEED["m"][0, 0, 1] = -1  # As a condition, it hides a whole row.
NUMBERS = {"half": 0.5, "zero": 0, "low": np.finfo(np.float32).min, "mild": -5, "never": -np.inf}


def fused(model, feed, tmp_path, **options):
    report = TOOLKIT.convert(model, xml := tmp_path / "m.xml", options=options)
    assert_same(run_ir(xml, feed), run_onnx(model, feed))
    return report.rewrites.get("fuse-attention", 0)


def attention(steps, outputs=""):
    inputs = "float[b,3,s,4] q, float[b,3,t,4] k, float[b,3,t,4] v, float[b,1,s,t] m"
    text = f"""g ({inputs}) => (float[b,3,s,4] y {outputs}) {{
        keys = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, keys)
        shown = Greater(m, zero)
        {steps}
        y = MatMul(w, v)
    }}"""
    return parse(text, **{name: np.float32(x) for name, x in NUMBERS.items()})


@pytest.mark.parametrize(
    ("steps", "count"),
    [
        ("w = Softmax(scores)", 1),
        ("a = Add(m, scores) b = Mul(half, a) w = Softmax(b)", 1),
        ("a = Div(scores, half) b = Sub(a, m) c = Where(shown, b, low) w = Softmax(c)", 1),
        ("a = Mul(scores, half) b = Tanh(a) c = Div(b, half) d = Add(c, m) w = Softmax(d)", 1),
        ("a = Where(shown, scores, never) b = Softmax(a) c = IsNaN(b) w = Where(c, zero, b)", 1),
        ("a = Add(scores, half) w = Softmax(a)", 1),
        ("w = Softmax<axis = 2>(scores)", 0),
        ("a = Sub(m, scores) w = Softmax(a)", 0),
        ("a = Div(half, scores) w = Softmax(a)", 0),
        ("a = Mul(scores, m) w = Softmax(a)", 0),
        ("a = Mul(scores, mild) w = Softmax(a)", 0),
        ("a = Where(shown, scores, mild) w = Softmax(a)", 0),
        ("a = Add(scores, m) b = Tanh(a) w = Softmax(b)", 0),
    ],
)
def test_only_what_means_attention_is_fused(steps, count, tmp_path):
    assert fused(attention(steps), FEED, tmp_path) == count


def test_weights_that_are_an_output_are_not_computed_twice(tmp_path):
    assert not fused(attention("w = Softmax(scores)", ", float[b,3,s,t] w"), FEED, tmp_path)


def test_it_can_be_switched_off(tmp_path):
    assert not fused(attention("w = Softmax(scores)"), FEED, tmp_path, fuse_attention=False)
    assert "SoftMax" in layer_types(tmp_path / "m.xml")


@pytest.mark.parametrize("name", ["optimum", "dynamo", "learned positions", "by hand", "alibi"])
def test_a_decoder_is_fused_without_becoming_stateful(name, tmp_path):
    decoder: Decoder = PAGED[name]
    model, count = decoder.build(), len(PROMPTS[0])
    feed = {"input_ids": [PROMPTS[0]] * 2, "position_ids": [range(3, 3 + count)] * 2}
    feed |= {"attention_mask": [[1] * (3 + count), [0, 0] + [1] * (1 + count)]}
    feed |= {cache: noise(*decoder.cache_shape(2, 3), seed=k) for k, cache in enumerate(decoder.caches)}
    assert fused(model, {x.name: np.array(feed[x.name]) for x in model.graph.input}, tmp_path) == 2
    assert layer_types(tmp_path / "m.xml").count("ScaledDotProductAttention") == 2
