import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import graphferry
from graphferry.graph import Graph, Tensor
from graphferry.testing import BackendContract


class TestContract(BackendContract):
    backend = "safetensors"


def model_of(arrays, metadata=None):
    """A model that returns its weights. `arrays` is a list of (name, array)."""
    graph = Graph()
    op = graphferry.Toolkit().builder(graph)
    weights = [op.constant(Tensor.of(array)) for _, array in arrays]
    for weight, (name, _) in zip(weights, arrays, strict=True):
        weight.names = (name,)
    graph.set_outputs(weights, [f"y{k}" for k in range(len(weights))])
    return graphferry.Model(graph, metadata or {})


def test_the_library_reads_every_type_and_shape(tmp_path):
    types = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64".split()
    arrays = {name: np.arange(15).reshape(3, 5).astype(name) for name in types}
    arrays |= {"scalar": np.array(2, np.float32), "empty": np.zeros((0, 3), np.float32)}
    graphferry.save(model_of(list(arrays.items()), {"author": "me"}), tmp_path / "w.safetensors")
    found = load_file(tmp_path / "w.safetensors")
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
    with safe_open(tmp_path / "w.safetensors", "numpy") as file:
        assert file.metadata() == {"author": "me"}


def test_weights_that_share_a_name_are_all_kept(tmp_path):
    graphferry.save(model_of([("w", np.full(2, k)) for k in range(3)]), tmp_path / "w.safetensors")
    assert sorted(array[0] for array in load_file(tmp_path / "w.safetensors").values()) == [0, 1, 2]


def test_small_constants_can_be_left_out(tmp_path):
    model = model_of([("small", np.ones(3)), ("large", np.ones(4))])
    graphferry.save(model, tmp_path / "w.safetensors", options={"min_elements": 4})
    assert list(load_file(tmp_path / "w.safetensors")) == ["large"]


def test_a_type_that_the_format_lacks_is_refused(tmp_path):
    with pytest.raises(graphferry.Unsupported, match="'labels' is string"):
        graphferry.save(model_of([("labels", np.array(["cat"]))]), tmp_path / "w.safetensors")
    assert list(tmp_path.iterdir()) == []
