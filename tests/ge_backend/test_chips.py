"""What the option `chip` changes: the forms of some ops, int8, compressed weights and attention."""

import numpy as np
import onnx
import pytest
from onnx import helper

from graphferry.errors import UsageError
from graphferry.graph import ElementType
from graphferry_ge.opdesc import get_weights
from support import TOOLKIT, make_model, noise, one_node, parse, run_converted
from support.ge import exported, floats, through_air, types_in

i8, u8 = np.int8, np.uint8
ODD_ZERO = u8(131)
INT4, UINT4 = ElementType.INT4.dtype, ElementType.UINT4.dtype


def codes(dtype, low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return (0.002 + np.abs(noise(*shape)) / 200).astype(np.float16).astype(np.float32)


def notes(model, folder, chip, **options):
    return "\n".join(TOOLKIT.convert(model, folder / "m.air", options={"chip": chip}, **options).notes)


@pytest.mark.parametrize(
    ("op", "operands", "kernel", "chips"),
    [
        ("Gelu", [noise(2, 4)], "GeluV2", ["910B", "310P"]),
        ("RMSNormalization", [noise(2, 4), noise(4)], "RmsNorm", ["910B", "310P"]),
        ("IsNaN", [floats([1, np.nan, np.inf])], "IsNan", ["", "910B"]),
    ],
)
def test_an_op_is_written_only_for_the_chips_that_have_it(tmp_path, op, operands, kernel, chips):
    model, feed = one_node(op, *operands, opset=23)
    for chip in "", "910B", "310P", "310B":
        graph = through_air(model, feed, tmp_path, options={"chip": chip})
        assert (kernel in types_in(graph)) == (chip in chips)


def test_the_report_names_what_falls_to_the_ai_cpu(tmp_path):
    text = (
        "g (float[3, 3] x, int64[3] n) => (y, z, m) { y = Trilu(x)  z = Trilu <upper = 0> (y)  m = Abs(n) }"
    )
    assert "slow AI CPU: 1 Triu (float32), 1 Tril (float32), 1 Abs (int64)" in notes(
        parse(text), tmp_path, "310P"
    )
    assert "no op falls to the 910B's AI CPU" in notes(parse(text), tmp_path, " ascend910b2")
    with pytest.raises(UsageError, match="one of 310B, 310P, 910B"):
        notes(parse(text), tmp_path, "710")


def test_the_310b_is_warned_of_a_shape_that_depends_on_the_data(tmp_path):
    report = TOOLKIT.convert(one_node("NonZero", noise(3))[0], tmp_path / "m.air", options={"chip": "310B"})
    assert "the 310B cannot run" in report.warnings[0]


def quantized(op, x, w, *, axis, zero=ODD_ZERO, w_zero=0, bias=None, free=False, **attributes):
    """Q, DQ, a product with dequantized weights, and its feed. The inputs lie well off any tie."""
    channels = w.shape[axis]
    weights = {"s": floats(0.05), "z": zero, "q": w, "ws": scales(channels)}
    weights["wz"] = np.full(channels, w_zero, w.dtype)
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["xq"]),
        helper.make_node("DequantizeLinear", ["xq", "s", "z"], ["xf"]),
        helper.make_node("DequantizeLinear", ["q", "ws", "wz"], ["w"], axis=axis),
        helper.make_node(op, ["xf", "w", *["b"] * (bias is not None)], ["y"], name="product", **attributes),
    ]
    if bias is not None:
        weights |= {"bq": bias, "bs": weights["s"] * weights["ws"]}
        nodes.insert(0, helper.make_node("DequantizeLinear", ["bq", "bs"], ["b"], axis=0))
    feed = {"x": (np.round(x * 60) + 0.2) * floats(0.05)}
    shapes = {"x": ["batch", *x.shape[1:]]} if free else {}
    return make_model(nodes, feed, ["y"], weights, shapes=shapes), feed


KERNEL, MATRIX, BIAS = (
    codes(i8, -127, 128, 4, 20, 3, 3),
    codes(i8, -127, 128, 24, 4),
    np.int32([900, -70000, 3, 0]),
)
INT8 = {
    "image": quantized("Conv", noise(1, 20, 5, 5), KERNEL, axis=0, bias=BIAS, pads=[1, 0, 2, 1]),
    "groups": quantized(
        "Conv", noise(1, 40, 4, 4), KERNEL, axis=0, zero=i8(-7), group=2, auto_pad="SAME_UPPER"
    ),
    "line": quantized("Conv", noise(1, 20, 6), KERNEL[:, :, 0], axis=0, bias=BIAS, pads=[1, 1]),
    "few channels": quantized("Conv", noise(1, 3, 4, 4), KERNEL[:, :3], axis=0, zero=u8(0)),
    "batched": quantized("MatMul", noise(2, 3, 24), MATRIX, axis=1),
    "unsigned": quantized("MatMul", noise(2, 24), MATRIX.view(u8), axis=1, w_zero=128),
    "transposed": quantized("Gemm", noise(2, 24), MATRIX.T.copy(), axis=0, bias=BIAS, transB=1),
}


@pytest.mark.parametrize("case", INT8)
def test_a_quantized_product_runs_in_int8(tmp_path, case):
    graph = through_air(*INT8[case], tmp_path, options={"chip": "310P"}, atol=1e-4)
    (dequant,) = (op for op in graph if op.type == "AscendDequant")
    product = dequant.input("x").source.op
    assert product.inputs[0].source.op.type == "AscendQuant"
    assert [port.source.op.type for port in product.inputs[1:] if port.source] in (["Const"], ["Const"] * 2)
    assert ("AscendAntiQuant" in types_in(graph)) == (case == "few channels")


def test_the_int8_form_is_amcts(tmp_path):
    graph = exported(INT8["transposed"][0], tmp_path, options={"chip": "910B"})
    quant, product, dequant = (op for op in graph if op.type.startswith(("Ascend", "MatMul")))
    assert quant.attributes["scale"] == pytest.approx(20)
    assert (quant.attributes["offset"], quant.attributes["dst_type"]) == (3, 2)
    assert (product.attributes["offset_x"], product.attributes["transpose_x2"]) == (0, False)
    for found, stored in zip(get_weights(product), [MATRIX, BIAS], strict=True):
        np.testing.assert_array_equal(found.numpy(), stored, strict=True)
    packed = (floats(0.05) * scales(4)).view(np.uint32).astype(np.uint64)
    np.testing.assert_array_equal(get_weights(dequant)[0].numpy(), packed, strict=True)
    assert {port.desc.format for op in (quant, dequant) for port in (*op.inputs, *op.outputs)} == {"NCHW"}
    assert "--precision_mode_v2=fp16" in notes(INT8["transposed"][0], tmp_path, "910B")


def test_a_qlinear_op_runs_in_int8_too(tmp_path):
    operands = [
        codes(u8, 0, 256, 2, 24),
        floats(0.05),
        u8(120),
        MATRIX,
        floats(0.01),
        i8(0),
        floats(0.3),
        u8(128),
    ]
    model, feed = one_node("QLinearMatMul", *operands, constant=range(1, 8))
    exact = (operands[0] - 120.0) @ MATRIX * (0.05 * 0.01 / 0.3) + 128
    expected = [np.clip(np.rint(exact), 0, 255).astype(u8)]
    assert "AscendDequant" in types_in(through_air(model, feed, tmp_path, expected, options={"chip": "310B"}))


@pytest.mark.parametrize(
    ("chip", "form", "reason"),
    [
        (
            "310P",
            {"free": True},
            "stay in floats: 1, as int8 needs fixed shapes: convert with --dim batch=SIZE",
        ),
        ("310P", {"w_zero": 3}, "these have zero points"),
        ("", {}, "--soc_version=CHIP"),
    ],
)
def test_where_int8_is_unsafe_the_product_stays_in_floats(tmp_path, chip, form, reason):
    model, feed = quantized("MatMul", noise(2, 24), MATRIX, axis=1, **form)
    assert "AscendDequant" not in types_in(
        through_air(model, feed, tmp_path, options={"chip": chip}, atol=1e-4)
    )
    assert reason in notes(model, tmp_path, chip)


def compressed(stored, grid, zero=None, *, transposed=False, **blocks):
    weights = {"q": stored, "s": scales(*grid)} | ({} if zero is None else {"z": zero})
    product = ("Gemm", {"transB": 1}) if transposed else ("MatMul", {})
    nodes = [
        helper.make_node("DequantizeLinear", list(weights), ["w"], **blocks),
        helper.make_node(product[0], ["x", "w"], ["y"], **product[1]),
    ]
    feed = {"x": noise(3, 64) if transposed else noise(2, 3, 64)}
    return make_model(nodes, feed, ["y"], weights, shapes={"x": ["n", *feed["x"].shape[1:]]}), feed


BYTES = compressed(codes(u8, 0, 256, 64, 40), [40], codes(u8, 100, 150, 40), axis=1)
GROUPS = compressed(codes(UINT4, 0, 16, 64, 40), [2, 40], codes(UINT4, 0, 16, 2, 40), axis=0, block_size=32)
ROWS = compressed(codes(INT4, -8, 8, 40, 64), [40, 2], transposed=True, axis=1, block_size=32)


@pytest.mark.parametrize(
    ("case", "chip", "stored", "transposed", "group"),
    [
        (BYTES, "910B", "int8[64, 40]", False, 0),
        (BYTES, "310P", "int8[40, 64]", True, 0),
        (compressed(codes(u8, 0, 9, 64, 40), []), "910B", "int8[64, 40]", False, 0),
        (GROUPS, "910B", "int4[64, 40]", False, 32),
        (ROWS, "910B", "int4[40, 64]", True, 32),
    ],
)
def test_compressed_weights_stay_compressed(tmp_path, case, chip, stored, transposed, group):
    graph = through_air(*case, tmp_path, options={"chip": chip}, atol=0.02)
    (product,) = (op for op in graph if op.type == "WeightQuantBatchMatmulV2")
    assert str(get_weights(product)[0]) == stored
    assert (product.attributes["transpose_weight"], product.attributes["antiquant_group_size"]) == (
        transposed,
        group,
    )
    assert all(port.source.op.type == "Const" for port in product.inputs[1:] if port.source)


@pytest.mark.parametrize(
    ("case", "chip", "reason"), [(GROUPS, "310P", "no groups"), (BYTES, "310B", "has no product")]
)
def test_weights_that_the_chip_cannot_keep_compressed_are_reported(tmp_path, case, chip, reason):
    assert reason in notes(case[0], tmp_path, chip)
    assert "BatchMatMulV2" in types_in(through_air(*case, tmp_path, options={"chip": chip}, atol=1e-4))


@pytest.mark.parametrize("zero", [None, codes(u8, 0, 256, 6)])
def test_onnxruntimes_blocks_stay_compressed(tmp_path, zero):
    operands = noise(1, 3, 60), codes(u8, 0, 256, 6, 2, 16), scales(12), zero
    sizes = {"K": 60, "N": 6, "block_size": 32}
    model, feed = one_node("com.microsoft.MatMulNBits", *operands, constant=[1, 2, 3], **sizes)
    graph = through_air(model, feed, tmp_path, options={"chip": "910B"}, atol=2e-3)
    (product,) = (op for op in graph if op.type == "WeightQuantBatchMatmulV2")
    assert str(get_weights(product)[0]) == "int4[6, 64]"


@pytest.mark.parametrize(("weights", "chip"), [("int8", "310P"), ("int8", "910B"), ("int4", "910B")])
def test_weights_that_are_compressed_on_the_way_stay_so(tmp_path, weights, chip):
    model, feed = one_node("MatMul", noise(1, 3, 256), noise(256, 128) / 16, constant=[1], free=[1])
    expected = run_converted(model, feed, options={"weights": weights})
    graph = through_air(
        model, feed, tmp_path, expected, options={"weights": weights, "chip": chip}, atol=0.01
    )
    (product,) = (op for op in graph if op.type == "WeightQuantBatchMatmulV2")
    assert str(product.input("weight").desc.type) == weights


@pytest.mark.parametrize(
    ("chip", "length", "mask", "causal", "port"),
    [
        ("910B", 5, None, 1, "atten_mask"),
        ("910B", 5, noise(5, 5) > -0.5, 0, "atten_mask"),
        ("910B", 5, noise(5, 5), 1, "pse_shift"),
        ("310P", 128, None, 1, "atten_mask"),
        ("310P", 5, None, 0, "value"),
        ("310P", 5, None, 1, None),
    ],
)
def test_attention_is_fused_on_request_where_the_chip_takes_it(tmp_path, chip, length, mask, causal, port):
    q, k, v = noise(1, 4, length, 8), noise(1, 2, length, 8), noise(1, 2, length, 8, seed=1)
    model, feed = one_node("Attention", q, k, v, mask, opset=23, is_causal=causal)
    graph = through_air(model, feed, tmp_path, options={"chip": chip, "fuse_attention": True}, atol=5e-3)
    fused = [op for op in graph if op.type == "PromptFlashAttention"]
    assert [[x.name for x in op.inputs if x.source][-1] for op in fused] == [port] * bool(port)
    assert "PromptFlashAttention" not in types_in(exported(model, tmp_path, options={"chip": chip}))


def test_attention_that_is_spelled_out_is_fused_only_on_request(tmp_path):
    text = """g (float[1,2,5,8] q, float[1,2,5,8] k, float[1,2,5,8] v) => (y) {
        t = Transpose <perm = [0, 1, 3, 2]> (k)  a = MatMul(q, t)  b = Mul(a, scale)
        p = Softmax <axis = -1> (b)  y = MatMul(p, v) }"""
    model = parse(text, scale=np.float32(0.3))
    feed = {name: noise(1, 2, 5, 8, seed=k) for k, name in enumerate("qkv")}
    graph = through_air(model, feed, tmp_path, options={"chip": "910B", "fuse_attention": True}, atol=5e-3)
    assert set(types_in(graph)) == {"Cast", "PromptFlashAttention"}
    onnx.save(model, tmp_path / "model.onnx")
    assert TOOLKIT.verify(tmp_path / "model.onnx", tmp_path / "model.air").precision == "float16"
    plain = exported(model, tmp_path, options={"chip": "910B"})
    assert types_in(plain) == ["Transpose", "BatchMatMulV2", "Mul", "SoftmaxV2", "BatchMatMulV2"]


@pytest.mark.parametrize("chip", ["", "310B"])
def test_fused_attention_needs_a_chip_that_has_it(tmp_path, chip):
    model, _ = one_node("Attention", *[noise(1, 2, 3, 8)] * 3, opset=23)
    with pytest.raises(UsageError, match="--chip 910B or 310P"):
        exported(model, tmp_path, options={"chip": chip, "fuse_attention": True})
    assert not list(tmp_path.iterdir())
