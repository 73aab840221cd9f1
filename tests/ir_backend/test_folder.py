"""The folder for OpenVINO GenAI: which files it gets, and what a failure leaves."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graphferry.errors import InvalidModelError, UsageError
from support import TOOLKIT, core
from support.decoders import WORDS, Decoder


def export(folder, model="model.onnx", **files):
    (folder / model).parent.mkdir(parents=True)
    onnx.save(Decoder().build(), folder / model)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder / model


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"generation_config": {"eos_token_id": [1, 2], "x": 0}}, {"eos_token_id": [1, 2], "x": 0}),
        ({"config": {"eos_token_id": 7, "pad_token_id": None, "width": 3}}, {"eos_token_id": 7}),
        ({"config": {"eos_token_id": 7}, "generation_config": {"top_k": 3}}, {"eos_token_id": 7, "top_k": 3}),
        (
            {"genai_config": {"model": {"eos_token_id": 2}, "search": {"top_p": 0.5}}},
            {"eos_token_id": 2, "top_p": 0.5},
        ),
        ({}, {"eos_token_id": WORDS}),
    ],
)
def test_the_generation_config_names_an_end_token(files, expected, tmp_path):
    report = TOOLKIT.convert(export(tmp_path / "in", **files), tmp_path / "out", to="genai")
    assert json.loads((tmp_path / "out/generation_config.json").read_text()) == expected
    assert any("end token" in warning for warning in report.warnings) == (not files)


@pytest.mark.parametrize("model", ["model.onnx", "onnx/model.onnx"])
def test_config_files_come_along(model, tmp_path):
    source = export(tmp_path / "in", model, config={"eos_token_id": 2}, tokenizer={}, notes={})
    report = TOOLKIT.convert(source, folder := tmp_path / "model-1.5", to="genai")
    assert report.files[0] == folder / "openvino_model.xml"
    names = "config.json generation_config.json openvino_model.bin openvino_model.xml tokenizer.json"
    assert sorted(contents(folder)) == names.split()
    assert "pip install 'graphferry[tokenizer]'" in report.notes[-1]


def test_the_folder_may_be_the_source_s_own(tmp_path):
    source = export(tmp_path / "in", config={"eos_token_id": 2}, generation_config={"eos_token_id": 1})
    before = contents(source.parent)
    TOOLKIT.convert(source, source.parent, to="genai")
    assert before.items() < contents(source.parent).items()


def test_a_failure_leaves_an_earlier_folder_whole(tmp_path):
    source = export(tmp_path / "in", config={"eos_token_id": 2})
    TOOLKIT.convert(source, folder := tmp_path / "out", to="genai")
    before = contents(folder)
    source.with_name("config.json").write_text("{")
    with pytest.raises(InvalidModelError, match=r"cannot read .*config\.json"):
        TOOLKIT.convert(source, folder, to="genai", compress_to_fp16=True)
    assert contents(folder) == before


def with_rounded_weights(dtype, spoilt):
    """A decoder whose matrices `dtype` holds, but for the last element of the first `spoilt` ones."""
    model = Decoder().build()
    matrices = [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > 1024]
    for k, tensor in enumerate(matrices):
        array = numpy_helper.to_array(tensor).astype(dtype).astype(np.float32)
        array[-1, -1] = 1 + (k < spoilt) * 2**-20
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model, len(matrices) - spoilt


@pytest.mark.parametrize(("dtype", "name"), [(ml_dtypes.bfloat16, "bf16"), (np.float16, "f16")])
def test_weights_are_narrowed_only_where_nothing_is_lost(dtype, name, tmp_path):
    (model, count), logits = with_rounded_weights(dtype, spoilt=1), []
    feed = [np.int64([[5, 6, 95]]), np.int64([[1, 1, 1]]), np.int64([[0, 1, 2]]), np.int32([0])]
    for is_on in True, False:
        xml = TOOLKIT.convert(model, tmp_path, to="genai", options={"narrow_weights": is_on}).files[0]
        assert xml.read_text().count(f'element_type="{name}"') == count * is_on
        exact = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
        logits.append(core().compile_model(xml, "CPU", exact)(feed)[0])
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_the_destination_is_no_file(tmp_path):
    with pytest.raises(UsageError, match="is a folder"):
        TOOLKIT.convert(Decoder().build(), tmp_path / "model.xml", to="genai")
