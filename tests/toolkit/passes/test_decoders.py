"""Language models: their caches become state, and their masks are described rightly."""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

from graphferry.errors import Unsupported
from support import TOOLKIT, core, layer_types, parse
from support.decoders import PAGED, PROMPTS, UNPAGED, Decoder

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "INFERENCE_NUM_THREADS": 1}
STEPS = 3


def convert(decoder, tmp_path):
    report = TOOLKIT.convert(decoder.build(), xml := tmp_path / "m.xml", options={"stateful": True})
    return xml, " ".join(report.notes)


def check_generation(decoder, xml, prompts, tolerance=2e-4):
    """Decode a batch that is padded on the left, and swap its rows at each step as a beam search does."""
    expected = np.array([decoder.reference(prompt, STEPS) for prompt in prompts])
    request = core().compile_model(xml, "CPU", EXACT).create_infer_request()
    width = max(map(len, prompts))
    tokens = np.array([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    mask, beams = np.int64(tokens > 0), np.arange(len(prompts), dtype=np.int32)
    for step in range(STEPS):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]
        feed = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions, "beam_idx": beams}
        logits = request.infer(feed)["logits"][:, -1]
        np.testing.assert_allclose(logits, expected[:, step], atol=tolerance)
        beams = np.arange(len(prompts), dtype=np.int32)[::-1].copy()
        expected, mask = expected[beams], np.pad(mask[beams], [(0, 0), (0, 1)], constant_values=1)
        tokens = expected[:, step].argmax(1)[:, None]


@pytest.mark.parametrize("name", PAGED)
def test_a_causal_decoder_is_rebuilt_for_paged_attention(name, tmp_path):
    xml, notes = convert(PAGED[name], tmp_path)
    types = layer_types(xml)
    counts = {
        "Parameter": 4,
        "Result": 1,
        "ReadValue": 2 if PAGED[name].shares_cache else 4,
        "ScaledDotProductAttention": 2,
    }
    assert {type: types.count(type) for type in counts} == counts
    assert "Both of GenAI's attention backends" in notes
    check_generation(PAGED[name], xml, PROMPTS[:2])


@pytest.mark.parametrize("name", UNPAGED)
def test_any_other_decoder_keeps_its_meaning(name, tmp_path):
    xml, notes = convert(UNPAGED[name], tmp_path)
    assert "Paged attention will not load" in notes
    # These count places from the first token, padded or not, as their sources do.
    is_absolute = name in ("prefix", "chunked", "stretched positions")
    check_generation(UNPAGED[name], xml, [PROMPTS[1], PROMPTS[1][::-1]] if is_absolute else PROMPTS[:2])


def kernels(xml):
    nodes = core().compile_model(xml, "CPU", EXACT).get_runtime_model().get_ops()
    return [(node.get_rt_info()["layerType"].astype(str), node.get_output_size()) for node in nodes]


def test_the_device_fuses_caches_and_rotations(tmp_path):
    found = kernels(convert(PAGED["builder"], tmp_path)[0])
    assert found.count(("ScaledDotProductAttention", 3)) == 2  # The further outputs are its caches.
    assert found.count(("RoPE", 1)) == 4


@pytest.mark.parametrize(("shape", "turned"), [("b,2,n,32", 16), ("b,n,64", 32)])
def test_the_device_fuses_any_rotation_of_halves(shape, turned, tmp_path):
    text = f"""g (float[{shape}] x, float[b,n,{turned // 2}] cos, float[b,n,{turned // 2}] sin) => (y) {{
        y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = {turned}>(x, cos, sin) }}"""
    TOOLKIT.convert(parse(text, opset=23), tmp_path / "m.xml")
    assert ("RoPE", 1) in kernels(tmp_path / "m.xml")


def test_float16_gives_float32_logits(tmp_path):
    decoder = Decoder(dtype=np.float16)
    check_generation(decoder, convert(decoder, tmp_path)[0], PROMPTS[:2], tolerance=0.05)


@pytest.mark.parametrize(
    ("mask", "window", "said"),
    [
        ("window", 1, "with a window of 1"),
        ("window", 131072, "with a window of 131072"),
        ("far", 50000, "with a window of 50000"),
        ("chunked", 40000, "neither causal nor a sliding window"),
        ("late", 70000, "neither causal nor a sliding window"),
        ("prefix", 2, "neither causal nor a sliding window"),
        ("dilated", 0, "neither causal nor a sliding window"),
        ("none", 0, "neither causal nor a sliding window"),
    ],
)
def test_a_mask_is_checked_at_every_length_that_it_names(mask, window, said, tmp_path):
    assert said in convert(Decoder(mask=mask, window=window), tmp_path)[1]


def test_a_merged_decoder_whose_branches_differ_keeps_both(tmp_path):
    decoder = Decoder(prompt_mask="none")
    with pytest.raises(Unsupported, match="mask a prompt differently"):
        TOOLKIT.convert(decoder.build(), tmp_path / "folder", to="genai")
    request = core().compile_model(convert(decoder, tmp_path)[0], "CPU", EXACT).create_infer_request()
    tokens, total = PROMPTS[0], len(PROMPTS[0])
    for expected in decoder.reference(tokens, STEPS):
        feed = [[tokens], [[1] * total], [range(total - len(tokens), total)]]
        np.testing.assert_allclose(request.infer(list(map(np.array, feed)))[0][0, -1], expected, atol=2e-4)
        tokens, total = [expected.argmax()], total + 1


def test_a_sliding_cache_becomes_a_whole_one(tmp_path):
    decoder = PAGED["builder"]
    model = decoder.build()
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            node.attribute.append(helper.make_attribute("sliding_window_cache", 1))
    TOOLKIT.convert(model, tmp_path / "m.xml", options={"stateful": "true"})
    check_generation(decoder, tmp_path / "m.xml", PROMPTS[:2])


PICKS = {
    "gathered": "a = Gather(X, zero)  b = Gather(X, one)",
    "split": "s, t = Split<num_outputs = 2>(X)  a = Squeeze(s, first)  b = Squeeze(t, first)",
    "sliced": "s = Slice(X, first, second, first)  a = Squeeze(s, first)  b = Gather(X, last)",
}


def stacked(decoder, picks):
    """The decoder with all its caches in one input and one output: [layer, key or value, batch, ...]."""
    model = decoder.build()
    numbers = {"zero": 0, "one": 1, "last": -1, "first": [0], "second": [1]}

    def nodes(text, **names):
        text = re.sub(r"\b[Xabst]\b", lambda match: names.get(match[0], names["X"] + match[0]), text)
        return parse(f"g () => () {{ {text} }}").graph.node

    stack = "s = Unsqueeze(a, first)  t = Unsqueeze(b, first)  X = Concat<axis = 0>(s, t)"
    graph, body = model.graph, list(model.graph.node)
    trees = [("past", "pasta", "pastb"), ("pasta", "in0", "in1"), ("pastb", "in2", "in3")]
    before = [node for x, a, b in trees for node in nodes(picks, X=x, a=a, b=b)]
    trees = [("nowa", "out0", "out1"), ("nowb", "out2", "out3"), ("now", "nowa", "nowb")]
    after = [node for x, a, b in trees for node in nodes(stack, X=x, a=a, b=b)]
    past = helper.make_tensor_value_info("past", 1, [2, 2, *decoder.cache_shape("batch", "seen")])
    outputs = map(helper.make_empty_tensor_value_info, ["logits", "now"])
    weights = [*graph.initializer, *(numpy_helper.from_array(np.array(x), k) for k, x in numbers.items())]
    graph.CopyFrom(helper.make_graph(before + body + after, "g", [*graph.input[:3], past], outputs, weights))
    return model


@pytest.mark.parametrize("picks", PICKS)
def test_stacked_caches_are_taken_apart(picks, tmp_path):
    report = TOOLKIT.convert(stacked(Decoder(), PICKS[picks]), tmp_path, to="genai")
    assert "4 caches are state. Both of GenAI's attention backends" in report.notes[0]
    check_generation(Decoder(), report.files[0], PROMPTS[:1])


def test_a_state_that_padding_would_reach_is_warned_of(tmp_path):
    report = TOOLKIT.convert(Decoder(has_echo=True, has_mask=False).build(), tmp_path, to="genai")
    assert "echo=last" in report.notes[0]
    assert "may not hide padding" in report.warnings[0]


def test_what_is_no_decoder_is_refused_with_what_was_found(tmp_path):
    with pytest.raises(Unsupported, match=r"(?s)Looked for: token ids.*Found: 0 caches.*x float32\[n\]"):
        TOOLKIT.convert(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }"), tmp_path / "a", to="genai")
    assert not list(tmp_path.iterdir())


def test_an_input_that_genai_cannot_feed_is_named(tmp_path):
    model = Decoder().build()
    model.graph.input.append(helper.make_tensor_value_info("heat", 1, []))
    model.graph.node[-5].CopyFrom(
        helper.make_node("Div", [model.graph.node[-5].input[0], "heat"], ["logits"])
    )
    with pytest.raises(Unsupported, match=r"'heat' are no token ids.*--freeze"):
        TOOLKIT.convert(model, tmp_path, to="genai")
    TOOLKIT.convert(model, tmp_path, to="genai", freeze={"heat": 1.0})
    check_generation(Decoder(), tmp_path / "openvino_model.xml", PROMPTS[:1])
