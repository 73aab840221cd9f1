"""Language models: their caches become state, and their masks are described rightly."""

import numpy as np
import pytest
from onnx import helper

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
    assert [types.count(t) for t in ("Parameter", "Result", "ReadValue", "ScaledDotProductAttention")] == [
        4,
        1,
        4,
        2,
    ]
    assert "Both of GenAI's attention backends" in notes
    check_generation(PAGED[name], xml, PROMPTS[:2])


@pytest.mark.parametrize("name", UNPAGED)
def test_any_other_decoder_keeps_its_meaning(name, tmp_path):
    xml, notes = convert(UNPAGED[name], tmp_path)
    assert "Paged attention will not load" in notes
    # These three count places from the first token, padded or not, as their sources do.
    is_absolute = name in ("prefix", "chunked", "stretched positions")
    check_generation(UNPAGED[name], xml, [PROMPTS[1], PROMPTS[1][::-1]] if is_absolute else PROMPTS[:2])


def test_float16_gives_float32_logits(tmp_path):
    decoder = Decoder(dtype=np.float16)
    check_generation(decoder, convert(decoder, tmp_path)[0], PROMPTS[:2], tolerance=0.05)


@pytest.mark.parametrize(
    ("mask", "window", "said"),
    [
        ("window", 1, "with a window of 1"),
        ("window", 131072, "with a window of 131072"),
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
