import json

import onnx
import pytest
from click.testing import CliRunner
from lxml import etree
from onnx import helper

from graphferry.cli import main
from support import core, make_model, noise, parse


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def source(tmp_path):
    text = "g (float[n,64] x, float gain) => (y) { [dense] h = MatMul(x, w)  y = Mul(h, gain) }"
    onnx.save(parse(text, w=noise(64, 32)), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--dim n=2 --freeze gain=0.5", "x[2,64] y[2,32]"),
        ("--input gain[],x[1..8,64]", "gain[] x[1..8,64] y[1..8,32]"),
        ("--input_shape x:3,64;gain: --output y --output h", "x[3,64] gain[] y[3,32] h[3,32]"),
        ("--input h[5,32] --input gain", "h[5,32] gain[] y[5,32]"),
    ],
)
def test_the_flags_shape_the_file(source, flags, expected):
    assert run("convert", source, source.parent, *flags.split()).exit_code == 0
    model = core().read_model(source.with_suffix(".xml"))
    assert " ".join(f"{p.any_name}{p.partial_shape}" for p in model.inputs + model.outputs) == expected


@pytest.mark.parametrize(
    ("flags", "stored"),
    [
        ("--compress_to_fp16", "f16"),
        ("--compress_to_fp16 True", "f16"),
        ("--compress_to_fp16=False", "f32"),
        ("--compress_to_fp16 false", "f32"),
        ("", "f32"),
    ],
)
def test_ovc_spells_compression(source, flags, stored):
    xml = source.with_name("out.xml")
    assert run("convert", source, *flags.split(), "--output_model", xml).exit_code == 0
    assert etree.parse(xml).find(".//layer[@type='Const']/data").get("element_type") == stored


@pytest.mark.parametrize(("given", "written"), [("out", "out.xml"), ("folder/", "folder/net.xml")])
def test_ovc_spells_the_destination(source, given, written):
    assert run("convert", source, "--output_model", f"{source.parent}/{given}").exit_code == 0
    assert (source.parent / written).is_file()


@pytest.mark.parametrize("command", ["convert", "inspect"])
@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--dim n", 2, "NAME=VALUE"),
        ("--input x[1,64", 2, "x[1,64"),
        ("--dim batch=1", 1, "its symbols are 'n'"),
        ("--input x[1,63]", 1, "node 'dense'"),
    ],
)
def test_a_wrong_call_and_a_misfit_end_differently(source, command, flags, status, said, monkeypatch):
    monkeypatch.chdir(source.parent)
    result = run(command, source, *flags.split())
    assert result.exit_code == status
    assert said in result.stderr
    assert list(source.parent.iterdir()) == [source]


def test_inspect_as_json(source):
    found = json.loads(run("inspect", source, "--json", "--dim", "n=3").stdout)
    assert found["inputs"][0] == {"name": "x", "type": "float32", "shape": [3, 64], "kind": "tensor"}
    assert (found["ops"], found["parameters"], found["macs"]) == ({"MatMul": 1, "Mul": 1}, 2048, 6144)


def test_inspect_as_tables(source):
    rows = [" ".join(line.split()) for line in run("inspect", source).stdout.splitlines()]
    assert {"x float32 [n, 64]", "dense MatMul 2048*n 8.2 kB", "Multiply-adds 2048*n"} <= set(rows)


def test_names_cannot_steer_the_terminal(tmp_path):
    name = "[/bold]:smile:\x1b[2J\nend"
    node = helper.make_node("Odd", [name], ["y"], name=name, domain="com.acme")
    onnx.save(make_model([node], {name: noise(2)}, ["y"]), tmp_path / "m.onnx")
    result = run("inspect", tmp_path / "m.onnx")
    assert result.exit_code == 0
    assert "\x1b" not in result.stdout
    assert r"[/bold]:smile:\x1b[2J\nend" in result.stdout
