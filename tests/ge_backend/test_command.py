"""The atc command in the report."""

import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from onnx import helper

from support import TOOLKIT, make_model, noise, one_node


def command_for(shapes, path, chip="", **shaping):
    nodes = [helper.make_node("Neg", [name], [f"y{k}"]) for k, name in enumerate(shapes)]
    model = make_model(
        nodes, dict.fromkeys(shapes, np.float32(0)), [n.output[0] for n in nodes], shapes=shapes
    )
    report = TOOLKIT.convert(model, path, options={"chip": chip}, **shaping)
    (command,) = (note for note in report.notes if note.startswith("atc "))
    return command


@pytest.mark.parametrize(
    ("shapes", "dims", "flags"),
    [
        ({"x": [1, 3], "m": [2]}, {}, "--input_shape=x:1,3;m:2"),
        ({"x": ["n", 3], "m": ["n"]}, {}, "--input_shape=x:-1,3;m:-1 --dynamic_batch_size=1,2,4,8"),
        ({"x": ["n", 3]}, {"n": "3..16"}, "--input_shape=x:-1,3 --dynamic_batch_size=3,4,8,16"),
        ({"x": [1, 3, "h", "w"]}, {}, "--input_shape=x:1,3,-1,-1 --dynamic_image_size=320,320;640,640"),
        (
            {"x": ["n", "t"]},
            {"t": "1..512"},
            "--input_shape=x:-1,-1 --input_format=ND --dynamic_dims=1,1;8,512",
        ),
        (
            {"x": ["n"], "h": [2, "n"]},
            {},
            "--input_shape=x:-1;h:2,-1 --input_format=ND --dynamic_dims=1,1;8,8",
        ),
        (
            {"x": [1, "new"], "mask": [1, "total"], "cache": [1, 3, "past", 8]},
            {"total": "past+new"},
            "--input_shape=x:1,-1;mask:1,-1;cache:1,3,-1,8 --input_format=ND "
            "--dynamic_dims=64,128,64;128,256,128",
        ),
        ({"a;b": ["n"]}, {}, ""),
    ],
)
def test_it_has_the_shapes_or_gears_that_fit(tmp_path, shapes, dims, flags):
    words = shlex.split(command_for(shapes, tmp_path / "m.v2.air", "Ascend310P1", dims=dims))
    files = [f"--model={tmp_path / 'm.v2.air'}", f"--output={tmp_path / 'm.v2'}"]
    assert words[:5] == ["atc", "--framework=1", *files, "--soc_version=Ascend310P1"]
    assert words[5:] == [*flags.split(), "--precision_mode_v2=origin"]


@pytest.mark.parametrize(("chip", "precision"), [("910B", "origin"), ("310P", "fp16"), ("", "fp16")])
def test_it_keeps_float32_where_the_chip_can(tmp_path, chip, precision):
    model, _ = one_node("MatMul", noise(2, 2), noise(2, 2))
    report = TOOLKIT.convert(model, tmp_path / "m.air", options={"chip": chip})
    assert any(note.endswith(f"--precision_mode_v2={precision}") for note in report.notes)


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="ATC is called from bash")
@pytest.mark.parametrize("name", ['it\'s $HOME `id` "é" *', "two\nlines\x1b[0m '\\ $(id)!"])
def test_a_shell_reads_any_name_as_text(tmp_path, name):
    command = command_for({name: [2]}, tmp_path / f"{name}.air")
    assert command.isprintable()
    script = f'atc() {{ printf "%s\\0" "$@"; }}; {command}'
    words = (
        subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")
    )
    assert (words[1], words[4]) == (f"--model={tmp_path / name}.air", f"--input_shape={name}:2")
