"""`verify`, as a user calls it."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from lxml import etree

import graphferry
from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import State
from graphferry.plugin import Backend, Runner
from support import TOOLKIT, core, noise, parse
from support.commands import run
from support.decoders import Decoder

_GROUP = "DYNAMIC_QUANTIZATION_GROUP_SIZE"


def layers(count=3):
    nodes = " ".join(f"[dense{k}] a{k} = MatMul(h{k}, w{k}) h{k + 1} = Tanh(a{k})" for k in range(count))
    text = f"g (float[n,40] h0, float gain) => (float[n,40] y) {{ {nodes} y = Mul(h{count}, gain) }}"
    return parse(text, **{f"w{k}": noise(40, 40, seed=k) / 6 for k in range(count)})


@pytest.fixture(autouse=True)
def _with_a_source(_in_a_folder):
    onnx.save(layers(), "m.onnx")


def damage(weight, value=5.0):
    """Overwrite the first element of a weight in m.bin."""
    (offset,) = etree.parse("m.xml").xpath(f"//layer[@name='{weight}']/data/@offset")
    np.memmap("m.bin", np.float32, offset=int(offset), shape=1)[0] = value


def test_a_faithful_conversion():
    assert "The models agree on onnxruntime and OpenVINO" in run("convert m.onnx --verify")
    verdict = graphferry.verify("m.onnx", "m.xml")
    (output,) = verdict.outputs
    assert verdict
    assert (output.name, verdict.precision, verdict.divergence, verdict.notes) == ("y", "float32", None, ())
    assert output.max_error < 1e-5
    assert output.cosine == pytest.approx(1)
    assert pickle.loads(pickle.dumps(verdict)) == verdict


@pytest.mark.parametrize("k", [0, 11, 19])
def test_the_first_node_that_differs_is_named(k):
    onnx.save(layers(20), "m.onnx")
    run("convert m.onnx")
    damage(f"w{k}")
    first = json.loads(run("verify m.onnx m.xml --json", 1))["divergence"]
    assert (first["node"], first["op"], first["layers"]) == (f"dense{k}", "MatMul", [f"dense{k}"])


def test_of_many_outputs_the_first_are_listed_and_those_that_differ():
    names = [f"y{k}" for k in range(12)]
    text = f"g (float[9] x) => ({', '.join(names)}) {{ {' '.join(f'{y} = Sin(x)' for y in names)} }}"
    onnx.save(parse(text), "m.onnx")
    onnx.save(parse(text.replace("y10 = Sin", "y10 = Cos")), "other.onnx")
    lines = run("verify m.onnx other.onnx", 1).splitlines()
    assert [line.split()[0] for line in lines[2:11]] == [*names[:8], "y10"]
    assert lines[11].startswith("Other outputs: 3 ok")


def test_nan_is_a_difference_at_any_tolerance():
    run("convert m.onnx")
    damage("w1", np.nan)
    output = run("verify m.onnx m.xml --tolerance 1000", 1)
    assert "NaN" in output
    assert "First difference: node 'dense1' (MatMul)" in output


def test_the_tolerance_suits_compression_and_can_be_set():
    assert "float16" in run("convert m.onnx --fp16 --verify").splitlines()[-1]
    assert "DIFFERS" in run("verify m.onnx m.xml --tolerance 1e-6", 1)
    run("verify m.onnx m.xml --tolerance 1e-6 --atol 0.1")
    run("verify m.onnx m.xml --tolerance -1", 2)


def test_the_tolerance_suits_quantized_activations():
    text = "g (float[n,9] x) => (y) { q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }"
    onnx.save(parse(text), "m.onnx")
    *_, note, conclusion = run("convert m.onnx --verify").splitlines()
    assert "quantized" in conclusion
    assert "only gross faults" in note
    assert "only gross faults" not in run("verify m.onnx m.xml --tolerance 0.05")


@pytest.mark.parametrize(
    ("flags", "inputs", "is_found"),
    [
        ("--dim n=7", "h0 float32[7, 40], gain", True),
        ("--dim n=5..9", "h0 float32[5, 40], gain", True),
        ("--output a1", "h0 float32[2, 40]\n", True),
        ("--input h2[3,40],gain", "h2 float32[3, 40], gain", True),
        ("--freeze gain=3", "h0 float32[2, 40]\n", False),
    ],
)
def test_shaping_is_honoured(flags, inputs, is_found):
    assert f"Inputs: {inputs}" in run(f"convert m.onnx {flags} --verify")
    run(f"verify m.onnx m.xml {flags}")
    assert ("agree" if is_found else "give the same --freeze") in run(
        "verify m.onnx m.xml", int(not is_found)
    )


def test_another_frozen_value_is_a_difference():
    run("convert m.onnx --freeze gain=3")
    assert "(Mul)" in run("verify m.onnx m.xml --freeze gain=2", 1)


def test_a_fixed_dim_that_was_overridden():
    onnx.save(parse("g (float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), "m.onnx")
    run("convert m.onnx --input x[6,4]")
    assert "x float32[6, 4]" in run("verify m.onnx m.xml")


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ("(y) { y = Transpose(x) }", "it is float32[3, 2], not float32[2, 3]"),
        ("(y) { y = Cast <to = 6> (x) }", "it is int32[2, 3], not float32[2, 3]"),
        ("(z) { z = Relu(x) }", "it is missing"),
    ],
)
def test_another_model_differs(other, problem):
    onnx.save(parse("g (float[2,3] x) => (y) { y = Relu(x) }"), "m.onnx")
    TOOLKIT.convert(parse(f"g (float[2,3] x) => {other}"), "m.xml")
    assert problem in run("verify m.onnx m.xml", 1)


def test_random_outputs_are_called_out_and_what_feeds_them_is_compared():
    text = (
        "g (float[2,40] x) => (y) { [dense] a = MatMul(x, w) [dice] r = RandomUniformLike(x) y = Add(a, r) }"
    )
    onnx.save(parse(text, w=noise(40, 40)), "m.onnx")
    assert "'y' depends on the random node 'dice'" in run("convert m.onnx --verify")
    damage("w")
    assert "node 'dense'" in run("verify m.onnx m.xml", 1)


def test_an_output_that_proves_nothing_is_called_out_and_what_feeds_it_is_compared():
    text = "g (float[2,40] x) => (y) { [dense] a = MatMul(x, w) b = Sub(a, far) y = Sigmoid(b) }"
    onnx.save(parse(text, w=noise(40, 40), far=np.float32(90)), "m.onnx")
    assert "proves little" in run("convert m.onnx --verify")
    damage("w")
    assert "node 'dense'" in run("verify m.onnx m.xml", 1)


def test_air_is_read_back_and_said_not_to_run_on_ascend(tmp_path):
    assert "not a run on Ascend" in run("convert m.onnx m.air --verify")
    weight, data = (noise(40, 40, seed=1) / 6).tobytes(), (tmp_path / "m.air").read_bytes()
    (tmp_path / "m.air").write_bytes(data.replace(weight, bytes(400) + weight[400:]))
    assert "node 'dense1'" in run("verify m.onnx m.air", 1)


def test_side_files_in_the_cache_of_a_model_hub(tmp_path):
    for folder in "blobs", "snapshot":
        (tmp_path / folder).mkdir()
    onnx.save(layers(), "snapshot/m.onnx", save_as_external_data=True, location="m.data")
    for k, path in enumerate(list((tmp_path / "snapshot").iterdir())):
        path.symlink_to(path.rename(tmp_path / "blobs" / f"{k}f"))
    run("convert snapshot/m.onnx --verify")


def test_sizes_that_are_computed_from_the_shape_of_an_input():
    text = """g (float[1,1,h,w] x) => (y) {
        head = Shape <end = 2> (table)  tail = Shape <start = 2> (x)
        sizes = Concat <axis = 0> (head, tail)  y = Resize(table, , , sizes) }"""
    onnx.save(parse(text, table=noise(1, 2, 4, 4)), "s.onnx")
    run("convert s.onnx --verify")


def test_data_from_an_npz_file():
    run("convert m.onnx")
    np.savez("data.npz", h0=np.ones((9, 40)), gain=2)
    assert "h0 float32[9, 40]" in run("verify m.onnx m.xml --data data.npz")
    run("convert m.onnx --input h2,gain")
    assert "h2 float32[9, 40]" in run("verify m.onnx m.xml --data data.npz")


def test_every_set_in_a_folder_of_test_data_is_run(tmp_path):
    for k, rows in enumerate([np.zeros((3, 40), np.float32), noise(4, 40)]):
        (folder := tmp_path / "case" / f"test_data_set_{k}").mkdir(parents=True)
        for n, array in enumerate([rows, np.float32(2)]):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(array)), folder / f"input_{n}.pb")
    run("convert m.onnx")
    damage("w0")  # Zeros do not show it.
    run("verify m.onnx m.xml --data case/test_data_set_0")
    assert "h0 float32[4, 40]" in run("verify m.onnx m.xml --data case", 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"h0": noise(1, 40)}, "nothing for the input 'gain'"),
        ({"h0": noise(1, 41), "gain": 1}, r"'h0' is float32\[1, 41\], but the input is float32\[n, 40\]"),
        ({"h0": noise(1, 40), "gain": "loud"}, "'gain' is string"),
        ("m.onnx", "not an .npz file"),
        ("absent.npz", "does not exist"),
        (".", "holds no input_0.pb"),
    ],
)
def test_bad_data(data, cause):
    run("convert m.onnx")
    with pytest.raises(InvalidModelError, match=cause):
        TOOLKIT.verify("m.onnx", "m.xml", data=data)


@pytest.mark.parametrize(("file", "cause"), [("m.xml", "not valid IR"), ("m.bin", "cannot load m.xml")])
def test_a_truncated_conversion(file, cause, tmp_path):
    assert "m.xml does not exist" in run("verify m.onnx m.xml", 1)
    run("convert m.onnx")
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:300])
    assert cause in run("verify m.onnx m.xml", 1)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_without_the_extra(runtime, monkeypatch):
    monkeypatch.setitem(sys.modules, runtime, None)
    assert "pip install 'graphferry[verify]'" in run("convert m.onnx --verify", 2)


def test_the_runner_of_a_plugin(tmp_path):
    class Format:
        @graphferry.hookimpl
        def graphferry_backends(self):
            return [Backend("toy", [".toy"], lambda model, export: None)]

    class Device:
        @graphferry.hookimpl
        def graphferry_runners(self):
            return [Runner("toy", lambda path, inputs, names: {"y": np.maximum(inputs["x"], 0)}, "NumPy")]

    onnx.save(parse("g (float[9] x) => (y) { y = Relu(x) }"), "m.onnx")
    (tmp_path / "m.toy").write_text("relu")
    verdict = graphferry.Toolkit([Format(), Device()]).verify("m.onnx", "m.toy")
    assert (verdict.ok, verdict.runtimes) == (True, ("onnxruntime", "NumPy"))
    with pytest.raises(UsageError, match="no plugin runs or reads toy files"):
        graphferry.Toolkit([Format()]).verify("m.onnx", "m.toy")


def test_raw_inputs_go_to_the_conversion_and_prepared_ones_to_the_source():
    onnx.save(parse("g (float[1,3,8,8] x) => (y) { y = Conv(x, k) }", k=noise(2, 3, 3, 3)), "m.onnx")
    flags = "--layout NHWC --reverse-channels x --scale 58,57,56 --mean 123,117,"
    assert "x float32[1, 8, 8, 3]" in run(f"convert m.onnx {flags}104 --verify")
    assert "DIFFERS" in run(f"verify m.onnx m.xml {flags}105", 1)


@pytest.mark.parametrize(
    "flags", ["--input-type uint8", "--layout NHWC", "--layout NHWC --resize x", "--scale 9"]
)
def test_preprocessing_that_was_not_repeated_is_asked_for(flags):
    onnx.save(parse("g (float[1,3,8,8] x) => (y) { y = Conv(x, k) }", k=noise(2, 3, 3, 3)), "m.onnx")
    run(f"convert m.onnx {flags}")
    assert "give the same flags to verify" in run("verify m.onnx m.xml", 1)


def test_an_ir_source():
    run("convert m.onnx")
    assert "agree on OpenVINO (CPU) and onnxruntime" in run("convert m.xml back.onnx --verify")
    damage("w1")
    assert "First difference: node 'dense1'" in run("verify m.xml back.onnx", 1)


@pytest.mark.parametrize(
    "decoder", [Decoder(is_named=False), Decoder("builder")], ids=["renamed", "free heads"]
)
def test_a_stateful_decoder(decoder):
    onnx.save(decoder.build(), "m.onnx")
    assert "4 inputs as state" in run("convert m.onnx --stateful --verify")


def test_a_stateful_source():
    onnx.save(Decoder().build(), "m.onnx")
    run("convert m.onnx --stateful")
    assert "beam_idx int32[2]" in run("convert m.xml back.onnx --verify")


def test_a_cache_whose_length_comes_before_its_heads():
    onnx.save(Decoder(length_first=True).build(), "m.onnx")
    assert "attention_mask int64[2, 17]" in run("convert m.onnx plain.onnx --verify")
    assert "verify a conversion that is not stateful" in run("convert m.onnx --stateful --verify", 1)


@pytest.mark.parametrize(
    "node",
    [
        "MatMulInteger(x, w)",
        "MatMulInteger(x, w, zero, one)",
        "QLinearMatMul(x, s, zero, w, s, one, t, zero)",
    ],
)
def test_the_sources_integer_sums_do_not_saturate(node):
    """onnxruntime's would, on an x86 CPU without VNNI."""
    weights = {"w": np.full((32, 4), 127, np.int8), "zero": np.uint8(0), "one": np.int8(1)}
    weights |= {"s": np.float32(1), "t": np.float32(8192)}
    onnx.save(parse(f"g (uint8[2,32] x) => (y) {{ y = {node} }}", **weights), "m.onnx")
    run("convert m.onnx -O int8=portable")
    assert TOOLKIT.verify("m.onnx", "m.xml", data={"x": np.full((2, 32), 255)}).outputs[0].max_error == 0


def test_a_device_and_its_default_precision():
    output = run("convert m.onnx --verify --device cpu --precision default")
    assert "agree on onnxruntime and OpenVINO (CPU, default precision)" in output
    assert "finds no device GPU.7" in run("verify m.onnx m.xml --device GPU.7", 2)
    assert "f32, or default" in run("verify m.onnx m.xml --precision int4", 2)
    assert "--weights" in run("convert m.onnx --precision f32", 2)


def test_the_default_precision_is_what_runs():
    """Every CPU with AVX2 then quantizes the operands of int4 weights, and some compute in bfloat16."""
    onnx.save(parse("g (float[n,256] x) => (y) { y = MatMul(x, w) }", w=noise(256, 256)), "m.onnx")
    run("convert m.onnx --weights int4")
    (runner,) = [runner for runner in TOOLKIT._registry.runners if runner.format == "ir"]
    for precision, size in ("f32", "0"), ("default", str(core().get_property("CPU", _GROUP))):
        session = runner.session(Path("m.xml"), "CPU", precision)
        session.run({"x": noise(2, 256)}, ["y"])
        assert str(session._compiled[1].get_property(_GROUP)) == size


@pytest.mark.parametrize("stored", ["case", "case.npz"])
def test_stored_outputs_stand_in_for_a_source_that_cannot_run(stored, tmp_path):
    rules = graphferry.OpRules()

    @rules.decomposes("acme.Twice")
    def twice(op, x):
        return op.Add(x, x)

    class Acme:
        @graphferry.hookimpl
        def graphferry_ops(self):
            return [rules]

    def store(y):
        np.savez("case.npz", x=x, y=y.astype(np.float64))
        for name, array in ("input", x), ("output", y):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), f"case/{name}_0.pb")

    head = '<ir_version: 10, opset_import: ["": 21, "acme": 1]>'
    onnx.save(parse(head + "g (float[9] x) => (y) { y = acme.Twice(x) }"), "m.onnx")
    toolkit, x = graphferry.Toolkit([Acme()]), noise(9)
    toolkit.convert("m.onnx", "m.xml")
    with pytest.raises(graphferry.GraphferryError, match="inputs and their outputs with --data"):
        toolkit.verify("m.onnx", "m.xml")
    (tmp_path / "case").mkdir()
    store(2 * x)
    verdict = toolkit.verify("m.onnx", "m.xml", data=stored)
    assert (verdict.ok, verdict.runtimes[0]) == (True, "stored outputs")
    store(3 * x)
    assert not toolkit.verify("m.onnx", "m.xml", data=stored)


def test_stored_outputs_that_the_source_does_not_give_are_called_out():
    run("convert m.onnx")
    np.savez("data.npz", h0=np.ones((9, 40)), gain=2, y=np.ones((9, 40)))
    assert "the stored 'y' is not what onnxruntime makes" in run("verify m.onnx m.xml --data data.npz")


def test_state_is_set_and_read_back():
    text = (
        "g (float[1,40] x, float[1,40] h) => (y, later) { a = MatMul(h, w) later = Add(a, x) y = Add(x, h) }"
    )
    onnx.save(parse(text, w=noise(40, 40)), "m.onnx")
    model = TOOLKIT.load("m.onnx")
    model.states = (State("h", "later"),)
    TOOLKIT.save(model, "m.xml")
    assert "1 inputs as state" in run("verify m.onnx m.xml")
    damage("w")
    verdict = TOOLKIT.verify("m.onnx", "m.xml")
    assert [output.name for output in verdict.outputs if output.problem] == ["later"]
    assert verdict.divergence.op == "MatMul"


def test_onnx_beside_onnx():
    run("convert m.onnx other.onnx --verify")
    onnx.save(layers(2), "other.onnx")
    assert "DIFFERS" in run("verify m.onnx other.onnx", 1)


def test_scores_beside_labels():
    head = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
    text = """g (float[n,3] x) => (y) {
        p = Softmax(x) y = ai.onnx.ml.ZipMap <classlabels_int64s = [9, 2, 5]> (p) }"""
    onnx.save(parse(head + text), "m.onnx")
    TOOLKIT.convert(parse("g (float[n,3] x) => (y) { y = Softmax(x) }"), "m.xml")
    assert TOOLKIT.verify("m.onnx", "m.xml").outputs[0].top1 == 1


def test_a_folder_stands_for_the_model_in_it():
    run("convert m.onnx out/")
    run("verify m.onnx out")
