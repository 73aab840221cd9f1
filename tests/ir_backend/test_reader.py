"""Reading IR files: their interface, their state, their spellings, and what is wrong with bad ones."""

import re

import numpy as np
import onnx
import pytest
from lxml import etree

from graphferry.errors import InvalidModelError, OutputError, UnsupportedModelError
from graphferry.graph import FileRange
from support import TOOLKIT, noise, openvino, parse
from support.ir_sources import compiled, parameter, save_ir, session_of, to_onnx

ov = openvino.opset13
X, WEIGHTS = noise(2, 40), noise(40, 30)
TEXT = 'g (float[batch,40] x) => (float[batch,30] "y,1") { [product] p = MatMul(x, w) "y,1" = Relu(p) }'


@pytest.fixture
def source(tmp_path):
    model = parse(TEXT, w=WEIGHTS)
    onnx.helper.set_model_props(model, {"a key": "<&>\n", "model_info.labels": "cat dog"})
    return TOOLKIT.convert(model, tmp_path / "model.xml").files[0]


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.S)
    assert count
    path.write_text(text)


def test_names_dims_and_metadata_return(source):
    model = to_onnx(source)
    assert [port.name for port in (*model.graph.input, *model.graph.output)] == ["x", "y,1"]
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert {entry.key: entry.value for entry in model.metadata_props} == {
        "a key": "<&>\n",
        "model_info.labels": "cat dog",
    }
    assert (model.graph.node[0].name, model.graph.node[0].output) == ("product", ["p"])
    np.testing.assert_allclose(
        session_of(model).run(None, {"x": X})[0], np.maximum(X @ WEIGHTS, 0), atol=1e-5
    )


def test_large_weights_stay_in_their_file(source):
    tensors = [node.outputs[0].fact.value for node in TOOLKIT.load(source).graph if node.is_constant]
    assert [type(tensor.storage) for tensor in tensors] == [FileRange]


def test_inspect_shaping_and_verify_take_ir(source):
    found = TOOLKIT.inspect(source, dims={"batch": 3})
    assert (found.ops, found.macs, found.outputs[0].shape) == ({"MatMul": 1, "Relu": 1}, 3600, (3, 30))
    for name in "cut.onnx", "cut.air", "cut.xml":
        assert TOOLKIT.verify(
            source, TOOLKIT.convert(source, source.with_name(name), outputs=["p"]).files[0], outputs=["p"]
        )


def test_bounds_of_dims_are_read(source):
    edit(source, r'shape="\?,40"', 'shape="2..8, 40"')
    assert TOOLKIT.inspect(source).inputs[0].shape == ("batch=2..8", 40)


def test_the_source_is_never_overwritten(source):
    with pytest.raises(OutputError, match="part of the source"):
        TOOLKIT.convert(source, source)


def test_version_10_takes_names_from_layers(source):
    source.write_text(re.sub(r' (output_)?names="[^"]*"', "", source.read_text()))
    edit(source, 'version="11"', 'version="10"')
    assert [to_onnx(source).graph.output[0].name] == list(compiled(source).outputs[0].names)
    assert TOOLKIT.inspect(source, outputs=["product"]).ops == {"MatMul": 1}


def test_version_10_is_read_as_the_runtime_reads_it(tmp_path):
    def build(x):
        y = ov.softmax(ov.matmul(x, ov.constant(WEIGHTS.astype(np.float16)), False, False), 1)
        return [y.output(0), ov.shape_of(y).output(0), ov.less(y, np.float16(0.1)).output(0)]

    source = save_ir(tmp_path, build, X.astype(np.float16))
    edit(source, 'version="11"', 'version="10"')
    edit(source, 'axis="1"', 'axis="1" engine="caffe"')
    results = session_of(model := to_onnx(source)).run(None, {"x0": X})
    for got, wanted in zip(results, compiled(source)([X]).to_tuple(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)
    assert model.ByteSize() < WEIGHTS.nbytes


def indented(text):
    root = etree.fromstring(text.encode())
    etree.indent(root, "\t")
    for dim in root.iter("dim"):
        dim.text = f"\n {dim.text} "
    return etree.tostring(root)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: re.sub("(?i)utf-8", "utf-16", text).encode("utf-16"),
        lambda text: f"\n\n  {text}\n\n".encode("utf-8-sig"),
        lambda text: (
            text.replace("<net", f"<!--{'licence ' * 300}--><net")
            .replace("<edge ", "<!-- - --><edge ")
            .encode()
        ),
        indented,
    ],
)
def test_a_file_that_an_editor_saved_reads_the_same(source, saved):
    expected = to_onnx(source)
    source.write_bytes(saved(source.read_text()))
    assert to_onnx(source) == expected


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ('offset="0"', 'offset="8"', "model.bin is too short"),
        ('offset="0"', 'offset="-8"', "negative"),
        ('size="4800"', 'size="48"', "its size is 48 bytes"),
        ('shape="40,30"', 'shape="40,?"', "a constant cannot have the shape"),
        ('element_type="f32" shape="40', 'element_type="u5" shape="40', "no element type like 'u5'"),
        ('from-layer="0" from-port="0"', 'from-layer="3" from-port="1"', "cycle, through 'product'"),
        ('from-layer="0"', 'from-layer="77"', "dangles: no layer has the id 77"),
        ('to-port="1"', 'to-port="5"', "dangles: the layer 'product' .* has no input port 5"),
        ("<edge [^>]*>", "", "no edge leads to port 0 of the layer 'product'"),
        ('<layer id="1"', '<layer id="0"', "which another layer has too"),
        ('<layer id="1"', '<layer id="one"', "no number as its id"),
        ('version="11"', 'version="7"', "IR version 7"),
        ("<edges>.*", "", "damaged or truncated"),
        ("<net", '<!DOCTYPE net [<!ENTITY e "text">]><net', "DOCTYPE"),
    ],
)
def test_a_bad_file_gets_a_clear_error(source, pattern, replacement, message):
    edit(source, pattern, replacement)
    with pytest.raises(InvalidModelError, match=message):
        to_onnx(source)
    assert not source.with_name("converted.onnx").exists()


def test_an_entity_does_not_read_another_file(source):
    source.with_name("other.txt").write_text("private")
    edit(
        source, "<net", f'<!DOCTYPE net [<!ENTITY e SYSTEM "{source.with_name("other.txt").as_uri()}">]><net'
    )
    edit(source, "<dim>40", "<dim>&e;")
    with pytest.raises(InvalidModelError, match="DOCTYPE") as caught:
        TOOLKIT.load(source)
    assert "private" not in str(caught.value)


def test_missing_weights_are_named(source):
    source.with_suffix(".bin").unlink()
    with pytest.raises(InvalidModelError, match=r"model\.bin is missing"):
        TOOLKIT.load(source)


@pytest.mark.parametrize("depth", [33, 1000])
def test_deep_nesting_is_refused(source, depth):
    nest = '<layer id="9" type="Loop"><body><layers>' * depth + "</layers></body></layer>" * depth
    edit(source, "<layers>", f"<layers>{nest}")
    with pytest.raises(InvalidModelError, match="nest more than 32 deep"):
        TOOLKIT.load(source)


@pytest.mark.parametrize(
    ("replacement", "named"),
    [
        ('type="DetectionOutput" version="opset8"', "openvino.DetectionOutput at"),
        ('type="ReLU" version="opset99"', "openvino.opset99.ReLU at"),
        ('type="ReLU" version="extension"', "openvino.extension.ReLU at"),
    ],
)
def test_an_unknown_op_is_refused_by_name(source, replacement, named):
    edit(source, 'type="ReLU" version="opset1"', replacement)
    with pytest.raises(UnsupportedModelError, match=named):
        to_onnx(source)


def test_an_attribute_that_makes_no_sense_is_refused(source):
    edit(source, 'transpose_a="false"', 'transpose_a="perhaps"')
    with pytest.raises(UnsupportedModelError, match=r"transpose_a .*perhaps"):
        to_onnx(source)


def test_state_becomes_a_pair_of_ports_and_returns(tmp_path):
    x = parameter("x", X)
    total = ov.add(ov.read_value(ov.constant(np.zeros_like(X)), "sum"), x)
    sinks, results = [ov.assign(total, "sum")], [ov.result(ov.relu(total))]
    openvino.save_model(openvino.Model(results, sinks, [x]), source := tmp_path / "sum.xml", False)
    session = session_of(to_onnx(source))
    np.testing.assert_allclose(session.run(["sum.next"], {"x": X, "sum": X})[0], 2 * X)
    request = compiled(TOOLKIT.convert(source, tmp_path / "again.xml").files[0]).create_infer_request()
    request.infer([X])
    np.testing.assert_allclose(request.infer([X])[0], np.maximum(2 * X, 0))


def test_a_state_that_does_not_start_as_zeros_keeps_its_first_value(tmp_path):
    x = parameter("x", X)
    total = ov.add(ov.read_value(ov.constant(X), "sum"), x)
    model = openvino.Model([ov.result(ov.relu(total))], [ov.assign(total, "sum")], [x])
    openvino.save_model(model, tmp_path / "sum.xml", False)
    report = TOOLKIT.convert(tmp_path / "sum.xml", tmp_path / "sum.onnx")
    assert "must start as the output 'sum.initial'" in report.warnings[0]
    (first,) = session_of(onnx.load(report.files[0])).run(["sum.initial"], {"x": X, "sum": X * 0})
    np.testing.assert_array_equal(first, X)


def test_strings_return(tmp_path):
    model = parse(
        """g (string[2] x) => (string[2] y, string[2] z) <string[2] w = {"é", ""}> {
        y = Identity(x) z = Identity(w) }"""
    )
    session = session_of(to_onnx(TOOLKIT.convert(model, tmp_path / "m.xml").files[0]))
    assert [list(r) for r in session.run(None, {"x": np.array(["a", "b"], object)})] == [
        ["a", "b"],
        ["é", ""],
    ]


def test_labels_that_are_strings_return(tmp_path):
    labels = '<string[3] w = {"é", "", "horse"}>'
    model = parse(f"g (int64[n] x) => (string[n] y) {labels} {{ y = Gather(w, x) }}")
    session = session_of(to_onnx(TOOLKIT.convert(model, tmp_path / "m.xml").files[0]))
    assert session.run(None, {"x": np.array([2, 0, 1])})[0].tolist() == ["horse", "é", ""]
