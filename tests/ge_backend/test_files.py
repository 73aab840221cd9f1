"""What is in the bytes, what validation refuses, and what becomes of a damaged file."""

import os
import struct

import numpy as np
import pytest

from graphferry import GraphferryError
from graphferry.errors import InvalidModelError, OutputError
from graphferry.graph import ElementType, FileRange, Tensor
from graphferry_ge.opdesc import (
    ComputeGraph,
    Floats,
    GeModel,
    NamedAttributes,
    OpDesc,
    Prototype,
    Strings,
    TensorDesc,
    _saving,
    get_weights,
    load,
    save,
    validate,
)
from graphferry_ge.opdesc._text import _model_class
from support import TOOLKIT, noise
from support.ge import add_const, add_op, desc_of, finish, floats, scaled_graph

WEIGHT = noise(2000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.air"


def parsed(path):
    """The file as the protobuf library reads it, which shares no code with the writer."""
    return _model_class().FromString(path.read_bytes())


def attributes(message):
    return {entry.key: entry.value for entry in message.attr}


def weight_of(path):
    return get_weights(load(path).graph["w"])[0]


def test_the_records_are_those_that_ge_expects(path):
    graph = ComputeGraph("main")
    a = add_const(graph, "a:b", np.int32([[1, 2]]))
    product = add_op(graph, "p", "MatMulV2", [desc_of(np.int32([[5]]))], {"transpose_x2": True}, x1=a, x2=a)
    product.attributes |= {"zero": 0, "none": (), "type": ElementType.INT32}
    product.control_inputs = (a.op,)
    save(GeModel(finish(graph, product.output()), "model"), path)
    const, op, ending = parsed(path).graph[0].op
    found = attributes(op)
    assert list(op.input) == ["a:b:0", "a:b:0", "", "", "a:b:-1"]
    assert [(d.dtype, d.layout) for d in op.input_desc] == [(7, "ND")] * 2 + [(0, "FORMAT_RESERVED")] * 2
    assert list(found["_input_name_key"].list.s) == [b"x1", b"x2", b"bias", b"offset_w"]
    assert list(found["_opt_input"].list.s) == [b"bias", b"offset_w"]
    assert (found["zero"].HasField("i"), found["none"].list.val_type, found["type"].dt) == (True, 2, 3)
    assert list(attributes(op.output_desc[0])["origin_shape"].list.i) == [1, 1]
    assert attributes(const)["value"].t.data == struct.pack("<2i", 1, 2)
    assert [const.id, op.id, ending.id] == [0, 1, 2]


def test_strings_have_ges_layout(path):
    graph = ComputeGraph("main")
    save(GeModel(finish(graph, add_const(graph, "w", np.array(["é", ""], object)))), path)
    expected = struct.pack("<4q", 32, 2, 35, 0) + b"\xc3\xa9\0\0"
    assert attributes(parsed(path).graph[0].op[0])["value"].t.data == expected
    assert weight_of(path).numpy().tolist() == ["é", ""]


@pytest.mark.parametrize("name", ["m.air", "m.air.txt"])
def test_every_kind_of_attribute_survives(path, name):
    desc = TensorDesc(ElementType.BFLOAT16, None, "NHWC", "d", (("origin_format", "NCHW"),))
    singles = [
        0,
        -(2**63),
        0.5,
        False,
        "",
        "é",
        b"\xff",
        ElementType.FLOAT,
        desc,
        NamedAttributes("g", {"k": 1}),
    ]
    values = [*singles, *((v, v) for v in singles), (), Floats(), Strings(), ((1,), ()), ((0.5, 2.0),)]
    given = {f"a{k}": value for k, value in enumerate(values)}
    graph = scaled_graph(floats([1]))
    graph["product"].attributes = given | {"tensor": Tensor.of(np.int16([3, 4]))}
    save(GeModel(graph, "name", {"note": "text"}), path, text_dump=True)
    model = load(path.with_name(name))
    found = model.graph["product"].attributes
    assert found.pop("tensor").numpy().tolist() == [3, 4]
    assert repr(found) == repr(given)
    assert list(map(type, found.values())) == list(map(type, values))
    assert (model.name, model.attributes) == ("name", {"note": "text"})


def test_a_weight_is_located_and_saved_again_byte_for_byte(path):
    save(GeModel(scaled_graph(WEIGHT)), path)
    assert isinstance(weight_of(path).storage, FileRange)
    save(load(path), path.with_name("copy.air"))
    assert path.with_name("copy.air").read_bytes() == path.read_bytes()
    with pytest.raises(OutputError, match="part of the source"):
        save(load(path), path)


@pytest.mark.parametrize("limit", [None, WEIGHT.nbytes - 1, WEIGHT.nbytes + 1])
def test_weights_go_to_side_files_on_request_or_past_the_limit(path, monkeypatch, limit):
    if limit:
        monkeypatch.setattr(_saving, "MAX_BYTES", limit)
    save(GeModel(scaled_graph(WEIGHT)), path, external_weights=not limit)
    found = attributes(parsed(path).graph[0].op[1])
    assert (found["location"].s, found["length"].i) == (b"air_weight/m/Const_0_file", WEIGHT.nbytes)
    assert (found["value"].t.data, list(found["value"].t.desc.shape.dim)) == (b"", [2000])
    assert (path.parent / "air_weight/m/Const_0_file").read_bytes() == WEIGHT.tobytes()
    np.testing.assert_array_equal(weight_of(path).numpy(), WEIGHT)


def test_a_dump_is_in_ges_form_and_leaves_out_large_weights(path):
    save(GeModel(scaled_graph(WEIGHT)), path, text_dump=True)
    text = path.with_name("m.air.txt").read_text()
    assert '  op {\n    name: "product"\n    type: "Mul"\n    input: "x:0"\n    input: "w:0"\n' in text
    assert ("dtype: DT_FLOAT" in text, "val_type: VT_LIST_INT" in text, "data:" in text) == (
        True,
        True,
        False,
    )
    with pytest.raises(InvalidModelError, match="leaves out large weights"):
        load(path.with_name("m.air.txt"))


def retype(port, type):
    port.desc = port.desc._replace(type=type)


FAULTS = {
    "no prototype": lambda g: setattr(g["product"], "type", "Multiply"),
    "two ops are named 'x'": lambda g: setattr(g["w"], "name", "x"),
    "x2 is not connected": lambda g: g["product"].input(1).connect(None),
    r"must be \['x1', 'x2'\]": lambda g: setattr(g["product"].input(1), "name", "y"),
    "needs the attribute value": lambda g: g["w"].attributes.clear(),
    r"its value is float32\[1\]": lambda g: g["w"].attributes.update(value=Tensor.of(floats([1]))),
    "index must be of the kind int": lambda g: g["x"].attributes.update(index=0.0),
    "not 0 to 0": lambda g: g["x"].attributes.update(index=1),
    "is int32, but op 'w'": lambda g: retype(g["product"].input(1), ElementType.INT32),
    "y cannot be uint64": lambda g: retype(g["product"].output(), ElementType.UINT64),
    "no element type uint4": lambda g: retype(g["product"].output(), ElementType.UINT4),
    "exactly one NetOutput": lambda g: g.add(OpDesc("again", "NetOutput")),
    "has a cycle": lambda g: g["product"].input(0).connect(g["product"].output()),
    "not in the same graph": lambda g: g["product"].input(1).connect(scaled_graph(WEIGHT)["w"].output()),
    "needs the subgraphs": lambda g: add_op(g, "loop", "While", [], input=[]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_ge_would_load_in_silence_is_not_written(path, message):
    graph = scaled_graph(WEIGHT)
    FAULTS[message](graph)
    with pytest.raises(InvalidModelError, match=message):
        save(GeModel(graph), path)
    assert not list(path.parent.iterdir())


def test_a_caller_may_bring_a_prototype():
    graph = scaled_graph(WEIGHT)
    graph["product"].type = "Blend"
    prototype = Prototype.parse("Blend | x1:T x2:T | y:T | ratio:float! | f32")
    with pytest.raises(InvalidModelError, match="needs the attribute ratio"):
        validate(graph, [prototype])
    graph["product"].attributes["ratio"] = 0.5
    validate(graph, [prototype])
    with pytest.raises(InvalidModelError, match="not a prototype"):
        Prototype.parse("Blend | x:f33 | y | |")


def edit(path, change):
    model = parsed(path)
    change(*model.graph[0].op)
    path.write_bytes(model.SerializeToString())


def first_edge(op, edge):
    op.input[0] = edge


DAMAGE = {
    "reads 'nobody:0', which nothing produces": lambda x, w, op, end: first_edge(op, "nobody:0"),
    "reads 'x:1'": lambda x, w, op, end: first_edge(op, "x:1"),
    "reads 'x',": lambda x, w, op, end: first_edge(op, "x"),
    "has a cycle": lambda x, w, op, end: first_edge(op, "product:0"),
    "x1 of op 'product' .* is not connected": lambda x, w, op, end: first_edge(op, ""),
    "more edges than input descriptors": lambda x, w, op, end: op.input_desc.pop(),
    "two ops named 'x'": lambda x, w, op, end: setattr(w, "name", "x"),
    "4 bytes of data": lambda x, w, op, end: setattr(attributes(w)["value"].t, "data", b"1234"),
    "has no value": lambda x, w, op, end: w.ClearField("attr"),
    "is not a shape": lambda x, w, op, end: x.input_desc[0].shape.dim.append(-7),
    "subgraph 'main', which is missing": lambda x, w, op, end: op.subgraph_name.append("main"),
    "one NetOutput, but has 0": lambda x, w, op, end: setattr(end, "type", "Other"),
    "ascend.Mystery at 'product'": lambda x, w, op, end: setattr(op, "type", "Mystery"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_file_that_contradicts_itself_is_refused(path, message):
    save(GeModel(scaled_graph(WEIGHT)), path)
    edit(path, DAMAGE[message])
    with pytest.raises(GraphferryError, match=message):
        TOOLKIT.convert(path, path.with_suffix(".xml"))


def test_outputs_may_be_listed_in_place_of_a_netoutput(path):
    save(GeModel(scaled_graph(WEIGHT)), path)
    model = parsed(path)
    model.graph[0].op.pop()
    model.graph[0].output.extend(["product:0", "x:0"])
    path.write_bytes(model.SerializeToString())
    assert TOOLKIT.load(path).graph.output_names == ["product:0", "x"]


def test_a_truncated_file_is_named_as_such(path):
    save(GeModel(scaled_graph(WEIGHT)), path)
    data = path.read_bytes()
    for size in range(3, len(data), 97):
        path.write_bytes(data[:size])
        with pytest.raises(InvalidModelError, match="truncated"):
            load(path)


def test_changed_bytes_raise_only_our_errors(path):
    save(GeModel(scaled_graph(floats([1, 2]))), path)
    data, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for at, byte in zip(random.integers(len(data), size=400), random.integers(256, size=400), strict=True):
        path.write_bytes(data[:at] + bytes([byte]) + data[at + 1 :])
        try:
            load(path)
        except InvalidModelError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gone", "is missing"),
        ("short", "too short"),
        ("long", "8001 bytes, not 8000"),
        ("../private", "outside"),
        ("{private}", "outside"),
        pytest.param("link", "outside", marks=pytest.mark.skipif(os.name == "nt", reason="needs symlinks")),
    ],
)
def test_a_side_file_must_be_whole_and_beside_the_model(tmp_path, location, message):
    path, private = tmp_path / "model/m.air", tmp_path / "private"
    save(GeModel(scaled_graph(WEIGHT)), path, external_weights=True)
    for file, size in (private, 8000), (path.with_name("short"), 7999), (path.with_name("long"), 8001):
        file.write_bytes(bytes(size))
    if location == "link":
        path.with_name("link").symlink_to(private)
    name = location.format(private=private).encode()
    edit(path, lambda x, w, op, end: setattr(attributes(w)["location"], "s", name))
    with pytest.raises(InvalidModelError, match=message):
        load(path)
