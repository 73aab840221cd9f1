"""The example packages, installed by pip into a fresh environment and used from the command."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from safetensors.numpy import load_file

from support import assert_same, layer_types, make_model, noise, run_ir
from support.environment import Environment

EXAMPLES = sorted(Path(__file__).parents[3].glob("examples/graphferry-*"))
X, WEIGHT = noise(2, 400), noise(400, 300) / 20


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a module in an environment that has both examples."""
    environment = Environment(tmp_path_factory.mktemp("environment"))

    def run(*command):
        status, output = environment.run(*command)
        assert status == 0, output
        return output

    run("pip", "install", *EXAMPLES)
    return run


@pytest.fixture
def source(tmp_path):
    nodes = [
        helper.make_node("Neg", ["w"], ["negated"]),
        helper.make_node("MatMul", ["x", "negated"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Swoosh", ["sum"], ["y"], domain="com.acme", beta=2.0),
    ]
    model = make_model(nodes, {"x": X}, ["y"], {"w": WEIGHT, "bias": noise(300)})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_both_are_listed(run):
    plugins = {p["name"]: p for p in json.loads(run("graphferry", "plugins", "--json"))["plugins"]}
    ops, backend = plugins["acme-ops"], plugins["safetensors"]
    assert (ops["distribution"], ops["version"], ops["status"]) == ("graphferry-acme-ops", "1.0.0", "loaded")
    assert ops["ops"] == ["com.acme.ChannelShuffle", "com.acme.Moments", "com.acme.Swoosh"]
    assert ops["lowerings"] == {"ir": ["com.acme.Swoosh"]}
    assert backend["backends"][0]["options"][0]["name"] == "min_elements"


def test_the_custom_op_converts_to_both_formats(run, source):
    xml, air = source.with_suffix(".xml"), source.with_suffix(".air")
    run("graphferry", "convert", source, xml)
    run("graphferry", "convert", source, air)
    total = X @ -WEIGHT + noise(300)
    assert_same(run_ir(xml, {"x": X}), [total / (1 + np.exp(-2 * total))])
    assert "Swish" in layer_types(xml)
    assert b"Sigmoid" in air.read_bytes()


def test_the_weights_are_exported_with_an_option(run, source):
    run("graphferry", "convert", source, source.parent, "--to", "safetensors", "-O", "min_elements=301")
    (weight,) = load_file(source.with_suffix(".safetensors")).values()
    np.testing.assert_array_equal(weight, -WEIGHT, strict=True)


def test_their_own_tests_pass(run):
    assert " passed" in run("pytest", "-q", "-p", "no:cacheprovider", *EXAMPLES)
