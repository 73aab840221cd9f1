"""A decoder as onnxruntime's model builders write it: 4-bit weights, fused norms and a cache."""

import numpy as np
import pytest
from onnx import helper

from support import TOOLKIT, assert_same, make_model, noise, run_ir, run_onnx
from support.quantized import codes, kernels, scales

WIDTH, HEADS, GROUPS, WORDS, BLOCK = 64, 4, 2, 50, 32


def decoder(dtype, layers=2, width=WIDTH):
    head = width // HEADS
    nodes, weights = [], {"one": np.array([1]), "axis": np.array(1)}
    weights |= {
        name: turn(noise(32, head // 2)).astype(dtype) for name, turn in [("cos", np.cos), ("sin", np.sin)]
    }

    def add(op, inputs, outputs=None, domain="com.microsoft", **attributes):
        outputs = outputs or [f"t{len(nodes)}"]
        nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def weight(array):
        weights[name := f"w{len(weights)}"] = array.astype(dtype) if array.dtype.kind == "f" else array
        return name

    def linear(x, n):
        packed = codes(np.uint8, n, width // BLOCK, BLOCK // 2, seed=len(nodes))
        operands = [x, weight(packed), weight(scales(n * width // BLOCK) / 3)]
        return add("MatMulNBits", operands, K=width, N=n, block_size=BLOCK)

    lengths = add("ReduceSum", ["mask", "one"], domain="")
    last = add("Cast", [add("Sub", [lengths, "one"], domain="")], domain="", to=6)
    total = add(
        "Cast", [add("Gather", [add("Shape", ["mask"], domain=""), "axis"], domain="")], domain="", to=6
    )
    table = [weight(codes(np.uint8, WORDS, width // 2)), "tokens", weight(scales(WORDS, width // BLOCK))]
    stream = add("GatherBlockQuantized", table, block_size=BLOCK)
    x = add("SimplifiedLayerNormalization", [stream, weight(noise(width))], domain="")
    caches = [f"{kind}{k}" for k in range(layers) for kind in ("key", "value")]
    for k in range(layers):
        pasts = caches[2 * k : 2 * k + 2]
        operands = [linear(x, (HEADS + 2 * GROUPS) * head), "", "", *pasts, last, total, "cos", "sin"]
        results = [f"mixed{k}", *(f"present_{name}" for name in pasts)]
        mixed = add(
            "GroupQueryAttention", operands, results, num_heads=HEADS, kv_num_heads=GROUPS, do_rotary=1
        )
        operands = [stream, linear(mixed, width), weight(noise(width))]
        x = add("SkipSimplifiedLayerNormalization", operands, [f"x{k}", "", "", stream := f"sum{k}"])

    feed = {"tokens": np.array([[3, 1, 4], [1, 5, 9]]), "mask": np.ones((2, 3), np.int64)}
    feed |= {name: np.zeros((2, GROUPS, 0, head), dtype) for name in caches}
    shapes = {"tokens": ["b", "t"], "mask": ["b", "all"]} | {
        name: ["b", GROUPS, "p", head] for name in caches
    }
    outputs = [linear(x, WORDS), *(f"present_{name}" for name in caches)]
    return make_model(nodes, feed, outputs, weights, shapes=shapes), feed


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 2e-2)])
def test_a_prompt_and_then_a_token(dtype, tolerance, tmp_path):
    model, feed = decoder(dtype)
    TOOLKIT.convert(model, xml := tmp_path / "m.xml")
    for _ in range(2):
        expected = run_onnx(model, feed)
        assert_same(run_ir(xml, feed), expected, tolerance, tolerance)
        feed = dict(zip(feed, [np.array([[2], [6]]), np.ones((2, 4), np.int64), *expected[1:]], strict=True))
    assert kernels(xml) == [("FullyConnected", "f32", "u4")] * 5
