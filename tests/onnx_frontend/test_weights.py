"""Weights are located and not loaded, wherever a file keeps them."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphferry.errors import InvalidModelError
from graphferry.graph import FileRange
from support import TOOLKIT, check, make_model, noise, parse

WEIGHT = noise(512, 1024)
X = {"x": noise(1, 512)}


def matmul(*before, weights=None):
    return make_model([*before, helper.make_node("MatMul", ["x", "w"], ["y"])], X, ["y"], weights)


def constant():
    return helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHT))


def embedded():
    return matmul(weights={"w": WEIGHT})


def in_constant_node():
    return matmul(constant())


def in_typed_list():
    model = matmul()
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, WEIGHT.shape, WEIGHT.flatten()))
    return model


def in_subgraph():
    model = parse("""g (float[1,512] x, bool c) => (float[1,?] y) {
        y = If <then_branch = t () => (float[1,?] a) { a = MatMul(x, w) },
                else_branch = e () => (float[1,?] b) { b = Relu(x) }> (c) }""")
    model.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def in_function():
    model = make_model([helper.make_node("Dense", ["x"], ["y"], domain="local")], X, ["y"])
    body = in_constant_node()
    model.functions.append(
        helper.make_function("local", "Dense", ["x"], ["y"], body.graph.node, body.opset_import)
    )
    return model


def the_weight(model):
    (tensor,) = [n.outputs[0].fact.value for n in model.graph.walk() if n.is_constant]
    return tensor


def load_traced(source):
    """The model, and the most memory that loading it took."""
    TOOLKIT.load(source)  # So that no import is counted.
    tracemalloc.start()
    try:
        return TOOLKIT.load(source), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


PLACES = [embedded, in_constant_node, in_typed_list, in_subgraph, in_function]


@pytest.mark.parametrize("build", PLACES)
def test_weights_stay_in_the_file(build, tmp_path):
    onnx.save(build(), path := tmp_path / "m.onnx")
    model, peak = load_traced(path)
    assert peak < WEIGHT.nbytes / 8
    assert isinstance(the_weight(model).storage, FileRange)
    np.testing.assert_array_equal(the_weight(model).numpy(), WEIGHT)


@pytest.mark.parametrize("build", [embedded, in_constant_node, in_subgraph])
def test_external_weights_stay_in_their_side_file(build, tmp_path):
    path, side = tmp_path / "m.onnx", tmp_path / "poids modèle 重み.bin"
    onnx.save(build(), path, save_as_external_data=True, location=side.name, convert_attribute=True)
    model, peak = load_traced(path)
    assert peak < WEIGHT.nbytes / 8
    assert the_weight(model).storage.file.path == side
    assert set(model.source_files) == {path, side}
    np.testing.assert_array_equal(the_weight(model).numpy(), WEIGHT)


@pytest.mark.parametrize("build", PLACES)
def test_the_weights_of_bytes_are_not_copied(build):
    model, peak = load_traced(build().SerializeToString())
    assert peak < WEIGHT.nbytes / 8
    np.testing.assert_array_equal(the_weight(model).numpy(), WEIGHT)


@pytest.mark.parametrize("build", [embedded, in_constant_node, in_subgraph])
def test_the_weights_of_a_model_proto_are_copied_once(build):
    proto = build()
    model, peak = load_traced(proto)
    assert peak < WEIGHT.nbytes * 1.2
    assert proto == build()
    np.testing.assert_array_equal(the_weight(model).numpy(), WEIGHT)


@pytest.mark.parametrize("count", [5, 3000])
@pytest.mark.parametrize(
    "dtype",
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64".split(),
)
def test_typed_lists(dtype, count, tmp_path):
    values = (noise(count) * 30).astype(np.int64).clip(0 if dtype == "bool" else -1000).astype(dtype)
    model = make_model([helper.make_node("Identity", ["w"], ["y"])], {}, ["y"])
    tensor = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [count], values)
    assert not tensor.raw_data
    model.graph.initializer.append(tensor)
    onnx.save(model, tmp_path / "m.onnx")
    for source in model, tmp_path / "m.onnx":
        np.testing.assert_array_equal(the_weight(TOOLKIT.load(source)).numpy(), values, strict=True)


def sparse(indices, shape, values=(1.5, -2)):
    model = make_model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": noise(1)}, ["y"])
    values = numpy_helper.from_array(np.array(values, np.float32), "w")
    indices = numpy_helper.from_array(np.array(indices, np.int64))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    expected = np.float32([[1, 2.5, 1], [1, 1, -1]])
    check(sparse(indices, [2, 3]), {"x": np.ones(1, np.float32)}, expected=[expected])


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 1], [0, 3]], [1], [1, 2, 3]])
def test_sparse_indices_must_fit(indices):
    with pytest.raises(InvalidModelError, match="sparse tensor 'w' is inconsistent"):
        TOOLKIT.load(sparse(indices, [2, 3]))


def test_a_tiny_sparse_tensor_cannot_ask_for_gigabytes():
    with pytest.raises(InvalidModelError, match="too large to make dense"):
        TOOLKIT.load(sparse([1, 5], [20_000, 20_000]))


@pytest.mark.parametrize("dims", [[3, 3], [2**40, 2**20], [-2, -2], [2**62, 4, 0]])
@pytest.mark.parametrize("field", [{"raw_data": bytes(16)}, {"float_data": [1, 2, 3, 4]}])
def test_data_must_fit_its_dims(dims, field):
    model = matmul()
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, **field))
    with pytest.raises(InvalidModelError, match="the tensor 'w'"):
        TOOLKIT.load(model)


def test_of_two_initializers_of_one_name_the_last_counts():
    model = parse("g (float[2] x) => (y) <float[2] w = {1, 2}> { y = Add(x, w) }", w=np.float32([3, 4]))
    check(model, {"x": noise(2)})


def test_a_packed_table_behind_a_reshape_stays_in_the_file(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g (int64[n] ids) => (y) {
        table = Reshape(packed, rows)
        y = com.microsoft.GatherBlockQuantized<block_size = 1024>(table, ids, scales) }"""
    packed = np.random.default_rng(0).integers(0, 256, (4096, 1, 512), np.uint8)
    onnx.save(
        parse(text, packed=packed, rows=[4096, 512], scales=noise(4096, 1)), path := tmp_path / "m.onnx"
    )
    lowered = []
    TOOLKIT.convert(path, tmp_path / "m.xml", after_pass={"lower": lowered.extend})
    tensors = [node.outputs[0].fact.value for node in lowered if node.is_constant]
    assert isinstance(max(tensors, key=lambda tensor: tensor.size).before_reshapes().storage, FileRange)
