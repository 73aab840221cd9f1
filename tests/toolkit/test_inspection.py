import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import graphferry
from graphferry._inspect.inspection import Port, Weights
from graphferry.graph import Tensor
from graphferry.opset import OpRules
from support import TOOLKIT, make_model, noise, parse

ATTENTION = parse(
    """g (float[batch,sequence,8] x) => (y) {
        [project] q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  [scores] s = MatMul(q, k)
        p = Softmax(s)  y = Reshape(p, rows) }""",
    w=noise(8, 8),
    rows=[0, -1],
)


def custom(op, **attributes):
    node = helper.make_node(op, ["x", "w"], ["y"], name="odd", domain="com.acme", **attributes)
    return make_model([node], {"x": noise(2, 8)}, ["y"], {"w": noise(8, 4)})


def test_a_symbolic_model():
    found = graphferry.inspect(ATTENTION, dims="batch=1..4")
    assert found.inputs == (Port("x", "float32", ("batch=1..4", "sequence", 8), "tensor"),)
    assert found.outputs[0].shape == ("batch=1..4", "sequence*sequence")
    assert found.symbols == ("batch", "sequence")
    assert found.ops == {"MatMul": 2, "Transpose": 1, "Softmax": 1, "Reshape": 1}
    assert (found.parameters, found.weights) == (64, {"float32": Weights(64, 256)})
    assert found.macs == "64*batch*sequence + 8*batch*sequence*sequence"
    assert [(node.name, node.bytes) for node in found.heaviest] == [("scores", 0), ("project", 256)]
    assert found.refusals == {"ge": (), "ir": (), "onnx": ()}
    assert pickle.loads(pickle.dumps(found)) == found


def test_bound_dims_give_an_integer():
    assert TOOLKIT.inspect(ATTENTION, dims={"batch": 2, "sequence": 3}).macs == 2 * (64 * 3 + 8 * 9)


def test_only_products_count():
    text = """g (float[1,3,8,8] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, w)  b = BatchNormalization(a, v, v, v, v)  c = Relu(b)
        d = AveragePool<kernel_shape=[2,2]>(c)  e = GlobalMaxPool(d)  f = Flatten(e)  y = Gemm(f, head) }"""
    model = parse(text, w=noise(4, 3, 3, 3), v=np.ones(4, np.float32), head=noise(4, 5))
    assert TOOLKIT.inspect(model).macs == 8 * 8 * 4 * 27 + 4 * 5


@pytest.mark.parametrize(("shape", "macs"), [("3,8", 96), ("n,8", "32*n"), ("", "?")])
def test_a_quantized_product(shape, macs):
    text = f"g (uint8[{shape}] x) => (y) {{ y = QLinearMatMul(x, s, z, w, s, z, s, z) }}"
    model = parse(text, w=np.ones((8, 4), np.uint8), s=np.float32(0.5), z=np.uint8(1))
    assert TOOLKIT.inspect(model).macs == macs


def test_an_unknown_dim_is_not_passed_off_as_a_number():
    text = """g (float[5,8] x, bool[5] keep) => (y) {
        a = MatMul(x, w)  some = Compress<axis=0>(a, keep)  y = MatMul(some, w) }"""
    found = TOOLKIT.inspect(parse(text, w=noise(8, 8)))
    assert (found.macs, found.uncounted) == ("320 + ?", {"MatMul": 1})
    assert found.outputs[0].shape[1] == 8


def test_a_tied_weight_counts_once_and_is_not_read(tmp_path, monkeypatch):
    text = "g (int64[3] ids) => (y) { a = Gather(table, ids)  t = Transpose(table)  y = MatMul(a, t) }"
    onnx.save(parse(text, table=noise(500, 64)), tmp_path / "m.onnx")
    monkeypatch.delattr(Tensor, "read")
    found = TOOLKIT.inspect(tmp_path / "m.onnx")
    assert (found.parameters, found.bytes, found.macs) == (32000, 128000, 3 * 32000)


def test_int4_weights_count_by_element():
    text = "g (float[1,64] x) => (y) { w = DequantizeLinear<axis=0, block_size=32>(q, s)  y = MatMul(x, w) }"
    found = TOOLKIT.inspect(parse(text, q=np.ones((64, 6), ml_dtypes.int4), s=noise(2, 6)))
    assert found.weights == {"int4": Weights(384, 192), "float32": Weights(12, 48)}
    assert found.heaviest[0].bytes == 240


def test_weights_packed_in_bytes_count_by_their_logical_size():
    sizes = {"K": 80, "N": 6, "bits": 4, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", "b", "s", "z"], ["y"], domain="com.microsoft", **sizes)
    weights = {"b": np.ones((6, 3, 16), np.uint8), "s": noise(18), "z": np.ones(12, np.uint8)}
    found = TOOLKIT.inspect(make_model([node], {"x": noise(2, 80)}, ["y"], weights))
    assert found.weights == {"uint4": Weights(480 + 18, 288 + 12), "float32": Weights(18, 72)}
    assert found.macs == 2 * 480


def test_gguf_blocks_count_by_their_logical_size():
    text = 'g () => (y) { y = DequantizePacked<format="gguf:q4_0", shape=[2,64]>(q) }'
    found = TOOLKIT.inspect(parse(text, opset=29, q=np.ones(72, np.uint8)))
    assert found.weights == {"gguf:q4_0": Weights(128, 72)}


def test_an_if_costs_its_dearer_branch_until_one_is_ruled_out():
    text = """g (float[1,8] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (float[] p) { p = MatMul(x, small) },
        else_branch = b () => (float[] q) { q = MatMul(x, large) }> }"""
    model = parse(text, small=noise(8, 2), large=noise(8, 4))
    whole, frozen = TOOLKIT.inspect(model), TOOLKIT.inspect(model, freeze="c=true")
    assert (whole.macs, whole.parameters, whole.ops) == (32, 48, {"MatMul": 2, "If": 1})
    assert (frozen.macs, frozen.parameters, frozen.ops) == (16, 16, {"MatMul": 1})


@pytest.mark.parametrize(("again", "macs"), [("Identity(go)", "64*n"), ("Less(i, limit)", "?")])
def test_a_loop_costs_its_body_each_round_unless_it_may_stop_early(again, macs):
    text = f"""g (float[1,8] x, float[n] steps, int64 limit) => (y) {{
        count = Size(steps)
        y = Loop(count, yes, x) <body = b (int64 i, bool go, float[1,8] h) => (bool more, float[1,8] next) {{
            more = {again}  next = MatMul(h, w) }}> }}"""
    assert TOOLKIT.inspect(parse(text, w=noise(8, 8), yes=True)).macs == macs


def test_a_scan_costs_its_body_for_each_slice():
    text = """g (float[8,n] x) => (y) { y = Scan<num_scan_inputs=1, scan_input_axes=[1],
        body = b (float[8] row) => (float[2] out) { out = MatMul(row, w) }>(x) }"""
    assert TOOLKIT.inspect(parse(text, w=noise(8, 2))).macs == "16*n"


def test_an_op_with_only_a_decomposition_costs_what_that_does():
    rules = OpRules()
    rules.decomposes("com.acme.Dense")(lambda op, x, w: op.Relu(op.MatMul(x, w)))

    class Acme:
        @graphferry.hookimpl
        def graphferry_ops(self):
            return [rules]

    found = graphferry.Toolkit([Acme()]).inspect(custom("Dense"))
    assert (found.macs, found.ops, found.uncounted) == (64, {"com.acme.Dense": 1}, {})


def test_an_unknown_op_is_refused_by_each_backend_and_said_to_be_uncounted():
    found = TOOLKIT.inspect(custom("Mystery"))
    refused = {backend: [r[:2] for r in refusals] for backend, refusals in found.refusals.items()}
    assert refused == {"ge": [("odd", "com.acme.Mystery")], "ir": [("odd", "com.acme.Mystery")], "onnx": []}
    assert found.uncounted == {"com.acme.Mystery": 1}
