"""Whole models: their interface, their weights, and the backend's options."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper

from graphferry import Toolkit, hookimpl
from graphferry.errors import GraphferryError
from graphferry.graph import ElementType, bounds, source_names
from graphferry.opset import Lowerings
from graphferry_ge.opdesc import get_weights, load
from support import TOOLKIT, check, make_model, noise, parse
from support.ge import exported, types_in

WEIGHT = noise(64, 48)
DENSE = "dense (float[batch, 64] x) => (float[batch, 48] y) { [layer] h = MatMul(x, w)  [act] y = Relu(h) }"


def test_names_order_and_metadata_survive(tmp_path):
    nodes = [
        helper.make_node("Sub", ["z:1", "a"], ["inner"], name="a"),
        helper.make_node("Neg", ["inner"], ["résultat"], name="a"),
        helper.make_node("Identity", ["résultat"], ["twin"]),
    ]
    feed = {"z:1": noise(2, 3), "unused": noise(1), "a": noise(3)}
    model = make_model(nodes, feed, ["twin", "a", "résultat"], shapes={"z:1": ["batch", None]})
    helper.set_model_props(model, {"author": "é", "empty": ""})
    TOOLKIT.convert(model, tmp_path / "m.air")
    back = TOOLKIT.load(tmp_path / "m.air")
    assert [value.name for value in back.graph.inputs] == list(feed)
    assert back.graph.output_names == ["twin", "a", "résultat"]
    assert str(back.graph.inputs[0].fact) == "float32[batch, ?]"
    assert back.metadata == {"author": "é", "empty": ""}
    first = next(iter(back.graph))
    assert (first.op, first.outputs[0].name, source_names(first)) == ("Sub", "inner", ["a"])
    y = feed["a"] - feed["z:1"]
    check(model, feed, expected=[y, feed["a"], y], via=".air")


def test_the_bounds_of_a_dim_are_ges_shape_range(tmp_path):
    graph = exported(parse(DENSE, w=WEIGHT), tmp_path, dims={"batch": "1..8"})
    assert dict(graph["x"].input("x").desc.attributes)["shape_range"] == ((1, 8), (64, 64))
    assert bounds(TOOLKIT.load(tmp_path / "model.air").graph.inputs[0].shape[0]) == (1, 8)


@pytest.mark.parametrize(("shape", "kind"), [([2, 0], "an empty tensor"), ([1] * 9, "more than 8 axes")])
def test_shapes_that_the_compiler_may_refuse_are_named(tmp_path, shape, kind):
    model = make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": np.zeros(shape, np.float32)}, ["y"])
    (warning,) = TOOLKIT.convert(model, tmp_path / "m.air").warnings
    assert warning.startswith("op 'x' (Data) gives")
    assert kind in warning


def test_compression_stores_halves_behind_a_cast(tmp_path):
    model = parse(DENSE, w=WEIGHT)
    graph = exported(model, tmp_path, compress_to_fp16=True)
    assert types_in(graph) == ["Cast", "MatMulV2", "Relu"]
    np.testing.assert_array_equal(get_weights(graph["w"])[0].numpy(), WEIGHT.astype(np.float16))
    check(model, {"x": noise(2, 64)}, via=".air", compress_to_fp16=True, atol=0.02)


def test_the_options_add_side_files_and_a_dump(tmp_path):
    options = {"external_weights": "true", "text_dump": "true"}
    report = TOOLKIT.convert(parse(DENSE, w=WEIGHT), tmp_path / "m.air", options=options)
    files = [file.relative_to(tmp_path).as_posix() for file in report.files]
    assert sorted(files) == ["air_weight/m/Const_0_file", "m.air", "m.air.txt"]
    x = noise(2, 64)
    for source in "m.air", "m.air.txt":
        check(tmp_path / source, {"x": x}, expected=[np.maximum(x @ WEIGHT, 0)])


def test_a_table_that_is_also_transposed_is_stored_once(tmp_path):
    text = """g (int64[b, t] ids) => (float[b, t, 512] y) {
        h = Gather(table, ids)  turned = Transpose(table)  y = MatMul(h, turned) }"""
    graph = exported(model := parse(text, table=noise(512, 128)), tmp_path)
    assert sum(get_weights(op)[0].size > 1 for op in graph if op.type == "Const") == 1
    check(model, {"ids": np.int64([[3, 1]])}, via=".air", atol=1e-4)


def test_weights_are_streamed_in_both_directions(tmp_path):
    weight = np.ones((4096, 2048), np.float32)
    onnx.save(
        parse("g (float[1, 4096] x) => (float[1, 2048] y) { y = MatMul(x, w) }", w=weight),
        tmp_path / "m.onnx",
    )
    tracemalloc.start()
    try:
        TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.air")
        TOOLKIT.convert(tmp_path / "m.air", tmp_path / "again.air")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes / 2 < (tmp_path / "again.air").stat().st_size


def with_lowering(op, rule):
    lowers = Lowerings()
    lowers(op)(rule)

    class Plugin:
        @hookimpl
        def graphferry_lowerings(self, backend):
            return [lowers] if backend == "ge" else None

    return Toolkit([Plugin()])


def by_hand(ge, x):
    """As a plugin had to write it when nothing was fitted: with its own casts, constants and types."""
    wide = ge.Cast(x, dst_type=3, out=ElementType.INT32)
    zero = ge.scalar(0, like=wide)
    return ge.Cast(
        ge.SelectV2(ge.Less(wide, zero, out=ElementType.BOOL), zero, wide, out=wide.type), dst_type=2
    )


@pytest.mark.parametrize(
    ("rule", "types"),
    [
        (lambda ge, x: ge.Maximum(x, 0), "Cast Maximum Cast"),
        (lambda ge, x: ge.Mul(ge.SelectV2(ge.Less(x, 0), 0, x), 1), "Less SelectV2 Mul"),
        (by_hand, "Cast Less SelectV2 Cast"),
    ],
)
def test_a_plugins_operands_are_fitted_to_the_prototype(tmp_path, rule, types):
    toolkit, model = with_lowering("Relu", rule), parse("g (int8[n] x) => (int8[n] y) { y = Relu(x) }")
    toolkit.convert(model, tmp_path / "m.air")
    graph = load(tmp_path / "m.air").graph
    assert types_in(graph) == types.split()
    assert list(graph)[-1].input(0).desc[:2] == (ElementType.INT8, (-1,))
    check(tmp_path / "m.air", {"x": np.int8([-3, 4])}, expected=[np.int8([0, 4])])


@pytest.mark.parametrize("prototype", ["Swoosh | x:T | y:T | beta:float=1 gamma:int=3 | f32", None])
def test_a_plugin_lowers_to_an_op_whose_prototype_it_brings(tmp_path, prototype):
    toolkit = with_lowering("Relu", lambda ge, x: ge.Swoosh(x, beta=2, prototype=prototype))
    model = parse(DENSE, w=WEIGHT)
    if prototype is None:
        with pytest.raises(GraphferryError, match="no known prototype"):
            toolkit.convert(model, tmp_path / "m.air")
        return
    toolkit.convert(model, tmp_path / "m.air")
    op = load(tmp_path / "m.air").graph["act"]
    assert (op.type, repr(op.attributes)) == ("Swoosh", "{'beta': 2.0, 'gamma': 3}")
    assert op.output("y").desc[:2] == (ElementType.FLOAT, (-1, 48))
