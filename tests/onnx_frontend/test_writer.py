"""Writing ONNX: opsets, what survives, foreign ops and weights."""

import numpy as np
import onnx
import pytest
from onnx import helper

from graphferry.errors import OutputError, UnsupportedModelError, UsageError
from graphferry_onnx._write import writer
from support import TOOLKIT, noise, parse
from support.ir_sources import session_of

X = noise(2, 3, 4, 4)
PORTS = "g (float[n,3,4,4] x) => (float[?,?,?,?] y)"
OLD_FORMS = {
    "y = Softmax <axis = 1> (x)": 9,
    "y = Clip <min = -0.5> (x)": 7,
    "y = Pad <pads = [0,0,1,0,0,0,0,2], value = 1.5> (x)": 10,
    "y = Slice <starts = [1], ends = [3], axes = [2]> (x)": 9,
    "y, i = TopK <k = 2> (x)": 9,
    "y = Upsample <scales = [1.0, 1.0, 2.0, 2.0]> (x)": 8,
    "a = ReduceMean <axes = [1], keepdims = 0> (x) y = Unsqueeze <axes = [0]> (a)": 11,
    "y, b = Split <axis = 2> (x)": 12,
    "y = MeanVarianceNormalization <axes = [0, 2, 3]> (x)": 13,
    "y, b = Split <axis = 2, num_outputs = 2> (x)": 18,
    'a = Constant <value = float[4] {1,1,2,2}> () y = Resize <mode = "linear"> (x, a)': 10,
    "a = Gelu(x) y = Mish(a)": 24,
}


@pytest.fixture
def convert(tmp_path):
    def converted(model, *, full_check=True, **arguments):
        path = TOOLKIT.convert(model, tmp_path / "out.onnx", **arguments).files[0]
        onnx.checker.check_model(path, full_check=full_check)
        return onnx.load(path)

    return converted


def ops(model):
    return [f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node]


def opset(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def same_results(source, written, **inputs):
    inputs = inputs or {"x": X}
    for got, wanted in zip(
        *(session_of(model).run(None, inputs) for model in (written, source)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5, rtol=1e-5, strict=True)


@pytest.mark.parametrize("text", OLD_FORMS)
def test_the_source_keeps_its_opset_and_its_ops(convert, text):
    source = parse(f"{PORTS} {{ {text} }}", OLD_FORMS[text])
    written = convert(source)
    assert (opset(written), ops(written)) == (OLD_FORMS[text], [op for op in ops(source) if op != "Constant"])
    same_results(source, written)


@pytest.mark.parametrize("asked", [11, 13, 21, 28])
@pytest.mark.parametrize("text", OLD_FORMS)
def test_another_opset_can_be_asked_for(convert, text, asked):
    source = parse(f"{PORTS} {{ {text} }}", OLD_FORMS[text])
    written = convert(source, options={"opset": asked})
    assert opset(written) == asked
    same_results(source, written)


@pytest.mark.parametrize(
    "text",
    [
        "y = Softmax <axis = 1> (x)",
        "s = Shape <end = 1> (x) m = Max(s, s) c = Cast <to = 1> (m) y = Mul(x, c)",
        "m = GreaterOrEqual(x, x) y = Cast <to = 1> (m)",
        "y, b = Split <axis = 1, num_outputs = 2> (x)",
    ],
)
def test_new_forms_are_decomposed_for_an_old_opset(convert, text):
    source = parse(f"{PORTS} {{ {text} }}")
    same_results(source, convert(source, options={"opset": 11}))


def test_what_an_opset_cannot_hold_is_refused_by_node(convert):
    source = parse("g (int32[2] x) => (int32[2] y) { [mask] y = BitwiseAnd(x, x) }")
    with pytest.raises(UnsupportedModelError, match="BitwiseAnd at 'mask': opset 17 lacks this op"):
        convert(source, options={"opset": 17})
    with pytest.raises(UsageError, match="from 7 to 29"):
        convert(source, options={"opset": 3})


def test_opset_29_comes_down_to_what_onnxruntime_loads(convert):
    written = convert(parse(f"{PORTS} {{ y = Expm1(x) }}", 29))
    np.testing.assert_allclose(session_of(written).run(None, {"x": X})[0], np.expm1(X), atol=1e-6)


@pytest.mark.parametrize("op", ["Swish", "Bernoulli"])
def test_a_function_that_onnxruntime_cannot_expand_is_decomposed(convert, op):
    written = convert(parse(f"{PORTS} {{ y = {op}(x) }}", 26))
    assert session_of(written).run(None, {"x": X * 0})[0].tolist() == (X * 0).tolist()


def test_a_gemm_of_another_rank_is_decomposed(convert):
    written = convert(parse(f"{PORTS} {{ y = Gemm(x, w, b) }}", 29, w=noise(4, 4), b=noise(4)))
    (y,) = session_of(written).run(None, {"x": X})
    np.testing.assert_allclose(y, X @ noise(4, 4) + noise(4), atol=1e-5)


def test_a_scatter_by_mean_is_decomposed(convert):
    text = 'g (float[2] x, float[2] u) => (float[2] y) { y = ScatterElements <reduction = "mean"> (x, i, u) }'
    written = convert(parse(text, 29, i=np.array([0, 0])))
    assert all(attribute.s != b"mean" for node in written.graph.node for attribute in node.attribute)


def test_an_invalid_form_becomes_the_standard_op(convert):
    source = parse(f"{PORTS} {{ y = SimplifiedLayerNormalization <axis = -1> (x, w) }}", 17, w=noise(4))
    written = convert(source)
    assert (opset(written), ops(written)) == (23, ["RMSNormalization"])
    same_results(source, written)


def test_integers_with_no_kernel_are_widened(convert):
    written = convert(parse("g (bool[2] c, int16[2] x) => (int16[2] y) { n = Neg(x) y = Where(c, x, n) }"))
    (y,) = session_of(written).run(None, {"c": np.array([True, False]), "x": np.int16([3, 4])})
    np.testing.assert_array_equal(y, np.int16([3, -4]), strict=True)


def test_fused_and_unknown_ops_pass_through(convert):
    source = parse(
        f"""<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1, "com.acme": 3]> {PORTS} {{
        [a] g = com.microsoft.BiasGelu(x, w)
        [b] y, "", z = com.acme.Odd <f = 0.5, s = ["p", "q"], t = int32[1] {{7}}, v = [1.5]> (g, "", x) }}""",
        w=noise(4),
    )
    written = convert(source)
    assert set(map(str, written.opset_import)) == set(map(str, source.opset_import))
    for new, old in zip(written.graph.node, source.graph.node, strict=True):
        assert (new.domain, new.op_type, new.input, new.output) == (
            old.domain,
            old.op_type,
            old.input,
            old.output,
        )
    f, s, t, v = map(helper.get_attribute_value, written.graph.node[1].attribute)
    assert (f, s, onnx.numpy_helper.to_array(t).tolist(), v) == (0.5, [b"p", b"q"], [7], [1.5])


def test_names_and_notes_survive(convert):
    text = "[first] p = MatMul(x, w) y = Compress <axis = 0> (p, c)"
    source = parse(f"g (float[n,4] x, bool[n] c) => (float[rows,2] y) {{ {text} }}", w=noise(4, 2))
    source.producer_name, source.domain, source.model_version = "exporter", "com.acme", 7

    def noted(model):
        graph = model.graph
        weight = next(tensor for tensor in graph.initializer if tensor.name == "w")
        return [model, graph, *graph.node, *graph.input, *graph.output, weight]

    for k, message in enumerate(noted(source)):
        message.doc_string = f"doc é {k}"
        message.metadata_props.add(key="key", value=str(k))
    written = convert(source)
    assert [(m.doc_string, m.metadata_props) for m in noted(written)] == [
        (m.doc_string, m.metadata_props) for m in noted(source)
    ]
    assert (written.producer_name, written.domain, written.model_version) == ("exporter", "com.acme", 7)
    assert (written.graph.input, written.graph.output) == (source.graph.input, source.graph.output)
    assert (written.graph.name, written.graph.node[0].name, written.graph.node[0].output) == (
        "g",
        "first",
        ["p"],
    )


def test_bound_dims_replace_their_names(convert):
    written = convert(parse("g (float[n,4] x) => (float[n,4] y) { y = Relu(x) }"), dims={"n": 5})
    assert [dim.dim_value for dim in written.graph.output[0].type.tensor_type.shape.dim] == [5, 4]


def test_outputs_may_be_inputs_constants_and_twins(convert):
    text = "a = Identity(x) b = Relu(x) c = Identity(b) d = Neg(w)"
    source = parse(
        f"g (float[2] x) => (float[2] x, float[2] a, float[2] b, float[2] c, float[2] d) {{ {text} }}",
        w=noise(2),
    )
    written = convert(source)
    assert [port.name for port in written.graph.output] == list("xabcd")
    same_results(source, written, x=noise(2))


def test_branches_share_a_weight(convert):
    branches = """then_branch = t () => (u) { u = MatMul(x, w) },
        else_branch = e () => (v) { v = Gemm <transB = 1> (x, w) }"""
    source = parse(
        f"g (bool c, float[1,40] x) => (float[1,40] y) {{ y = If <{branches}> (c) }}", w=noise(40, 40)
    )
    written = convert(source)
    assert written.ByteSize() < 1.2 * noise(40, 40).nbytes
    for condition in True, False:
        same_results(source, written, c=np.array(condition), x=noise(1, 40))


def test_sequences_stay_sequences(convert):
    source = parse("g (seq(float[2]) s, float[2] x) => (seq(float[2]) y) { y = SequenceInsert(s, x) }")
    same_results(source, convert(source), s=[noise(2)], x=noise(2, seed=1))


LAYER = parse("g (float[1,40] x) => (float[1,50] y) { t = Transpose(w) y = MatMul(x, t) }", w=noise(50, 40))


@pytest.mark.parametrize("is_asked", [True, False])
def test_weights_go_to_a_side_file_on_request_or_past_the_limit(tmp_path, monkeypatch, convert, is_asked):
    if not is_asked:
        monkeypatch.setattr(writer, "MAX_BYTES", 8000)
    written = convert(LAYER, options={"external_weights": is_asked})
    assert (tmp_path / "out.onnx.data").read_bytes() == noise(50, 40).T.tobytes()
    assert (tmp_path / "out.onnx").stat().st_size < 500
    same_results(LAYER, written, x=noise(1, 40))


def test_weights_can_be_stored_as_float16(convert):
    written = convert(LAYER, compress_to_fp16=True)
    assert (ops(written), written.graph.initializer[0].data_type) == (
        ["Cast", "MatMul"],
        onnx.TensorProto.FLOAT16,
    )


def test_no_file_of_the_source_is_overwritten(tmp_path):
    source = TOOLKIT.convert(LAYER, tmp_path / "b.onnx", options={"external_weights": True}).files[0]
    source = source.rename(tmp_path / "a.onnx")
    for name in "a.onnx", "b.onnx":
        with pytest.raises(OutputError, match="part of the source"):
            TOOLKIT.convert(source, tmp_path / name, options={"external_weights": True})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "b.onnx.data"]
