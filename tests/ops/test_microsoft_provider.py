"""The rest of what onnxruntime's CPU provider runs, and what its optimiser saves."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from graphferry.errors import UnsupportedModelError
from graphferry.opset import OpRules, OpSet
from support import TOOLKIT, check, noise, one_node, parse, run_onnx

RANDOM = np.random.default_rng(0)
X, STREAMS = noise(2, 3, 8), noise(2, 3, 2, 4)
WORDS = np.array(["It's a_b 42, naïve x", "", " ... ", "é\vab  abcd"], object)


def check_ms(op, *operands, atol=1e-5, **form):
    check(*one_node(f"com.microsoft.{op}", *operands, free=(0,), **form), atol=atol)


def test_every_op_of_the_provider_has_a_rule_or_a_reason():
    ops = OpSet(("", rules) for rules in OpRules.in_package("graphferry_onnx._ops"))
    kernels = {f"{k.domain}.{k.op_name}" for k in get_all_opkernel_def() if k.domain.startswith("com.m")}
    assert len(kernels) > 50
    assert not [op for op in kernels if not ops.own("decomposition", op)]


def test_a_reason_says_what_to_do(tmp_path):
    with pytest.raises(UnsupportedModelError, match="quantize to MatMulNBits"):
        TOOLKIT.convert(one_node("com.microsoft.MatMulFpQ4", X, X, X)[0], tmp_path / "m.xml")


FORMS = [
    ("CDist", [noise(3, 4), noise(5, 4)], {"metric": "euclidean", "constant": [1]}),
    ("Inverse", [np.float32([[[0, 2, 1], [1, 0, 0], [3, 1, 5]]] * 2)], {}),
    ("Inverse", [noise(10, 10)], {"atol": 1e-3}),
    ("MatMulInteger16", [np.int16([[32767, -3, 9]]), np.int16([[30001, 1], [7, 2], [5, 3]])], {}),
    ("UnfoldTensor", [noise(2, 7, 3)], {"dim": 1, "size": 3, "step": 2}),
    ("Unique", [np.float32([2, 1, 1, 3, 2])], {"outputs": 3}),
    ("NhwcMaxPool", [np.int8(noise(1, 5, 5, 3) * 40)], {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
    ("ConvTransposeWithDynamicPads", [noise(1, 2, 3, 3), noise(2, 2, 3, 3), [1, 0, 2, 1]], {"constant": [1]}),
    *(
        ("CropAndResize", [noise(2, 3, 5, 6), np.float32([[0, 0.1, 1, 0.8], [0.9, -0.2, 0.2, 1.1]]),
                           np.int32([1, 0]), np.int32([3, 4])], {"mode": mode, "extrapolation_value": 7.0})
        for mode in ("bilinear", "nearest")
    ),
    *(("NGramRepeatBlock", [[[1, 2, 3, 1, 2], [0, 0, 0, 4, 0]], noise(2, 5)], {"ngram_size": n})
      for n in (1, 3, 7)),
    ("ScaledSiLU", [X], {"alpha": 0.5}),
    ("GatedAdd", [X, noise(2, 3, 8, seed=1), noise(2, 3, 1)], {}),
    ("GatedRMSNorm", [X, noise(4), noise(2, 3, 8, seed=1)], {}),
    ("BranchwiseRMSNorm", [X, noise(8)], {"num_branches": 2}),
    ("EngramGate", [STREAMS, noise(2, 3, 2, 4, seed=1), noise(2, 3, 4), *noise(3, 2, 4)], {"outputs": 2}),
    ("HyperConnectionPreMix", [X, noise(2, 3, 2)], {"num_branches": 2, "reduction_scale": 0.5}),
    ("HyperConnectionPostMix", [STREAMS, noise(2, 3, 4), noise(2, 3, 2, 1), noise(2, 3, 2, 2)], {}),
    ("LinearAttentionGate", [X, *noise(2, 8), noise(2, 3, 8, seed=1)], {"outputs": 2}),
    *(
        ("MRotaryEmbedding", [noise(2, 3, 24), RANDOM.integers(0, 9, (3, 2, 3)), *noise(2, 9, 6)],
         {"mrope_section": [3, 2, 1], "mrope_layout": layout, "num_heads": 2})
        for layout in (0, 1)
    ),
    ("MoEGroupRouter", [X, noise(8)], {"top_k": 2, "n_group": 4, "topk_group": 2}),
    ("MatMulNBits", [noise(2, 32), RANDOM.integers(0, 256, (3, 2, 8), np.uint8), noise(6), None,
                     np.int32(RANDOM.permutation(32) // 16)],
     {"K": 32, "N": 3, "block_size": 16, "constant": [1, 2, 4], "atol": 1e-4}),
    ("MurmurHash3", [WORDS], {"positive": 0, "seed": 3}),
    ("MurmurHash3", [np.int32([0, -7, 2**31 - 1])], {}),
    ("MurmurHash3", [np.int64([0, -7, 99])], {"positive": 0}),
    ("SkipSimplifiedLayerNormalization", [X, X, noise(8)], {"outputs": 4}),
]  # fmt: skip


@pytest.mark.parametrize(("op", "operands", "form"), FORMS, ids=[form[0] for form in FORMS])
def test_against_onnxruntime(op, operands, form):
    check_ms(op, *operands, **form)


@pytest.mark.parametrize(
    "form",
    [
        {"tokenexp": r"\b\w\w+\b", "mincharnum": 1},
        {"tokenexp": r"\S+", "mincharnum": 2},
        {"tokenexp": ".", "mincharnum": 1},
        {"tokenexp": r"\b[a-z]{2,}\b", "mincharnum": 1},
        {"separators": [" ", "[.,]", r"\'"], "mincharnum": 2},
    ],
)
def test_tokenizer(form):
    check_ms("Tokenizer", WORDS, mark=0, pad_value="#é", **form)


def test_a_cache_in_a_buffer_of_fixed_length():
    operands = *noise(3, 2, 2, 8), None, None, None, *noise(2, 2, 2, 7, 4), np.int32([3])
    check_ms("MultiHeadAttention", *operands, num_heads=2, outputs=3)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 2.0, "activation_beta": 1.0}


@pytest.mark.parametrize("form", [{"activation_type": "gelu"}, SWIGLU | {"normalize_routing_weights": 1}])
def test_mixture_of_experts(form):
    wide, logits = 12 if "swiglu_limit" in form else 6, noise(6, 5) * np.float32([[0], *[[1]] * 5])
    weights = noise(5, wide, 8), noise(5, wide), noise(5, 8, 6), noise(5, 8)
    check_ms("MoE", X, logits, *weights, constant=range(2, 6), k=2, atol=1e-4, **form)


@pytest.mark.parametrize(
    ("bits", "blocks", "has_zeros", "form"),
    [(4, (), False, {}), (8, (), False, {"k": 1}), (4, (2,), True, {"block_size": 16}), (4, (), True, {})],
)
def test_quantized_mixture_of_experts(bits, blocks, has_zeros, form):
    def codes(*shape):
        return RANDOM.integers(0, 256, (*shape[:-1], shape[-1] * bits // 8), np.uint8)

    layers = [(codes(4, n, 32), abs(noise(4, n, *blocks)) / 2**bits, noise(4, n)) for n in (64, 32)]
    zeros = [None] * 3 + [codes(4, n, *blocks) for n in (64, 32)] if has_zeros else []
    operands = noise(1, 32), noise(1, 4), *layers[0], *layers[1], *zeros
    form = {"k": 2, "expert_weight_bits": bits} | SWIGLU | form
    check_ms("QMoE", *operands, constant=range(2, len(operands)), atol=0.05, **form)


def optimised(text, tmp_path, **weights):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 4
    onnxruntime.InferenceSession(parse(text, **weights).SerializeToString(), options)
    model = onnx.load(tmp_path / "saved.onnx")
    if not any(node.domain.endswith("nchwc") for node in model.graph.node):
        pytest.skip("onnxruntime has no blocked layout on this processor")
    return model


def test_channels_in_blocks(tmp_path):
    text = """g (float[n,3,8,8] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, first)  b = Relu(a)  c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = Conv<group=32, pads=[1,1,1,1]>(c, each)  e = Conv(d, mix)  f = Add(e, c)
        m = GlobalAveragePool(f)  s = Sigmoid(m)  t = Mul(f, s)
        u = Resize<mode="nearest", coordinate_transformation_mode="asymmetric",
                   nearest_mode="floor">(t, "", twice)
        y = Conv(u, last, bias)
    }"""
    weights = {"first": noise(32, 3, 3, 3), "each": noise(32, 1, 3, 3), "mix": noise(32, 32, 1, 1) / 9}
    weights |= {"last": noise(5, 32, 2, 2), "bias": noise(5), "twice": np.float32([1, 1, 2, 2])}
    feed = {"x": noise(2, 3, 8, 8)}
    check(
        optimised(text, tmp_path, **weights), feed, expected=run_onnx(parse(text, **weights), feed), atol=1e-2
    )


def test_blocks_whose_size_does_not_show(tmp_path):
    model = optimised("g (float[1,16,4,4] x) => (y) { y = Conv(x, w) }", tmp_path, w=noise(16, 16, 3, 3))
    with pytest.raises(UnsupportedModelError, match="nchwc_block=16"):
        TOOLKIT.convert(model, tmp_path / "m.xml")
    probe = optimised("g (float[1,16,4,4] x) => (y) { y = Conv(x, w) }", tmp_path, w=noise(1, 16, 3, 3))
    check(
        model,
        {"x": noise(1, 16, 4, 4)},
        options={"nchwc_block": probe.graph.initializer[0].dims[0]},
        atol=1e-4,
    )
