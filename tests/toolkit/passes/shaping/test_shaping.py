import numpy as np
import pytest
from onnx import helper

from graphferry.errors import InvalidModelError, UsageError
from support import (
    TOOLKIT,
    assert_same,
    check,
    core,
    layer_types,
    make_model,
    noise,
    parse,
    run_converted,
    run_ir,
    run_onnx,
)

FORMATS = [None, ".air"]

HEADS = parse(
    """g (float[batch,sequence,8] x) => (y) {
        lead = Shape<end=2>(x)  target = Concat<axis=0>(lead, heads)
        split = Reshape(x, target)  y = Transpose<perm=[0,2,1,3]>(split) }""",
    heads=[2, 4],
)
CACHE = parse("""g (float[past] a, float[sequence] b, float[total] mask) => (y) {
    both = Concat<axis=0>(a, b)  [masking] y = Mul(both, mask) }""")
RESIDUAL = parse(
    """g (float[n,4] x, float[3] bias) => (y, side) {
        [first] hidden = MatMul(x, w)  [act] active = Relu(hidden)  [skip] sum = Add(active, hidden)
        [last] y = Add(sum, bias)  side = Neg(bias) }""",
    w=noise(4, 3),
)
RATES = parse("""g (float[n] x, int64 sr) => (y) {
    wide = Constant<value=int64 {16000}>()  is_wide = Equal(sr, wide)
    y = If(is_wide) <
        then_branch = a () => (float[n] p) { p = Sin(x) },
        else_branch = b () => (float[n] q) { q = Cos(x) }> }""")


def interface(model, **shaping):
    graph = TOOLKIT.load(model, **shaping).graph
    inputs = ", ".join(f"{value.name}{list(value.shape)}" for value in graph.inputs)
    pairs = zip(graph.output_names, graph.outputs, strict=True)
    return f"{inputs} -> " + ", ".join(f"{name}{list(value.shape)}" for name, value in pairs)


def converted(model, folder, **shaping):
    TOOLKIT.convert(model, folder / "m.xml", **shaping)
    return folder / "m.xml"


def test_bound_symbols_fold_the_shape_arithmetic_away(tmp_path):
    model = parse(
        """g (float[batch,sequence,8] x) => (y) {
            lead = Shape<end=2>(x)  target = Concat<axis=0>(heads, lead)  y = Reshape(x, target) }""",
        heads=[2, 4],
    )
    assert "ShapeOf" in layer_types(converted(model, tmp_path))
    xml = converted(model, tmp_path, dims={"batch": 1, "sequence": 9})
    assert "ShapeOf" not in layer_types(xml)
    assert list(core().read_model(xml).output().shape) == [2, 4, 1, 9]
    feed = {"x": noise(1, 9, 8)}
    assert_same(run_ir(xml, feed), run_onnx(model, feed))


def test_a_symbol_is_bound_in_subgraphs(tmp_path):
    model = parse("""g (float[n,2] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (int64[2] p) { p = Shape(x) },
        else_branch = b () => (int64[2] q) { t = Transpose(x)  q = Shape(t) }> }""")
    assert "ShapeOf" not in layer_types(converted(model, tmp_path, dims="n=5"))
    check(model, {"x": noise(5, 2), "c": False}, dims="n=5")


def test_a_range_becomes_a_bounded_dim(tmp_path):
    xml = converted(HEADS, tmp_path, dims=["batch=2..", "sequence=1..512"])
    assert str(core().read_model(xml).input().partial_shape) == "[2..,1..512,8]"
    check(HEADS, {"x": noise(2, 7, 8)}, dims={"sequence": (1, 512)})


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        ("total=past+sequence,sequence=1,past=4", "a[4], b[1], mask[5] -> y[5]"),
        ("total=2*past,sequence=past", "a[past], b[past], mask[2*past] -> y[2*past]"),
    ],
)
def test_a_symbol_is_set_from_others_in_any_order(dims, expected):
    assert interface(CACHE, dims=dims) == expected


def test_a_formula_carries_bounds_into_the_file(tmp_path):
    xml = converted(CACHE, tmp_path, dims="past=1..8,total=2*past")
    assert str(core().read_model(xml).input("mask").partial_shape) == "[2..16]"


@pytest.mark.parametrize("dims", ["past=past+1", "past=total,total=2*past", "past=2,total=1-past"])
def test_formulas_that_have_no_answer(dims):
    with pytest.raises(UsageError, match=r"themselves|cannot be -1"):
        TOOLKIT.load(CACHE, dims=dims)


@pytest.mark.parametrize(
    ("shaping", "expected"),
    [
        ({"inputs": "x[2,4]"}, "x[2, 4], bias[3] -> y[2, 3], side[3]"),
        ({"inputs": "bias[1]"}, "x[n, 4], bias[1] -> y[n, 3], side[1]"),
        ({"inputs": "bias,x[?,4]"}, "bias[3], x[n, 4] -> y[n, 3], side[3]"),
        ({"inputs": "[5,4],[3]"}, "x[5, 4], bias[3] -> y[5, 3], side[3]"),
        ({"input_shape": "bias:3;x:2,4"}, "x[2, 4], bias[3] -> y[2, 3], side[3]"),
        ({"outputs": "side,y"}, "x[n, 4], bias[3] -> side[3], y[n, 3]"),
        ({"outputs": "active,hidden"}, "x[n, 4] -> active[n, 3], hidden[n, 3]"),
        ({"outputs": "active", "inputs": "bias"}, "x[n, 4], bias[3] -> active[n, 3]"),
        ({"outputs": "side", "input_shape": "x:1,7"}, "x[1, 7], bias[3] -> side[3]"),
        ({"inputs": "bias,hidden"}, "bias[3], hidden[n, 3] -> y[n, 3], side[3]"),
        ({"inputs": "hidden,active[1,3]", "outputs": "sum"}, "hidden[n, 3], active[1, 3] -> sum[n, 3]"),
        ({"inputs": "hidden", "freeze": "bias=1", "dims": "n=2"}, "hidden[2, 3] -> y[2, 3], side[3]"),
        ({"inputs": "w,x", "outputs": "hidden"}, "w[4, 3], x[n, 4] -> hidden[n, 3]"),
    ],
)
def test_the_interface(shaping, expected):
    assert interface(RESIDUAL, **shaping) == expected


@pytest.mark.parametrize(
    ("model", "shaping", "message"),
    [
        (CACHE, {"dims": "batch=1"}, "no dim 'batch'; its symbols are 'past', 'sequence', 'total'"),
        (CACHE, {"dims": "total=2*pst"}, "no dim 'pst'"),
        (CACHE, {"dims": "past=2,sequence=2,total=5"}, r"node 'masking' \(Mul\).*\[4\] and \[5\]"),
        (CACHE, {"dims": "past=9", "inputs": "a[1..8]"}, "axis 0 of 'a' is 1..8, so it cannot be 9"),
        (RESIDUAL, {"inputs": "x[1,5]"}, r"node 'first' \(MatMul\).*5 against 4"),
        (RESIDUAL, {"inputs": "x{i32}"}, "'x' is float32, not int32"),
        (RESIDUAL, {"inputs": "[1,4]"}, "one for each input, 'x', 'bias'"),
        (RESIDUAL, {"input_shape": "z:1"}, "no input 'z'; its inputs are 'x', 'bias'"),
        (RESIDUAL, {"outputs": "hiden"}, "no tensor 'hiden'; the nearest .*'hidden'"),
        (RESIDUAL, {"outputs": "act"}, "'act' is a node, not a tensor; it makes 'active'"),
        (RESIDUAL, {"inputs": "active,bias"}, "leaves 'x' unfed.*node 'first'"),
        (RESIDUAL, {"inputs": "hidden,sum,bias"}, "no output depends on 'hidden'"),
        (RESIDUAL, {"inputs": "sum,x", "outputs": "hidden"}, "no output depends on 'sum'"),
        (RESIDUAL, {"freeze": "hidden=1"}, "no input 'hidden'"),
        (RESIDUAL, {"freeze": "bias=[1,2]"}, r"the value has the shape \[2\]"),
        (RESIDUAL, {"freeze": "x=0"}, "only a fixed shape"),
        (RESIDUAL, {"freeze": "bias=1e60"}, "float32 cannot hold"),
        (RATES, {"freeze": "sr=0.5"}, "int64 cannot hold 0.5"),
        (RATES, {"freeze": {"sr": 2**63}}, "int64 cannot hold"),
        (RATES, {"freeze": 'sr="high"'}, "the value is string"),
        (RATES, {"outputs": "p"}, "'p' lies in a subgraph"),
    ],
)
def test_what_does_not_fit_the_model_is_named(model, shaping, message, tmp_path):
    with pytest.raises(InvalidModelError, match=message):
        converted(model, tmp_path, **shaping)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("rate", "kept"), [(16000, "Sin"), (8000, "Cos")])
def test_freezing_leaves_one_branch(rate, kept, tmp_path):
    xml = converted(RATES, tmp_path, freeze={"sr": rate})
    assert layer_types(xml) == ["Parameter", kept, "Result"]
    assert_same(run_ir(xml, {"x": noise(3)}), run_onnx(RATES, {"x": noise(3), "sr": rate}))


@pytest.mark.parametrize("via", FORMATS)
def test_one_number_fills_a_frozen_input_whose_dims_are_bound(via):
    expected = run_onnx(RESIDUAL, {"x": np.full((2, 4), 0.5, np.float32), "bias": noise(3)})
    check(RESIDUAL, {"bias": noise(3)}, expected=expected, freeze="x=0.5", dims="n=2", via=via)


@pytest.mark.parametrize("via", FORMATS)
def test_two_halves_run_in_turn_match_the_whole(via):
    feed = {"x": noise(2, 4), "bias": noise(3)}
    (hidden,) = run_converted(RESIDUAL, {"x": feed["x"]}, outputs="hidden", via=via)
    rest = {"hidden": hidden, "bias": feed["bias"]}
    check(RESIDUAL, rest, expected=run_onnx(RESIDUAL, feed), inputs=list(rest), via=via)


def test_a_cut_input_does_not_keep_the_value_that_it_had():
    feed = {"x": noise(1, 3, 8), "target": np.array([1, 3, 4, 2])}
    expected = [feed["x"].reshape(1, 3, 4, 2)]
    check(HEADS, feed, expected=expected, inputs="x[1,3,8],target", outputs="split")


def test_an_unknown_op_is_cut_away():
    nodes = [
        helper.make_node("Decode", ["x"], ["t"], domain="com.acme"),
        helper.make_node("Neg", ["t"], ["y"]),
    ]
    model = make_model(nodes, {"x": np.zeros(9, np.uint8)}, ["y"])
    with pytest.raises(InvalidModelError, match="the element type of 't' is not known"):
        TOOLKIT.load(model, inputs="t[3]")
    check(model, {"t": noise(3)}, expected=[-noise(3)], inputs="t[3]{f32}")


def test_a_subgraph_captures_the_cut_input():
    feed = {"x": noise(3), "is_wide": False}
    check(RATES, feed, expected=[np.cos(feed["x"])], inputs="x,is_wide")


def test_odd_names(tmp_path):
    names = ["in:0", "a, b[1]", "model/Relu;x:0", "out"]
    nodes = [helper.make_node("Neg", names[k : k + 1], [names[k + 1]]) for k in range(3)]
    model = make_model(nodes, {"in:0": noise(2)}, ["out"])
    assert interface(model, input_shape="in:0:5", outputs="a, b[1],out") == "in:0[5] -> a, b[1][5], out[5]"
    xml = converted(model, tmp_path, inputs="a, b[1][7]", outputs=names[2])
    assert_same(run_ir(xml, {names[1]: noise(7)}), [-noise(7)])


def test_a_model_read_from_air_takes_the_same_options(tmp_path):
    TOOLKIT.convert(RESIDUAL, tmp_path / "m.air")
    shaping = {"dims": "n=2", "inputs": "hidden", "outputs": "y", "freeze": "bias=[1,2,3]"}
    assert interface(tmp_path / "m.air", **shaping) == "hidden[2, 3] -> y[2, 3]"
    hidden = noise(2, 3)
    expected = np.maximum(hidden, 0) + hidden + np.float32([1, 2, 3])
    check(tmp_path / "m.air", {"hidden": hidden}, expected=[expected], **shaping)
