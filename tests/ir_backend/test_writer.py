import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from lxml import etree
from onnx import helper

from graphferry import GraphferryError
from graphferry.errors import PluginError
from support import TOOLKIT, check, core, make_model, noise, parse, run_ir


def read_back(model, folder):
    TOOLKIT.convert(model, folder / "m.xml")
    return core().read_model(folder / "m.xml")


def names(ports):
    return [port.names for port in ports]


def test_inputs_and_outputs_keep_names_order_and_free_dims(tmp_path):
    text = "g (float[batch,3] z, int64[2] unused, float[?,3] a) => (y, b) { b = Neg(a)  y = Abs(z) }"
    model = read_back(parse(text), tmp_path)
    assert names(model.inputs) == [{"z"}, {"unused"}, {"a"}]
    assert names(model.outputs) == [{"y"}, {"b"}]
    assert [str(port.partial_shape) for port in model.inputs] == ["[?,3]", "[2]", "[?,3]"]
    assert model.get_rt_info(["input_dims", "z"]).astype(str) == "batch,3"


def test_shared_constant_and_passed_through_outputs_keep_their_own_names(tmp_path):
    text = (
        "g (float[2] x) => (same, one, two, w, x) { same = Identity(x)  one = Neg(x)  two = Identity(one) }"
    )
    source = parse(text, w=noise(3))
    model = read_back(source, tmp_path)
    assert names(model.inputs) == [{"x"}]
    assert names(model.outputs) == [{"same"}, {"one"}, {"two"}, {"w"}, {"x"}]
    check(source, {"x": noise(2)})


def test_strings_can_be_passed_through_under_another_name():
    words = np.array(["ferry", "é"], object)
    check(parse("g (string[2] x) => (y) { y = Identity(x) }"), {"x": words}, expected=[words])


@pytest.mark.parametrize(
    "name", ["a,b", "é <&\"'>", "&amp;", "%s %", "a/b:0", " padded ", "two\nlines", "a\tb\r", "back\\slash"]
)
def test_awkward_names_survive(tmp_path, name):
    source = make_model(
        [helper.make_node("Neg", [name], [name + "!"], name=name)], {name: noise(2)}, [name + "!"]
    )
    model = read_back(source, tmp_path)
    assert names([*model.inputs, *model.outputs]) == [{name}, {name + "!"}]


def test_names_that_ir_cannot_hold_are_changed_with_a_warning(tmp_path):
    feed = {"x\x01": noise(2), "x%01": noise(2)}
    report = TOOLKIT.convert(
        make_model([helper.make_node("Sub", feed, ["y\\"])], feed, ["y\\"]), tmp_path / "m.xml"
    )
    model = core().read_model(tmp_path / "m.xml")
    assert names([*model.inputs, *model.outputs]) == [{"x%01_1"}, {"x%01"}, {"y%5C"}]
    assert len(report.warnings) == 2


def test_metadata_is_kept(tmp_path):
    source, metadata = (
        parse("g (float[2] x) => (y) { y = Neg(x) }"),
        {"labels": "cat,dog", "model type": "<é>"},
    )
    helper.set_model_props(source, metadata)
    model = read_back(source, tmp_path)
    assert {key: model.get_rt_info(["framework", key]).astype(str) for key in metadata} == metadata


def test_every_layer_names_the_source_nodes_that_it_came_from(tmp_path):
    text = "g (float[2,3] x) => (y) { [turn] t = Transpose(w)  [dense] y = Gemm(x, t, b) }"
    TOOLKIT.convert(parse(text, w=noise(4, 3), b=noise(4)), tmp_path / "m.xml")
    layers = etree.parse(tmp_path / "m.xml").iterfind(".//layer[rt_info]")
    fused = {layer.get("name"): layer.find("rt_info/attribute").get("value") for layer in layers}
    assert (fused["turn"], fused["dense/MatMul"], fused["dense"]) == ("turn", "dense", "dense")


def test_equal_weights_are_stored_once_and_near_equal_ones_are_not(tmp_path):
    weight = noise(300_000)
    other = np.concatenate([weight[:-1], [np.float32(5)]])
    text = "g (float[1] x) => (p, q, r) { p = Mul(x, a)  q = Mul(x, b)  r = Mul(x, c) }"
    onnx.save(parse(text, a=weight, b=other, c=weight), tmp_path / "m.onnx")
    TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
    assert (tmp_path / "m.bin").stat().st_size == 2 * weight.nbytes
    np.testing.assert_array_equal(
        run_ir(tmp_path / "m.xml", {"x": np.ones(1, np.float32)}), [weight, other, weight]
    )


@pytest.mark.parametrize("kernel", ["helps", "missing", "declines"])
def test_weights_are_copied_with_or_without_the_kernels_help(tmp_path, monkeypatch, kernel):
    def decline(*_):
        raise OSError(errno.EXDEV, "cross-device")

    if kernel != "helps":
        monkeypatch.setattr(os, "copy_file_range", decline, raising=False)
    if kernel == "missing":
        monkeypatch.delattr(os, "copy_file_range")
    model = parse("g (float[1] x) => (y) { y = Mul(x, w) }", w=noise(600_000))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
    assert (tmp_path / "m.bin").read_bytes() == noise(600_000).tobytes()


def test_an_input_type_that_ir_lacks_is_refused_by_name(tmp_path):
    onnx.save(parse("g (complex64[2] x) => (x) { }"), tmp_path / "source.onnx")
    with pytest.raises(GraphferryError, match=r"source.onnx.*'x'.*complex64"):
        TOOLKIT.convert(tmp_path / "source.onnx", tmp_path / "m.xml")


def test_the_same_input_gives_the_same_bytes_in_another_process(tmp_path):
    text = "g (float[n,m,4] x) => (y) { s = Shape(x)  a = MatMul(x, w)  b = Flatten(a)  y = Reshape(b, s) }"
    onnx.save(parse(text, w=noise(4, 4)), tmp_path / "m.onnx")
    for seed in "12":
        command = [sys.executable, "-m", "graphferry", "convert", "m.onnx", f"{seed}/m.xml", "--fp16"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    for file in "m.xml", "m.bin":
        assert (tmp_path / "1" / file).read_bytes() == (tmp_path / "2" / file).read_bytes()


def test_a_window_that_does_not_fit_the_weights_is_refused_whatever_the_input(tmp_path):
    model = parse("g (float[] x) => (y) { y = Conv <pads = [1, 1]> (x, w) }", w=noise(2, 2, 3, 3))
    with pytest.raises(GraphferryError, match="pads") as refusal:
        TOOLKIT.convert(model, tmp_path / "m.xml")
    assert not isinstance(refusal.value, PluginError)
