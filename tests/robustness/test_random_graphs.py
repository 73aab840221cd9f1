"""Random small graphs must compute what onnxruntime does. RANDOM_GRAPHS=5000 makes a long search."""

import os

import pytest

from support import TOOLKIT, assert_same, run_ir, run_onnx
from support.random_graphs import RandomGraph
from support.random_networks import RandomNetwork


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "60"))))
@pytest.mark.parametrize("kind", [RandomGraph, RandomNetwork])
def test_a_random_graph(kind, seed, tmp_path):
    graph, suffix = kind(seed), ".xml" if seed % 3 else ".air"
    TOOLKIT.convert(model := graph.model(), tmp_path / f"m{suffix}")
    if suffix != ".xml":
        TOOLKIT.convert(tmp_path / f"m{suffix}", tmp_path / "m.xml")
    for feed in graph.feeds():
        assert_same(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed), rtol=1e-3, atol=1e-4)
