"""Seeded inputs are valid for the model."""

import numpy as np
import onnx
import pytest

from graphferry._verify._seeding import seeded_inputs
from graphferry.errors import InvalidModelError
from support import TOOLKIT, noise, parse


def first_try(model, seed=0):
    shapes = {value: value.fact.shape for value in TOOLKIT.load(model).graph.inputs}
    return next(seeded_inputs(shapes, TOOLKIT._registry.ops(), seed))


@pytest.fixture
def verified(tmp_path):
    def verify(text, **weights):
        onnx.save(parse(text, **weights), tmp_path / "m.onnx")
        TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
        verdict = TOOLKIT.verify(tmp_path / "m.onnx", tmp_path / "m.xml")
        assert (verdict.ok, verdict.notes) == (True, ())
        return verdict.inputs

    return verify


ENCODER = parse(
    """g (int64[b,s] ids, int64[b,s] kinds, int64[b,s] attention_mask) => (y, m) {
        narrow = Cast <to = 6> (ids) a = Gather(words, narrow) c = Gather(types, kinds)
        y = Add(a, c) m = Identity(attention_mask) }""",
    words=noise(900, 2),
    types=noise(2, 2),
)


def test_indices_span_the_tables_that_they_feed():
    inputs = first_try(ENCODER)
    assert 450 < inputs["ids"].max() < 900
    assert set(inputs["kinds"].flat) == {0, 1}
    assert inputs["attention_mask"].sum(axis=1).tolist() == [12, 9]


def test_the_seed_decides():
    assert np.array_equal(first_try(ENCODER)["ids"], first_try(ENCODER)["ids"])
    assert not np.array_equal(first_try(ENCODER)["ids"], first_try(ENCODER, seed=1)["ids"])


@pytest.mark.parametrize("total", ["total", "s"])
def test_a_mask_covers_the_cache_and_the_new_tokens(total, verified):
    text = f"""g (float[b,s,2] x, float[b,{total}] mask, float[b,past,2] past_key) => (y) {{
        keys = Concat <axis = 1> (past_key, x) m = Unsqueeze(mask, last) y = Mul(keys, m) }}"""
    assert verified(text, last=[-1])["mask"] == "float32[2, 17]"


def test_a_cache_and_its_mask_are_known_without_their_names(verified):
    text = """g (float[b,s] in0, float[b,1,s,2] in1, float[b,t] in2, float[b,1,p,2] in3) => (y, keys, z) {
        keys = Concat <axis = 2> (in3, in1)  m = Unsqueeze(in2, axes)  y = Mul(keys, m)  z = Neg(in0) }"""
    inputs = verified(text, axes=[1, 3])
    assert (inputs["in2"], inputs["in3"]) == ("float32[2, 17]", "float32[2, 1, 5, 2]")


def test_free_dims_take_what_the_weights_demand(verified):
    text = "g (float[?,?] x, float[?,?,?,?] image) => (y, z) { y = MatMul(x, w) z = Conv(image, k) }"
    inputs = verified(text, w=noise(7, 2), k=noise(1, 5, 3, 3))
    assert inputs == {"x": "float32[2, 7]", "image": "float32[2, 5, 96, 96]"}


def test_other_sizes_are_tried_until_the_source_runs(verified):
    text = "g (float[?,1,?,?] x) => (y) { flat = Flatten(x) y = MatMul(flat, w) }"
    assert verified(text, w=noise(224 * 224, 1)) == {"x": "float32[1, 1, 224, 224]"}


def test_positive_values_are_tried_when_others_give_nan(verified):
    assert verified("g (float[n,20] x) => (y) { y = Log(x) }") == {"x": "float32[2, 20]"}


def test_settings_and_lengths():
    text = """g (float[b,t] audio, int64 rate, int64[b] lengths) => (y, z) <int64 usual = {16000}> {
        y = Equal(rate, usual) z = Identity(lengths) }"""
    inputs = first_try(parse(text))
    assert (inputs["rate"], inputs["lengths"].tolist()) == (16000, [12, 12])


def test_when_nothing_suits_the_user_is_asked_for_data(verified):
    with pytest.raises(InvalidModelError, match="no seeded inputs suit the model; give some with --data"):
        verified("g (float[?] x) => (y) { y = Reshape(x, size) }", size=[7, 11])


def test_huge_inputs_are_not_made():
    with pytest.raises(InvalidModelError, match="too large"):
        first_try(parse("g (float[100000,100000] x) => (y) { y = Relu(x) }"))


def test_audio_is_long_enough_for_several_frames(verified):
    text = "g (float[1,1,n] x) => (y) { padded = Pad(x, pads) y = Conv <strides = [600]> (padded, k) }"
    assert verified(text, pads=[0, 0, 0, 0, 0, 640], k=noise(2, 1, 640)) == {"x": "float32[1, 1, 16000]"}


def test_a_wide_range_is_tried_when_a_narrow_one_selects_nothing(verified):
    text = """g (float[9] x, float fmax) => (y) {
        inside = Less(hertz, fmax) share = Cast <to = 1> (inside) count = ReduceSum(share)
        part = Mul(x, share) y = Div(part, count) }"""
    assert verified(text, hertz=np.arange(1, 10, dtype=np.float32) * 100)["fmax"] == "float32[]"
