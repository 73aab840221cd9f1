"""Folders in OpenVINO GenAI. It pins its own OpenVINO, so `make test-genai` runs these apart."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import openvino
import openvino_genai as genai
import pytest
import tokenizers

from support import TOOLKIT
from support.decoders import PAGED, PROMPTS, UNPAGED, WORDS, Decoder

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "INFERENCE_NUM_THREADS": 1}
EXACT["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
BACKENDS = {
    "SDPA": lambda: {"ATTENTION_BACKEND": "SDPA"},
    "PA": lambda: {"scheduler_config": genai.SchedulerConfig()},  # With it, a failure does not fall back.
    "default": dict,
}
STEPS = 8


def generate(pipeline, prompts, **settings):
    width = max(map(len, prompts))
    tokens = np.array([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    inputs = genai.TokenizedInputs(openvino.Tensor(tokens), openvino.Tensor(np.int64(tokens > 0)))
    return pipeline.generate(inputs, max_new_tokens=STEPS, **settings).tokens


def greedy(decoder, prompts):
    return [decoder.reference(prompt, STEPS).argmax(1).tolist() for prompt in prompts]


def load(folder, backend):
    return genai.LLMPipeline(folder, "CPU", **BACKENDS[backend](), **EXACT)


@pytest.mark.parametrize("name", PAGED)
def test_both_backends_give_the_source_s_tokens(name, tmp_path):
    TOOLKIT.convert(PAGED[name].build(), tmp_path, to="genai")
    expected, beams = greedy(PAGED[name], PROMPTS), []
    for backend in "SDPA", "PA":
        pipeline = load(tmp_path, backend)
        assert generate(pipeline, PROMPTS) == expected
        beams.append(generate(pipeline, PROMPTS[:1], num_beams=3))
    assert beams[0] == beams[1]


@pytest.mark.parametrize("options", [{"weights": "fp16"}, {"weights": "int8"}, {"device": "GPU"}], ids=str)
@pytest.mark.parametrize("name", ["window", "alibi"])
def test_no_option_hides_a_mask_from_paged_attention(name, options, tmp_path):
    TOOLKIT.convert(PAGED[name].build(), tmp_path, to="genai", options=options)
    assert generate(load(tmp_path, "PA"), PROMPTS) == generate(load(tmp_path, "SDPA"), PROMPTS)


@pytest.mark.parametrize("name", UNPAGED)
def test_paged_attention_refuses_what_it_would_get_wrong(name, tmp_path):
    TOOLKIT.convert(UNPAGED[name].build(), tmp_path, to="genai")
    with pytest.raises(RuntimeError, match=r"beam_idx|No ScaledDotProductAttention|Variable"):
        load(tmp_path, "PA")
    assert generate(load(tmp_path, "default"), PROMPTS[:1]) == greedy(UNPAGED[name], PROMPTS[:1])


def test_the_manual_s_example_turns_text_into_text(tmp_path):
    manual = Path(__file__).parents[2].joinpath("docs/llm.md").read_text("utf-8")
    command = re.search(r"^graphferry (convert .*)", manual, re.M)
    program = re.search(r"(?s)```python\n(.*?)```", manual)
    arguments = shlex.split(command[1])
    source = tmp_path / arguments[1]
    source.parent.mkdir()
    onnx.save(Decoder().build(), source)
    letters = ["<pad>", "<s>", "</s>", "Ġ", *map(chr, range(33, 33 + WORDS - 4))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({x: k for k, x in enumerate(letters)}, [], unk_token="<pad>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(source.with_name("tokenizer.json")))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", "pad_token": "<pad>"}
    source.with_name("tokenizer_config.json").write_text(json.dumps(config))
    source.with_name("config.json").write_text(json.dumps({"eos_token_id": 2}))

    subprocess.run([sys.executable, "-m", "graphferry", *arguments], cwd=tmp_path, check=True)
    shown = subprocess.run([sys.executable, "-c", program[1]], cwd=tmp_path, check=True, capture_output=True)
    assert shown.stdout.strip()
    text = load(tmp_path / arguments[2], "PA").generate("Why is it?", max_new_tokens=STEPS, ignore_eos=True)
    expected = greedy(Decoder(), [tokenizer.encode("Why is it?").ids])[0]
    assert str(text) == tokenizer.decode([token for token in expected if token not in (0, 2)])
