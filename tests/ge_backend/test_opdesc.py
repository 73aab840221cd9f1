"""Ops, their ports, and the ways to their weights."""

from pathlib import Path

import numpy as np
import pytest

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Tensor
from graphferry_ge.opdesc import (
    ComputeGraph,
    GeModel,
    OpDescBuilder,
    QuantizeCalculation,
    QuantizeFactor,
    QuantizeParameters,
    TensorDesc,
    add_constant,
    clear_weights,
    constant_inputs,
    get_quantize_factor,
    get_weights,
    has_quantize_factor,
    load,
    non_constant_inputs,
    save,
    set_quantize_factor,
    set_weights,
)
from support.ge import add_const, add_data, add_op, desc_of, finish, floats, run_graph, scaled_graph

ONE = floats([1])
DESC = desc_of(ONE)


def tensor(*values):
    return Tensor.of(floats(values))


def weights(op):
    return [weight.numpy().tolist() for weight in get_weights(op)]


def names(items):
    return [item.name for item in items]


def node(graph, name, op_type, *sources, **attributes):
    builder = OpDescBuilder(name, op_type).dynamic_input("x", sources).output("y", DESC)
    return graph.add(builder.attributes(**attributes).build())


@pytest.fixture
def graph():
    return ComputeGraph("main")


@pytest.fixture
def layer(graph):
    """Its inputs: a Data, the constant [2], nothing, and the constant [3]."""
    x, a, b = add_data(graph, "x", ONE), add_const(graph, "a", 2 * ONE), add_const(graph, "b", 3 * ONE)
    return node(graph, "layer", "Any", x, a, TensorDesc(), b)


def test_the_builder_names_ports_in_order():
    builder = OpDescBuilder("op", "Any").input("a", DESC).dynamic_input("x", 2).optional_input("b")
    op = builder.output("first", DESC).dynamic_output("y", [DESC, DESC]).attributes(N=2).build()
    assert [(port.name, port.optional) for port in op.inputs] == [
        ("a", False), ("x0", False), ("x1", False), ("b", True),
    ]  # fmt: skip
    assert names(op.outputs) == ["first", "y0", "y1"]
    assert (op.input("a").desc, op.output("y1").index, op.attributes) == (DESC, 2, {"N": 2})
    with pytest.raises(InvalidModelError, match="no input 'c'"):
        op.input("c")
    with pytest.raises(InvalidModelError, match="declares 'x1' twice"):
        builder.input("x1")


def test_a_subgraph_is_bound_by_name():
    op, body = OpDescBuilder("op", "If").subgraph("then").subgraph("else").build(), ComputeGraph("body")
    op.bind_subgraph("else", body)
    assert (op.subgraphs, body.parent) == ({"then": None, "else": body}, op)
    with pytest.raises(InvalidModelError, match="no subgraph 'other'"):
        op.bind_subgraph("other", ComputeGraph("more"))
    with pytest.raises(InvalidModelError, match="already belongs"):
        op.bind_subgraph("then", body)


def test_a_graph_refuses_a_repeated_name_and_the_removal_of_what_is_read(graph, layer):
    with pytest.raises(InvalidModelError, match="two ops named 'a'"):
        add_const(graph, "a", ONE)
    with pytest.raises(InvalidModelError, match="still in use"):
        graph.remove(graph["a"])
    graph.remove(layer)
    graph.remove(graph["a"])
    assert names(graph) == ["x", "b"]


def test_inputs_are_told_apart(graph, layer):
    assert constant_inputs(layer) == {1: graph["a"], 3: graph["b"]}
    assert non_constant_inputs(layer) == {0: DESC}
    assert weights(layer) == [[2], [3]]
    assert weights(graph["a"]) == [[2]]
    assert weights(graph["x"]) == []


def test_descriptors_are_dropped(graph, layer):
    layer.remove_unconnected_inputs()
    assert names(layer.inputs) == ["x0", "x1", "x3"]
    layer.remove_input(1)
    assert (names(layer.inputs), graph["a"].output().readers) == (["x0", "x3"], 0)
    second = layer.add_output("z", DESC)
    layer.remove_output("y")
    assert (layer.outputs, second.index) == ([second], 0)
    with pytest.raises(InvalidModelError, match="still in use"):
        graph["b"].remove_output(0)


def test_weights_are_found_through_the_data_of_nested_branches(graph):
    sources = [add_data(graph, "x", ONE), add_const(graph, "w", 5 * ONE)]
    for depth in range(2):
        owner = add_op(graph, "choice", "If", [DESC], cond=sources[0], input=sources)
        owner.bind_subgraph("then_branch", graph := ComputeGraph(f"branch{depth}"))
        sources = [add_data(graph, f"in{k}", ONE, k, _parent_node_index=k + 1) for k in range(2)]
    reader = node(graph, "reader", "Any", *sources)
    assert (list(constant_inputs(reader)), weights(reader), weights(graph["in1"])) == ([1], [[5]], [[5]])


def test_what_a_while_changes_is_not_a_weight(graph):
    loop = add_op(graph, "loop", "While", [DESC] * 2, input=[add_const(graph, k, ONE) for k in "ab"])
    loop.bind_subgraph("body", body := ComputeGraph("body"))
    changed, kept = (add_data(body, f"in{k}", ONE, k, _parent_node_index=k) for k in range(2))
    total = node(body, "total", "Add", changed, kept)
    finish(body, total.output(), kept)
    assert constant_inputs(total) == {1: graph["b"]}


@pytest.mark.parametrize("kind", ["Enter", "RefEnter"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_weights_pass_a_constant_enter(graph, kind, is_constant):
    enter = node(graph, "enter", kind, add_const(graph, "w", ONE), is_constant=is_constant)
    assert weights(node(graph, "reader", "Any", enter.output())) == ([[1]] if is_constant else [])


def test_a_placeholder_stands_for_its_parent(graph):
    holder = node(graph, "holder", "PlaceHolder")
    reader = node(graph, "reader", "Any", holder.output())
    assert weights(reader) == []
    holder.stands_for = add_const(ComputeGraph("parent"), "w", 4 * ONE).op
    assert weights(reader) == weights(holder) == [[4]]
    holder.stands_for = holder
    assert weights(reader) == []


@pytest.mark.parametrize(("reader", "expected"), [("MatMul", [[1]]), ("Add", [])])
def test_only_a_matmul_looks_through_a_switch(graph, reader, expected):
    switch = node(graph, "switch", "Switch", add_const(graph, "w", ONE), add_data(graph, "which", ONE))
    assert weights(node(graph, "reader", reader, switch.output())) == expected


def test_a_const_takes_exactly_one_weight(graph, layer):
    set_weights(graph["a"], [tensor(7, 8)])
    assert (weights(layer), layer.input(1).desc.shape) == ([[7, 8], [3]], (2,))
    for wrong in [], [tensor(1), tensor(2)], {1: tensor(1)}:
        with pytest.raises(InvalidModelError, match="exactly one"):
            set_weights(graph["a"], wrong)


def test_a_list_fills_constants_then_free_inputs_then_new_ones(graph, layer):
    set_weights(layer, [tensor(10), tensor(20), tensor(30), tensor(40)])
    assert weights(layer) == [[10], [30], [20], [40]]
    assert names(graph) == ["x", "a", "b", "layer", "layer_const_2", "layer_const_4"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([tensor(9)], "2 constant inputs, but got 1"),
        ({1: tensor(9), 0: tensor(9)}, "not a constant"),
        ({1: tensor(9), 5: tensor(9)}, "no input 5"),
        ({-1: tensor(9)}, "no input -1"),
    ],
)
def test_a_refused_setting_changes_nothing(layer, given, message):
    with pytest.raises(InvalidModelError, match=message):
        set_weights(layer, given)
    assert weights(layer) == [[2], [3]]


def test_a_shared_const_stays_as_it_is_for_its_other_reader(graph, layer):
    other = node(graph, "other", "Any", graph["a"].output(), graph["b"].output())
    set_weights(layer, {1: tensor(9)})
    assert (weights(layer), weights(other)) == ([[9], [3]], [[2], [3]])
    clear_weights(layer)
    assert (weights(layer), weights(other)) == ([], [[2], [3]])
    assert names(graph) == ["x", "a", "b", "layer", "other"]
    assert [port.desc for port in layer.inputs] == [DESC, *[TensorDesc()] * 3]


def test_a_constant_is_added_to_a_free_input_under_a_new_name(graph, layer):
    add_const(graph, "layer_const_2", ONE)
    assert add_constant(layer, "x2", Tensor.of(np.int32([1, 2]))).name == "layer_const_2_1"
    assert layer.input(2).desc == TensorDesc(ElementType.INT32, (2,))
    with pytest.raises(InvalidModelError, match="already connected"):
        add_constant(layer, 0, tensor(1))


def test_an_edited_weight_is_what_the_model_computes_with(tmp_path):
    save(GeModel(scaled_graph(floats([1, 2]))), tmp_path / "first.air")
    graph = load(tmp_path / "first.air").graph
    set_weights(graph["product"], [tensor(10, 100)])
    assert run_graph(graph, tmp_path, x=floats([3, 4]))[0].tolist() == [30, 400]


def test_the_quantize_factor_survives_a_file(tmp_path):
    graph = scaled_graph(ONE)
    factor = QuantizeFactor(
        quantize_algo=1,
        dequantize_param=QuantizeParameters(scale_mode=1, scale_value=b"\0\xff", offset_pad_offset=-3),
        quantizecalc_param=QuantizeCalculation(offsetw=b"w", scaledreq_offset=64),
    )
    set_quantize_factor(graph["product"], factor)
    save(GeModel(graph), tmp_path / "m.air")
    graph = load(tmp_path / "m.air").graph
    assert [has_quantize_factor(graph[name]) for name in ("product", "w")] == [True, False]
    assert get_quantize_factor(graph["product"]) == factor
    with pytest.raises(InvalidModelError, match="has no quantize_factor"):
        get_quantize_factor(graph["w"])


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = Path(__file__).parents[2] / "docs/graphengine.md"
    monkeypatch.chdir(tmp_path)
    exec(manual.read_text("utf-8").split("```python")[-1].split("```")[0], {})
    assert weights(load("doubled.air").graph["add"]) == [[2, 4, 6]]


def test_unused_outputs_are_dropped_and_the_readers_follow():
    source = OpDescBuilder("source", "Any").dynamic_output("y", 4).build()
    reader = OpDescBuilder("reader", "Any").input("a", source.output(3)).input("b", source.output(1)).build()
    source.remove_unused_outputs()
    assert [port.name for port in source.outputs] == ["y1", "y3"]
    assert [port.source.index for port in reader.inputs] == [1, 0]
