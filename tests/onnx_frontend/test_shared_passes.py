"""What the toolkit's passes make for onnxruntime loads there with its optimizations on, and is fused."""

import numpy as np
import onnx
import pytest

from support import TOOLKIT, noise, onnxruntime, parse


@pytest.fixture
def run(tmp_path):
    def converted(model, feed, *, via=(), **arguments):
        """The first result, and the graph that onnxruntime runs. `via` are formats on the way."""
        for name in *via, "out.onnx":
            model, arguments = TOOLKIT.convert(model, tmp_path / name, **arguments).files[0], {}
        onnx.checker.check_model(model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
        result = onnxruntime.InferenceSession(model, options).run(None, feed)[0]
        return result, onnx.load(tmp_path / "optimized.onnx").graph

    return converted


TABLE, W, IDS = noise(600, 128), noise(128, 128, seed=1), np.array([[3, 599, -2]])
TIED = parse(
    """g (int64[n,m] ids) => (float[n,m,600] y) {
    e = Gather(table, ids) h = MatMul(e, w) t = Transpose(table) y = MatMul(h, t) }""",
    table=TABLE,
    w=W,
)


@pytest.mark.parametrize("via", [(), ["mid.xml"]])
@pytest.mark.parametrize(
    ("weights", "width", "error"), [("", 4, 1e-5), ("fp16", 2, 1e-3), ("int8", 1, 0.03), ("int4", 1, 0.15)]
)
def test_a_shared_table_is_stored_once_and_no_weight_is_rebuilt(run, tmp_path, weights, width, error, via):
    y, graph = run(TIED, {"ids": IDS}, via=via, options={"weights": weights})
    wanted = TABLE[IDS] @ W @ TABLE.T
    assert np.linalg.norm(y - wanted) < error * np.linalg.norm(wanted)
    stored = {tensor.name for tensor in graph.initializer}
    assert {node.op_type for node in graph.node if node.input[0] in stored} == {"Gather"}
    assert (tmp_path / "out.onnx").stat().st_size < 1.2 * width * (TABLE.size + W.size)


ATTENTION = parse("""g (float[n,2,m,8] q, float[n,2,m,8] k, float[n,1,1,m] mask) => (float[n,2,m,8] y) {
    t = Transpose <perm = [0,1,3,2]> (k) s = MatMul(q, t) a = Add(s, mask) p = Softmax(a)
    y = MatMul(p, k) }""")


@pytest.mark.parametrize("is_asked", [True, False])
def test_attention_is_fused_on_request(run, tmp_path, is_asked):
    feed = {"q": noise(3, 2, 5, 8), "k": noise(3, 2, 5, 8, seed=1), "mask": noise(3, 1, 1, 5)}
    wanted = onnxruntime.InferenceSession(ATTENTION.SerializeToString()).run(None, feed)[0]
    for source in ATTENTION, TOOLKIT.convert(ATTENTION, tmp_path / "mid.xml").files[0]:
        y, graph = run(source, feed, options={"fuse_attention": True} if is_asked else {})
        assert ("Attention" in [node.op_type for node in graph.node]) == is_asked
        np.testing.assert_allclose(y, wanted, atol=1e-5)


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_preprocessing_goes_into_the_model(run, opset):
    model = parse("g (float[n,3,4,4] x) => (float[n,3,4,4] y) { y = Relu(x) }", opset)
    image = np.broadcast_to(np.uint8([10, 100, 200]), (2, 9, 7, 3))
    steps = {"input_type": "uint8", "layout": "NCHW->NHWC", "reverse_channels": True, "resize": True}
    y, _ = run(model, {"x": image}, mean=[0, 50, 20], scale=10, **steps)
    np.testing.assert_allclose(y, np.broadcast_to(np.reshape([20, 5, 0], (3, 1, 1)), (2, 3, 4, 4)), atol=1e-4)
