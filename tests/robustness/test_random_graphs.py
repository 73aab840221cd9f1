"""Random small graphs must compute what onnxruntime does. `make search` tries thousands."""

import os

import pytest

from support import TOOLKIT, assert_same, run_ir, run_onnx
from support.random_control import RandomControl, RandomIntegers
from support.random_graphs import RandomGraph
from support.random_networks import RandomNetwork
from support.random_quantized import RandomQuantized

KINDS = {RandomGraph: 60, RandomNetwork: 60, RandomQuantized: 40, RandomControl: 20, RandomIntegers: 20}
COUNT, FIRST = (int(os.environ.get(name, "0")) for name in ("RANDOM_GRAPHS", "FIRST_SEED"))


@pytest.mark.parametrize(
    ("kind", "seed"), [(kind, FIRST + k) for kind, count in KINDS.items() for k in range(COUNT or count)]
)
def test_a_random_graph(kind, seed, tmp_path):
    graph = kind(seed)
    suffix = ".air" if seed % 3 == 0 and kind in (RandomGraph, RandomNetwork) else ".xml"
    TOOLKIT.convert(model := graph.model(), tmp_path / f"m{suffix}")
    if suffix != ".xml":
        TOOLKIT.convert(tmp_path / f"m{suffix}", tmp_path / "m.xml")
    for feed in graph.feeds():
        assert_same(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed), rtol=1e-3, atol=1e-4)
