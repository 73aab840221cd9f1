import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphferry.errors import InvalidModelError
from support import TOOLKIT, check, check_op, layer_types, make_model, noise, parse


def check_free(op, operands, outputs=1, free=(0, -2), opset=25, **attributes):
    """Check against ONNX's reference, with fixed shapes and with some axes of every operand free."""
    names = ["" if x is None else f"in{k}" for k, x in enumerate(operands)]
    feed = {name: x for name, x in zip(names, operands, strict=True) if name}
    results = [f"out{k}" for k in range(outputs)]
    nodes = [helper.make_node(op, names, results, **attributes)]
    symbolic = {
        name: [None if axis in free or axis - x.ndim in free else dim for axis, dim in enumerate(x.shape)]
        for name, x in feed.items()
    }
    for shapes in {}, symbolic:
        model = make_model(nodes, feed, results, opset=opset, shapes=shapes)
        check(model, feed, expected=ReferenceEvaluator(model).run(None, feed))


def qkv(queries=3, keys=5, heads=4, groups=2):
    return [noise(2, heads, queries, 8), noise(2, groups, keys, 8, seed=1), noise(2, groups, keys, 6, seed=2)]


def with_hidden_row(mask):
    mask[..., 1, :] = False if mask.dtype == bool else -np.inf
    return mask


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [
        None,
        noise(3, 5),
        with_hidden_row(noise(2, 1, 3, 5)),
        with_hidden_row(noise(4, 3, 5) > -0.5),
        noise(3, 4) > -1,
    ],
)
def test_masks(mask, causal):
    check_free("Attention", [*qkv(), mask], is_causal=causal)


def test_a_mask_of_the_lowest_float_hides_no_row():
    mask = np.where(with_hidden_row(noise(3, 5) > 0), 0, np.finfo(np.float32).min).astype(np.float32)
    check_free("Attention", [*qkv(), mask])


@pytest.mark.parametrize("past", [0, 4])
@pytest.mark.parametrize("attributes", [{"is_causal": 1}, {"left_window_size": 2, "right_window_size": 1}])
def test_past(past, attributes):
    pasts = [noise(2, 2, past, 8), noise(2, 2, past, 6)]
    check_free("Attention", [*qkv(3, 3), noise(3, past + 3), *pasts], 3, free=(0, -2, -1), **attributes)


@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"is_causal": 1, "left_window_size": 1}])
def test_external_cache(attributes):
    check_free("Attention", [*qkv(), None, None, None, np.array([2, 5])], **attributes)


def test_raw_scores_come_before_the_softcap():
    check_op("Attention", *qkv(), outputs=4, softcap=1.5, opset=23)


@pytest.mark.parametrize("mode", [1, 2, 3])
def test_scores_with_softcap(mode):
    operands = [*qkv(), with_hidden_row(noise(3, 5) > -1)]
    check_free("Attention", operands, 4, softcap=1.5, scale=0.7, qk_matmul_output_mode=mode)


@pytest.mark.parametrize("free", [(0, 1), (0, 1, 2)])
def test_merged_heads(free):
    operands = [noise(2, 3, 32), noise(2, 5, 8), noise(2, 5, 6)]
    check_free("Attention", operands, free=free, q_num_heads=4, kv_num_heads=1, scale=0.3)


def test_free_heads():
    check_free("Attention", qkv(), free=(0, 1, 2))


def test_no_queries():
    check_free("Attention", qkv(queries=0), is_causal=1)


def test_causal_self_attention_is_one_native_op(tmp_path):
    model = parse(
        """g (float[b, t, 16] x) => (float[b, t, 16] y) {
            h = RMSNormalization (x, gain)
            y = Attention <is_causal = 1, q_num_heads = 2, kv_num_heads = 2, scale = 0.2> (h, h, h)
        }""",
        opset=23,
        gain=noise(16),
    )
    check(model, {"x": noise(2, 5, 16)})
    TOOLKIT.convert(model, tmp_path / "m.xml")
    layers = layer_types(tmp_path / "m.xml")
    assert "ScaledDotProductAttention" in layers
    assert not {"Select", "SoftMax"} & set(layers)


def test_heads_must_divide():
    with pytest.raises(InvalidModelError, match="3 heads of queries cannot share 2"):
        check_op("Attention", *qkv(heads=3), opset=23, expected=[])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 4])
@pytest.mark.parametrize("rank", [3, 4])
def test_rotary_embedding(rank, turned, interleaved):
    x, heads = (noise(2, 3, 16), {"num_heads": 2}) if rank == 3 else (noise(2, 2, 3, 8), {})
    tables = [noise(9, (turned or 8) // 2, seed=seed) for seed in (1, 2)]
    positions = np.array([[0, 1, 2], [8, 4, 4]])
    operands = [x, *tables, positions] if interleaved else [x, *(table[positions] for table in tables)]
    check_free("RotaryEmbedding", operands, interleaved=interleaved, rotary_embedding_dim=turned, **heads)


@pytest.mark.parametrize("length", [0, 3])
@pytest.mark.parametrize(
    ("rule", "q_heads", "v_heads"), [("linear", 4, 0), ("gated", 2, 0), ("gated_delta", 2, 4)]
)
def test_linear_attention(rule, q_heads, v_heads, length):
    heads = v_heads or 2
    operands = [noise(2, length, q_heads * 4), noise(2, length, 8, seed=1), noise(2, length, heads * 3)]
    operands += [None if rule == "linear" else x for x in (noise(2, heads, 4, 3), noise(2, length, heads))]
    operands += [noise(2, length, 1)] if "delta" in rule else []
    counts = {"q_num_heads": q_heads, "kv_num_heads": 2, "v_num_heads": v_heads}
    check_free("LinearAttention", operands, 3, free=(0, 1), opset=29, update_rule=rule, **counts)


def test_flex_attention_with_a_captured_bias():
    model = parse(
        """<ir_version: 10, opset_import: ["": 26, "ai.onnx.preview": 1]>
        g (float[b, 4, 3, 8] q, float[b, 2, 5, 8] k, float[b, 2, 5, 6] v, int64[3, 5] bias) => (float y) {
            y = ai.onnx.preview.FlexAttention (q, k, v) <
                score_mod = scores (float[b, h, l, s] x) => (float[b, h, l, s] biased) {
                    wide = Cast <to = 1> (bias)
                    biased = Add (x, wide)
                },
                prob_mod = weights (float[b, h, l, s] p) => (float[b, h, l, s] p2) { p2 = Mul (p, p) }
            >
        }"""
    )
    model.graph.output[0].ClearField("type")
    q, k, v = qkv()
    bias = np.arange(15).reshape(3, 5) % 4
    weights = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5 + bias)
    expected = (weights / weights.sum(-1, keepdims=True)) ** 2 @ v.repeat(2, 1)
    check(model, {"q": q, "k": k, "v": v, "bias": bias}, expected=[expected.astype(np.float32)])
