import ml_dtypes
import numpy as np
import onnx
import pytest

from graphferry.graph import Layout, Tensor
from graphferry.passes._fold import simplify
from support import TOOLKIT, check, noise, parse, run_converted

TENSOR, ROWS, COLUMNS = ("", ()), ("<axis=0>", (64,)), ("<axis=-1>", (48,))
BLOCKS, SHORT_BLOCK = ("<axis=0, block_size=16>", (4, 48)), ("<axis=1, block_size=32>", (64, 2))


def quantized(form, change, operand=(), dtype=ml_dtypes.int4, outputs="y"):
    attributes, scales = form
    rng = np.random.default_rng(0)
    return parse(
        f"""g (float x) => ({outputs}) {{
            [dequantize] w = DequantizeLinear{attributes}(q, scale, zero)
            [change] changed = {change}  y = Mul(changed, x) }}""",
        q=rng.integers(-8, 8, (64, 48)).astype(dtype),
        scale=noise(*scales),
        zero=rng.integers(-8, 8, scales).astype(dtype),
        to=np.array(operand, np.int64),
    )


def simplified(model):
    graph = TOOLKIT.load(model).graph
    simplify(graph, TOOLKIT._registry.ops())
    return {node.op: node for node in graph if not node.is_constant}


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8])
@pytest.mark.parametrize(
    ("form", "change", "operand", "block"),
    [
        (TENSOR, "Transpose(w)", (), (48, 64)),
        (TENSOR, "Reshape(w, to)", (3, -1), (3, 1024)),
        (ROWS, "Transpose(w)", (), (48, 1)),
        (ROWS, "Reshape(w, to)", (64, 6, 8), (1, 6, 8)),
        (COLUMNS, "Unsqueeze(w, to)", (0, 3), (1, 64, 1, 1)),
        (BLOCKS, "Transpose<perm=[1,0]>(w)", (), (1, 16)),
        (BLOCKS, "Reshape(w, to)", (2, 32, 6, 8), (1, 16, 1, 1)),
        (SHORT_BLOCK, "Transpose(w)", (), (32, 1)),
        (SHORT_BLOCK, "Reshape(w, to)", (8, 8, 48), (1, 1, 32)),
        (ROWS, "Reshape(w, to)", (48, 64), None),
        (ROWS, "Reshape(w, to)", (8, 8, 48), None),
        (BLOCKS, "Flatten<axis=0>(w)", (), None),
        (BLOCKS, "Reshape(w, to)", (8, 8, 48), None),
        (SHORT_BLOCK, "Reshape(w, to)", (96, 32), None),
    ],
)
def test_a_change_updates_the_layout_or_its_op_stays(form, change, operand, block, dtype):
    model = quantized(form, change, operand, dtype)
    nodes = simplified(model)
    weights = nodes["DequantizeLinear"].outputs[0]
    if block:
        assert list(nodes) == ["DequantizeLinear", "Mul"]
        assert weights.fact.layout == Layout(np.dtype(dtype).name, nodes["Mul"].outputs[0].shape, block)
    else:
        assert len(nodes) == 3
        assert weights.fact.layout.shape == (64, 48)
    check(model, {"x": np.float32(2)})


def test_a_chain_is_absorbed_without_reading_the_weights(tmp_path, monkeypatch):
    text = """g () => (y) { w = DequantizeLinear<axis=1, block_size=32>(q, scale)
        a = Unsqueeze(w, zero)  b = Transpose<perm=[2,0,1]>(a)  y = Squeeze(b, one) }"""
    model = parse(text, q=np.ones((256, 256), ml_dtypes.uint4), scale=noise(256, 8), zero=[0], one=[1])
    onnx.save(model, tmp_path / "m.onnx")
    monkeypatch.delattr(Tensor, "read")
    (node,) = simplified(tmp_path / "m.onnx").values()
    assert node.outputs[0].fact.layout == Layout("uint4", (256, 256), (32, 1))


def test_weights_that_are_also_used_as_they_are_stay_stored_once():
    assert "Transpose" in simplified(quantized(ROWS, "Transpose(w)", outputs="y, w"))


@pytest.mark.parametrize(
    ("change", "shape", "absorbed"),
    [("Reshape(w, to)", (4, 32), True), ("Reshape(w, to)", (8, 16), False), ("Transpose(w)", (64, 2), False)],
)
def test_gguf_blocks_are_relabelled_but_never_split_or_moved(change, shape, absorbed):
    blocks = np.random.default_rng(0).integers(0, 64, 4 * 18).astype(np.uint8)
    start = 'g () => (y) { w = DequantizePacked<format="gguf:q4_0", shape=[2,64]>(q)'
    (plain,) = run_converted(parse(start + " y = Identity(w) }", opset=29, q=blocks), {})
    model = parse(f"{start} y = {change} }}", opset=29, q=blocks, to=shape)
    assert (len(simplified(model)) == 1) == absorbed
    check(model, {}, expected=[plain.T if "Transpose" in change else plain.reshape(shape)])
