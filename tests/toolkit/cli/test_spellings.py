"""What new users type is accepted where its meaning is clear. Otherwise the error says what to type."""

import os
from pathlib import Path

import onnx
import pytest

from support import TOOLKIT, noise, parse
from support.commands import run

MODEL = parse("g (float[n,3,h,w] input) => (y) { y = Mul(input, k) }", k=noise(3, 1, 1))


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")


@pytest.mark.parametrize(
    "flag", ["--input input:1,3,224,224", "--input_shape [1,3,224,224]", "--input_shape 1,3,224,224"]
)
def test_a_shape_in_another_tools_spelling(flag):
    run(f"convert m.onnx {flag}")
    assert 'shape="1,3,224,224"' in Path("m.xml").read_text()


@pytest.mark.parametrize(
    ("words", "written"),
    [
        ("-o other.xml", "other.xml"),
        ("-o out/", "out/m.xml"),
        ("--to air", "m.air"),
        ("--to Ascend", "m.air"),
        ("--to openvino", "m.xml"),
        ("--to IR", "m.xml"),
        ("other --to .xml", "other.xml"),
    ],
)
def test_destinations_and_formats(words, written):
    assert f"Wrote {Path(written)}" in run(f"convert m.onnx {words}")


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        ("m.om", 2, "write model.air, and compile that with `atc"),
        ("--to om", 2, "write model.air, and compile that with `atc"),
        ("--output out/model", 1, "--output names a tensor. The file to write comes second"),
        ("--input_shape [1,3,8,8],[1]", 2, "--input_shape 'input:1,3,8,8'"),
    ],
)
def test_what_to_type(words, status, advice):
    assert advice in run(f"convert m.onnx {words}", status)
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_the_files_of_verify_swapped():
    run("convert m.onnx m.air")
    os.utime("m.onnx", (0, 0))
    assert "type: graphferry verify m.onnx m.air" in run("verify m.air m.onnx")
    Path("m.air").write_text("<net/>")
    assert "type: graphferry verify m.onnx m.air" in run("verify m.air m.onnx", 1)


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("form", ["onnxtxt", "textproto", "json"])
@pytest.mark.parametrize(("name", "encoding"), [("t.txt", "utf-8-sig"), ("t.onnx", "utf-16")])
def test_onnx_in_text_form(form, name, encoding):
    onnx.save(MODEL, name, format=form)
    text = "\n" + Path(name).read_text()
    Path(name).write_text(text, encoding, newline="\r\n")
    tensor = TOOLKIT.load(name).graph.value("k").array()
    assert tensor.ravel() == pytest.approx(noise(3, 1, 1).ravel(), rel=1e-5)
    Path(name).write_text(text[:-40], encoding)
    assert "in text form, but cannot be parsed" in run(f"convert {name}", 1)


def test_onnx_in_text_form_verifies():
    onnx.save(MODEL, "t.pbtxt", format="textproto")
    run("convert t.pbtxt --verify")


@pytest.mark.parametrize(
    ("destination", "to", "written"),
    [
        (".", None, "m.xml"),
        (Path("new"), None, "new/m.xml"),
        ("new/", "ge", "new/m.air"),
        ("v1.0/", None, "v1.0/m.xml"),
        ("new", "ge", "new"),
    ],
)
def test_a_folder_as_the_destination_in_python(destination, to, written):
    assert TOOLKIT.convert("m.onnx", destination, to=to).files[0] == Path(written)
