"""The example packages, installed by pip into a fresh environment and used from the command."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from safetensors.numpy import load_file

from support import assert_same, layer_types, make_model, noise, run_ir

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/graphferry-*"))
X, WEIGHT = noise(2, 400), noise(300, 400) / 20


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a new environment's Python. That sees this one's packages, so nothing is downloaded."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
    Path(paths["purelib"], "outer.pth").write_text("".join(lines))

    def run(*arguments):
        command = [Path(paths["scripts"], Path(sys.executable).name), "-B", "-m", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, cwd=home)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", *EXAMPLES)
    return run


@pytest.fixture
def source(tmp_path):
    nodes = [
        helper.make_node("Transpose", ["w"], ["w_t"]),
        helper.make_node("MatMul", ["x", "w_t"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Swoosh", ["sum"], ["y"], domain="com.acme", beta=2.0),
    ]
    model = make_model(nodes, {"x": X}, ["y"], {"w": WEIGHT, "bias": noise(300)})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_both_are_listed(python):
    plugins = {p["name"]: p for p in json.loads(python("graphferry", "plugins", "--json"))["plugins"]}
    ops, backend = plugins["acme-ops"], plugins["safetensors"]
    assert (ops["distribution"], ops["version"], ops["status"]) == ("graphferry-acme-ops", "1.0.0", "loaded")
    assert ops["ops"] == ["com.acme.ChannelShuffle", "com.acme.Moments", "com.acme.Swoosh"]
    assert ops["lowerings"] == {"ir": ["com.acme.Swoosh"]}
    assert backend["backends"][0]["options"][0]["name"] == "min_elements"


def test_the_custom_op_converts_to_both_formats(python, source):
    xml, air = source.with_suffix(".xml"), source.with_suffix(".air")
    python("graphferry", "convert", source, xml)
    python("graphferry", "convert", source, air)
    total = X @ WEIGHT.T + noise(300)
    assert_same(run_ir(xml, {"x": X}), [total / (1 + np.exp(-2 * total))])
    assert "Swish" in layer_types(xml)
    assert b"Sigmoid" in air.read_bytes()


def test_the_weights_are_exported_with_an_option(python, source):
    python("graphferry", "convert", source, source.parent, "--to", "safetensors", "-O", "min_elements=301")
    (weight,) = load_file(source.with_suffix(".safetensors")).values()
    np.testing.assert_array_equal(weight, WEIGHT.T, strict=True)


def test_their_own_tests_pass(python):
    assert " passed" in python("pytest", "-q", "-p", "no:cacheprovider", *EXAMPLES)
