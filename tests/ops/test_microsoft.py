"""The com.microsoft ops, against onnxruntime where its CPU provider has them."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from graphferry.errors import InvalidModelError, UnsupportedModelError
from support import (
    TOOLKIT,
    assert_same,
    check,
    check_op,
    make_model,
    noise,
    parse,
    run_converted,
    run_ir,
    run_onnx,
)
from support.quantized import codes, kernels, scales

f32, u8, i8, i32 = np.float32, np.uint8, np.int8, np.int32


def check_ms(op, *operands, **options):
    check_op(f"com.microsoft.{op}", *operands, **options)


def one_node(op, operands, outputs, constant=(), shapes=None, **attributes):
    """A model and its feed. `outputs` has an empty name for each that is left out."""
    names = ["" if x is None else f"in{k}" for k, x in enumerate(operands)]
    feed = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    weights = {names[k]: feed.pop(names[k]) for k in constant if names[k]}
    node = helper.make_node(op, names, outputs, domain="com.microsoft", **attributes)
    return make_model([node], feed, list(filter(None, outputs)), weights, shapes=shapes), feed


def nbits_operands(bits, k, zero_points, n=24, block=16):
    blocks = -(-k // block)
    zeros = {None: None, "packed": codes(u8, n, -(-blocks * bits // 8)), "float": scales(n, blocks) * 90}
    return [noise(2, 3, k), codes(u8, n, blocks, block * bits // 8), scales(n, blocks), zeros[zero_points]]


@pytest.mark.parametrize("k", [64, 40])
@pytest.mark.parametrize(
    ("bits", "zero_points"), [*((b, z) for b in (2, 4, 8) for z in (None, "packed")), (4, "float")]
)
def test_matmul_nbits(bits, zero_points, k):
    operands = [*nbits_operands(bits, k, zero_points), None, noise(24)]
    check_ms("MatMulNBits", *operands, constant=range(1, 6), K=k, N=24, bits=bits, block_size=16, atol=1e-4)


def test_matmul_nbits_with_weights_as_inputs():
    check_ms("MatMulNBits", *nbits_operands(4, 40, "packed"), K=40, N=24, block_size=16)


@pytest.mark.parametrize("k", [256, 200])
def test_matmul_nbits_stays_packed_in_the_file_and_at_run_time(k, tmp_path):
    operands = nbits_operands(4, k, "packed", n=256, block=32)
    model, feed = one_node("MatMulNBits", operands, ["y"], (1, 2, 3), K=k, N=256, block_size=32)
    onnx.save(model, tmp_path / "m.onnx")
    TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
    assert_same(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed), atol=1e-4)
    assert operands[1].tobytes() in (tmp_path / "m.bin").read_bytes()
    assert kernels(tmp_path / "m.xml") == [("FullyConnected", "f32", "u4")]


def test_matmul_nbits_checks_the_size_of_its_weights():
    with pytest.raises(InvalidModelError, match="cannot hold"):
        check_ms("MatMulNBits", *nbits_operands(4, 64, None), K=64, N=25, block_size=16, expected=[])


@pytest.mark.parametrize("with_zeros", [False, True])
@pytest.mark.parametrize("kind", [2, 4, 8, "int4", "uint4"])
def test_gather_block_quantized(kind, with_zeros):
    if isinstance(kind, int):
        bits, data, zeros = kind, codes(u8, 9, 48 * kind // 8), codes(u8, 9, -(-3 * kind // 8))
    else:
        bits, dtype = 4, getattr(ml_dtypes, kind)
        data, zeros = (codes(u8, 9, 48) % 16).astype(dtype), (codes(u8, 9, 3) % 16).astype(dtype)
    operands = [data, np.array([[8, 0], [-2, 3]]), scales(9, 3), zeros if with_zeros else None]
    check_ms("GatherBlockQuantized", *operands, constant=(0, 2, 3), bits=bits, block_size=16)


X = noise(2, 3, 8)
IMAGE = noise(2, 4, 5, 5)
Q = codes(u8, 2, 4, 5, 5), f32(0.02), u8(120)
Q2 = codes(u8, 2, 4, 5, 5, seed=1), f32(0.031), u8(90)
OUT = f32(0.0413), u8(110)
WEIGHTS = codes(u8, 8, 6), scales(6), codes(u8, 6)

SIMPLE = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, noise(8)], {}),
    ("FastGelu", [X, noise(8)], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("SkipLayerNormalization", [X, noise(3, 8), noise(8), noise(8, seed=1), noise(8, seed=2)], {}),
    ("SkipSimplifiedLayerNormalization", [X, noise(2, 3, 8, seed=1), noise(8)], {"epsilon": 0.1}),
    ("FusedConv", [IMAGE, noise(4, 4, 1, 1), noise(4), IMAGE], {"activation": "Relu"}),
    ("FusedConv", [IMAGE, noise(2, 4, 3, 3)], {"activation": "Clip", "activation_params": [-1.0, 2.0]}),
    ("FusedConv", [IMAGE, noise(2, 4, 3, 3)], {"activation": "HardSigmoid", "activation_params": [0.1, 0.3]}),
    ("FusedGemm", [X[0], noise(5, 8)], {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}),
    ("FusedMatMul", [X, X], {"alpha": 0.5, "transB": 1}),
    ("FusedMatMul", [noise(8, 2, 3), noise(8, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("MatMulBnb4", [X, codes(u8, 48), scales(6)], {"K": 8, "N": 12, "block_size": 16, "quant_type": 0}),
    ("MatMulBnb4", [X, codes(u8, 48), scales(6)], {"K": 8, "N": 12, "block_size": 16, "quant_type": 1}),
    ("Trilu", [X, np.array(1)], {"upper": 0}),
    ("GatherND", [X, np.array([[1, 2], [0, 0]])], {}),
    ("GridSample", [IMAGE, noise(2, 3, 3, 2)], {"padding_mode": "border"}),
    ("Pad", [X, np.array([0, 1, 0, 0, 0, 2]), f32([3])], {}),
    ("Range", [f32(1), f32(4.5)], {}),
    ("ExpandDims", [X, i32(-1)], {}),
    ("QuantizeLinear", [X, scales(3), codes(u8, 3)], {"axis": 1}),
    ("DequantizeLinear", Q, {}),
    ("QLinearAdd", [*Q, *Q2, *OUT], {}),
    ("QLinearMul", [*Q, *Q2, OUT[0]], {}),
    ("QLinearSigmoid", [*Q, f32(1 / 256), u8(0)], {}),
    ("QLinearLeakyRelu", [*Q, *OUT], {"alpha": 0.2}),
    ("QLinearSoftmax", [*Q, f32(1 / 256), u8(0)], {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [*Q, f32(1 / 256), u8(0)], {"opset": 11, "axis": 2}),
    ("QLinearAveragePool", [*Q, *OUT], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
    ("QLinearGlobalAveragePool", [*Q, *OUT], {"channels_last": 1}),
    ("QLinearConcat", [*OUT, *Q, *Q2], {"axis": 1}),
    ("QLinearWhere", [IMAGE > 0, *Q, *Q2, *OUT], {}),
    ("QLinearConv", [*Q, codes(u8, 3, 5, 2, 2), f32(0.003), u8(128), *OUT], {"channels_last": 1}),
    ("QGemm", [codes(u8, 3, 8), *Q[1:], *WEIGHTS, i32(noise(6) * 999)], {"alpha": 0.5}),
    ("QGemm", [codes(u8, 3, 8), *Q[1:], WEIGHTS[0].T, *WEIGHTS[1:], None, f32(0.9), u8(9)], {"transB": 1}),
    ("DynamicQuantizeMatMul", [X, *WEIGHTS, noise(6)], {}),
    ("MatMulIntegerToFloat", [codes(u8, 2, 3, 8), WEIGHTS[0], Q[1], WEIGHTS[1], Q[2], WEIGHTS[2]], {}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), SIMPLE, ids=[case[0] for case in SIMPLE])
def test_op(op, operands, attributes):
    constant = range(2 if op == "QLinearConcat" else 1, len(operands))
    check(*one_node(op, operands, ["y"], constant, **attributes))


def test_a_quantized_pool_that_would_count_its_overhang_is_refused():
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    with pytest.raises(UnsupportedModelError, match="count_include_pad"):
        check(*one_node("QLinearAveragePool", [*Q, *OUT], ["y"], range(1, 5), **attributes))


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalization_returns_its_sum(op):
    betas = [noise(8, seed=1)] * (1 + (op == "SkipLayerNormalization"))
    check(*one_node(op, [X, noise(2, 3, 8, seed=1), noise(8), *betas], ["y", "", "", "sum"]))


def test_ops_with_a_state():
    operands = [X, X[::-1] / 3, X * 2, noise(2, 2, 4, 4), -np.abs(noise(2, 3, 2)), scales(2, 3, 2)]
    check_ms("LinearAttention", *operands, outputs=2, q_num_heads=2, kv_num_heads=2)
    operands = [X, noise(3, 1, 4), noise(3), noise(2, 3, 3)]
    check_ms("CausalConvWithState", *operands, outputs=2, activation="silu", ndim=1)


def test_simplified_layer_normalization():
    check_op("SimplifiedLayerNormalization", X, noise(3, 8), outputs=2, axis=1, epsilon=0.01)


@pytest.mark.parametrize("full", [False, True])
def test_embed_layer_normalization(full):
    tokens, mask = i32([[3, 1, 4], [1, 5, 0]]), i32([[1, 1, 1], [1, 1, 0]])
    segments, table, positions = (mask, noise(2, 8), tokens[::-1]) if full else (None, None, None)
    operands = [tokens, segments, noise(6, 8), noise(7, 8), table, noise(8), noise(8, seed=1)]
    operands += [mask if full else None, positions]
    check_ms("EmbedLayerNormalization", *operands, outputs=3, constant=range(2, 7))


def test_quantized_embed_layer_normalization():
    tokens, mask = i32([[3, 1, 4], [1, 5, 0]]), i32([[1, 1, 1], [1, 1, 0]])
    tables = [codes(u8, *shape, seed=k) for k, shape in enumerate([(6, 8), (7, 8), (2, 8), (8,), (8,)])]
    operands = [tokens, mask, *tables, mask, *scales(5), *codes(u8, 5)]
    check_ms("QEmbedLayerNormalization", *operands, outputs=2, constant=[*range(2, 7), *range(8, 18)])


def test_ops_that_only_gpus_run():
    check_ms("BiasAdd", X, noise(8), X, expected=[2 * X + noise(8)])
    check_ms(
        "QLinearReduceMean", *Q, *Q[1:], axes=[2, 3], keepdims=0, expected=[u8(Q[0].mean((2, 3)).round())]
    )
    gelu = run_onnx(*one_node("Gelu", [(X + noise(8))[..., 4:]], ["y"]))[0]
    check_ms("BiasSplitGelu", X, noise(8), expected=[(X + noise(8))[..., :4] * gelu])
    fast = run_onnx(*one_node("FastGelu", [X @ noise(8, 4)], ["y"]))
    check_ms("GemmFastGelu", X, noise(8, 4), expected=fast)
    w = noise(3, 1, 1, 5)
    check_ms("NhwcConv", IMAGE, w, expected=[IMAGE @ w[:, 0, 0].T])


@pytest.mark.parametrize("op", ["GroupNorm", "SkipGroupNorm"])
def test_group_norm(op):
    x, gamma, beta = noise(2, 3, 3, 4), noise(4), noise(4, seed=1)
    skip = [noise(2, 4), noise(4, seed=2)] if op == "SkipGroupNorm" else []
    groups = (x + skip[0][:, None, None] + skip[1] if skip else x).reshape(2, 9, 2, 2)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = y.reshape(x.shape) * gamma + beta
    check_ms(op, x, gamma, beta, *skip, groups=2, activation=1, expected=[y / (1 + np.exp(-y))])


@pytest.mark.parametrize("per_gate", [False, True])
def test_dynamic_quantize_lstm(per_gate):
    shape = (2, 12) if per_gate else (2,)
    parameters = [scales(*shape) / 20, np.full(shape, 128, u8)] * 2
    operands = [
        noise(4, 2, 5),
        codes(u8, 2, 5, 12),
        codes(u8, 2, 3, 12),
        noise(2, 24),
        *[None] * 4,
        *parameters,
    ]
    attributes = {"hidden_size": 3, "direction": "bidirectional"}
    check_ms("DynamicQuantizeLSTM", *operands, outputs=3, constant=range(1, 12), atol=0.01, **attributes)


MASKS = [
    None,
    i32([5, 3]),
    i32([5, 4, 0, 1]),
    i32([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]]),
    i32(noise(2, 3, 5) > -1),
]


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask, unidirectional):
    operands = [X, noise(8, 24) / 3, noise(24), mask, noise(2, 2, 2, 2, 4)]
    check_ms("Attention", *operands, outputs=2, constant=(1, 2), num_heads=2, unidirectional=unidirectional)


def test_attention_with_narrow_values_and_a_score_bias():
    operands = [X, noise(8, 20) / 3, noise(20), i32([[1], [1]]), None, noise(1, 2, 3, 3)]
    check_ms("Attention", *operands, num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.3)


def test_quantized_attention():
    operands = [codes(u8, 2, 3, 8), codes(u8, 8, 24), noise(24), f32(0.01), scales(24) / 9, i32([3, 2])]
    check_ms("QAttention", *operands, u8(128), codes(u8, 24), constant=(1, 2, 4, 7), num_heads=2)


@pytest.mark.parametrize("mask", [MASKS[k] for k in (0, 1, 3, 4)])
def test_multi_head_attention(mask):
    operands = [X, noise(2, 5, 8), noise(2, 5, 6), noise(22), mask, noise(2, 1, 3, 5)]
    check_ms("MultiHeadAttention", *operands, constant=(3,), num_heads=2)


def test_multi_head_attention_with_a_past():
    operands = [X, X[::-1], X * 2, noise(24), None, None, noise(2, 2, 4, 4), noise(2, 2, 4, 4, seed=1)]
    check_ms("MultiHeadAttention", *operands, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("queries", [1, 3])
def test_multi_head_attention_one_way_over_more_keys(queries):
    operands = [X[:, :queries], noise(2, 5, 8), noise(2, 5, 6)]
    check_ms("MultiHeadAttention", *operands, num_heads=2, unidirectional=1)


def test_multi_head_attention_with_keys_by_head():
    check_ms("MultiHeadAttention", X, noise(2, 2, 5, 4), noise(2, 2, 5, 4, seed=1), noise(24), num_heads=2)


def test_multi_head_attention_with_packed_operands():
    packed = noise(2, 3, 2, 3, 4)
    apart = [packed[:, :, :, k].reshape(2, 3, 8) for k in range(3)]
    expected = run_onnx(*one_node("MultiHeadAttention", apart, ["y"], num_heads=2))
    check_ms("MultiHeadAttention", packed, num_heads=2, expected=expected)
    check_ms("MultiHeadAttention", apart[0], packed[:, :, :, 1:], num_heads=2, expected=expected)


@pytest.mark.parametrize("positions", [np.array([2]), np.array([[0, 1, 2], [5, 3, 3]])])
@pytest.mark.parametrize(
    ("x", "pairs", "attributes"),
    [
        (X, 2, {}),
        (X, 1, {"num_heads": 2, "rotary_embedding_dim": 2}),
        (noise(2, 2, 3, 4), 2, {"interleaved": 1}),
    ],
)
def test_rotary_embedding(x, pairs, attributes, positions):
    check_ms("RotaryEmbedding", x, positions, noise(6, pairs), noise(6, pairs, seed=1), **attributes)


# The new tokens, the rows of the cache that comes in, and the length of each sequence afterwards.
STEPS = {
    "prompt": (4, 0, [4, 4]),
    "padded prompt": (4, 0, [4, 2]),
    "token": (1, 5, [6, 6]),
    "uneven token": (1, 5, [3, 6]),
    "token into a buffer": (1, 8, [3, 6]),
    "prompt into a buffer": (4, 8, [4, 4]),
    "second prompt": (3, 4, [7]),
}


def check_group_query(step, packed=False, extras=(), **attributes):
    length, rows, ends = STEPS[step]
    batch = len(ends)
    qkv = [noise(batch, length, heads * 16, seed=k) for k, heads in enumerate([4, 2, 2])]
    pasts = [noise(batch, 2, rows, 16, seed=k) for k in (3, 4)]
    operands = [*([np.concatenate(qkv, 2), None, None] if packed else qkv), *pasts]
    operands += [i32(ends) - 1, i32(max(ends)), *extras]
    free = {f"in{k}": ["b", "t", x.shape[2]] for k, x in enumerate(operands[:3]) if x is not None}
    free |= {"in3": ["b", 2, "p", 16], "in4": ["b", 2, "p", 16], "in5": ["b"]}
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    model, feed = one_node(
        "GroupQueryAttention", operands, ["y", "keys", "values"], shapes=free, **attributes
    )
    got, expected = run_converted(model, feed), run_onnx(model, feed)
    for y, keys, values in got, expected:  # What lies beyond a sequence's end is not specified.
        for k, end in enumerate(ends):
            y[k, end:] = keys[k, :, end:] = values[k, :, end:] = 0
    assert_same(got, expected)


TABLES = [np.cos(noise(9, 8)), np.sin(noise(9, 8))]


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(step):
    check_group_query(step)
    check_group_query(step, True, TABLES, do_rotary=1, local_window_size=2, scale=0.4)


@pytest.mark.parametrize("step", ["prompt", "uneven token", "second prompt"])
def test_group_query_attention_options(step):
    length, _, ends = STEPS[step]
    positions = np.arange(len(ends) * length).reshape(-1, length)[::-1, ::-1] % 5
    bias = noise(len(ends), 1, length, max(ends))
    check_group_query(step, extras=[*TABLES, positions, bias], do_rotary=1, rotary_interleaved=1)
    check_group_query(step, extras=[None] * 4 + [noise(4)], softcap=2.0)
    check_group_query(step, smooth_softmax=1, causal=0)


def test_what_is_not_honoured_is_refused():
    with pytest.raises(UnsupportedModelError, match="do_rotary"):
        check_ms("Attention", X, noise(8, 24), noise(24), num_heads=2, do_rotary=1, expected=[])
    with pytest.raises(UnsupportedModelError, match="ScaledTanh"):
        check_ms("FusedGemm", X[0], noise(8, 2), activation="ScaledTanh", expected=[])
    operands = [*nbits_operands(4, 64, None), np.arange(64, dtype=i32) % 4]
    with pytest.raises(UnsupportedModelError, match="g_idx"):
        check_ms("MatMulNBits", *operands, K=64, N=24, block_size=16, expected=[])


def encoder_layer():
    """Attention spelt out, with a padding mask, as exporters write it."""
    return parse(
        """g (int64[batch, seq] tokens, int64[batch, seq] mask) => (float[batch, seq, 8] y) {
            embedded = Gather (table, tokens)
            x = LayerNormalization (embedded, gamma, beta)
            projected = MatMul (x, w)
            split = Reshape (projected, by_head)
            q = Transpose <perm = [0, 2, 1, 3]> (split)
            k = Transpose <perm = [0, 2, 3, 1]> (split)
            product = MatMul (q, k)
            scores = Mul (product, half)
            spread = Unsqueeze (mask, new_axes)
            kept = Cast <to = 1> (spread)
            hidden = Sub (one, kept)
            bias = Mul (hidden, lowest)
            biased = Add (scores, bias)
            weights = Softmax (biased)
            mixed = MatMul (weights, q)
            turned = Transpose <perm = [0, 2, 1, 3]> (mixed)
            merged = Reshape (turned, by_token)
            shifted = Add (merged, beta)
            y = Gelu (shifted)
        }""",
        table=noise(6, 8),
        gamma=noise(8),
        beta=noise(8, seed=1),
        w=noise(8, 8) / 3,
        by_head=[0, 0, 2, 4],
        by_token=[0, 0, 8],
        new_axes=[1, 2],
        half=f32(0.5),
        one=f32(1),
        lowest=np.finfo(f32).min,
    )


def test_a_layer_before_and_after_onnxruntime_has_optimised_it(tmp_path):
    feed = {"tokens": np.array([[3, 1, 4], [1, 5, 0]]), "mask": np.array([[1, 1, 1], [1, 1, 0]])}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    expected = onnxruntime.InferenceSession(encoder_layer().SerializeToString(), options).run(None, feed)
    fused = onnx.load(tmp_path / "fused.onnx")
    assert "com.microsoft" in {node.domain for node in fused.graph.node}
    for model in encoder_layer(), fused:
        check(model, feed, expected=expected)
