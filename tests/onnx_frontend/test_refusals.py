"""Files that contradict themselves, or that ask for too much."""

import re
import tracemalloc

import onnx
import pytest
from onnx import helper

from graphferry.errors import InvalidModelError
from graphferry_onnx._read.limits import MAX_NESTING
from support import TOOLKIT, noise, parse


def graph(nodes, opset=21, **weights):
    return parse(f"g (float[2,3] x, bool c) => (float[?,?] y) {{ {nodes} }}", opset, **weights)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (graph("[first] a = Add(x, y) [second] y = Relu(a)"), "cycle, through 'first', 'second'"),
        (graph("[add] y = Add(x, ghost)"), "'add' .* reads 'ghost', which nothing produces"),
        (graph("a = Relu(x)"), "output 'y' is not defined"),
        (graph("y = Relu(x) y = Neg(x)"), "'y' is defined twice"),
        (graph("y = Gather(x, at)", at=[0, -3]), "index -3 is out of range for an axis of size 2"),
        (graph("y = Relu(x)", opset=99), "opset 99.*upgrade"),
        (graph("[product] y = MatMul(x, w)", w=noise(4, 5)), r"'product'.*\[2, 3\].*\[4, 5\]"),
    ],
)
@pytest.mark.parametrize("suffix", [".xml", ".air"])
def test_an_inconsistent_graph(model, cause, suffix, tmp_path):
    onnx.save(model, path := tmp_path / "m.onnx")
    with pytest.raises(InvalidModelError, match=f"(?s){re.escape(str(path))}.*{cause}") as refusal:
        TOOLKIT.convert(path, tmp_path / "out" / f"m{suffix}")
    assert "export" in str(refusal.value), "it must say what to do"
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = graph("y = MatMul(x, w)", w=noise(3, 2000)).SerializeToString()
    for size in (*range(1, 60), *range(60, len(data), 997), *range(len(data) - 60, len(data))):
        (path := tmp_path / "m.onnx").write_bytes(data[:size])
        with pytest.raises(InvalidModelError, match=r"truncated|imports no opset"):
            TOOLKIT.load(path)


@pytest.mark.parametrize(
    "data", [b"\x08\x07" + b"\xff" * 40, b"\x08\x07\x3a\x03\x0a\x7f\x00", b"\x07\x01\x02"]
)
def test_a_corrupt_file(data, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(InvalidModelError, match="corrupt"):
        TOOLKIT.load(path)


def with_functions(bodies, caller="call"):
    """A model that calls the first of some functions. Each body lists the ops of a chain."""
    model = graph("y = local.F0(x)")
    model.graph.node[0].name = caller
    model.opset_import.append(helper.make_opsetid("local", 1))
    for number, ops in enumerate(bodies):
        nodes = [
            helper.make_node(op, [f"v{k}"], [f"v{k + 1}"], domain="local" if op[0] == "F" else "")
            for k, op in enumerate(ops)
        ]
        function = helper.make_function(
            "local", f"F{number}", ["v0"], [f"v{len(ops)}"], nodes, model.opset_import
        )
        model.functions.append(function)
    return model


def tenfold(levels):
    return [[f"F{k + 1}"] * 10 for k in range(levels - 1)] + [["Relu"] * 10]


def test_functions_expand():
    assert len(TOOLKIT.load(with_functions(tenfold(3))).graph) == 1000


@pytest.mark.parametrize("model", [with_functions(tenfold(12)), with_functions(tenfold(4), "n" * 100_000)])
def test_too_large_an_expansion_is_refused_before_it_is_built(model):
    TOOLKIT.load(with_functions(tenfold(1)))  # So that no import is counted.
    tracemalloc.start()
    try:
        with pytest.raises(InvalidModelError, match="expand to more than"):
            TOOLKIT.load(model)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_a_function_that_calls_itself():
    with pytest.raises(InvalidModelError, match="calls itself"):
        TOOLKIT.load(with_functions([["F1"], ["F0"]]))


def record(field, body):
    size, length = len(body), bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([field << 3 | 2, *length, size]) + body


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 400, 5000])
def test_subgraphs_that_nest_too_deep(depth):
    body = b""
    for _ in range(depth):  # Written by hand: protobuf itself will not go so deep.
        body = record(1, record(5, record(6, body)))
    with pytest.raises(InvalidModelError, match=f"nest more than {MAX_NESTING} deep"):
        TOOLKIT.load(record(7, body))


def nested_loops(depth):
    """Each level's carried value grows, so each needs several rounds of inference."""
    nodes = f"r{depth} = Concat <axis = 0> (x, x)"
    for k in reversed(range(depth)):
        nodes = f"""r{k} = Loop ("", c, x) <body = b (i{k}, c{k}, v{k}) => (c{k}, o{k}) {{
            {nodes} o{k} = Concat <axis = 0> (v{k}, r{k + 1}) }}>"""
    return graph(f"{nodes} y = Identity(r0)")


def test_loops_nest_up_to_their_limit():
    assert TOOLKIT.load(nested_loops(9)).graph.outputs[0].shape[1] == 3
    with pytest.raises(InvalidModelError, match="loops nest too deep"):
        TOOLKIT.load(nested_loops(10))


def nested_ifs(innermost, after):
    """Inference would never end if it ran a failing branch twice at each level."""
    nodes = f"r30 = {innermost}"
    for k in reversed(range(30)):
        last = after.format(inner=k + 1, own=k)
        nodes = f"""k{k} = Constant <value_floats = [1.0, 2.0]> ()
            r{k} = If (c) <then_branch = t () => (t{k}) {{ {nodes} t{k} = {last} }},
            else_branch = e () => (e{k}) {{ e{k} = Neg(x) }}>"""
    return graph(f"{nodes} y = Identity(r0)")


def test_a_malformed_node_under_many_ifs_is_named():
    with pytest.raises(InvalidModelError, match=r"\(Add\): type mismatch"):
        TOOLKIT.load(nested_ifs("Add(x, c)", "Neg(r{inner})"))


def test_many_ifs_may_each_have_a_branch_for_other_shapes(tmp_path):
    report = TOOLKIT.convert(nested_ifs("Neg(x)", "Sum(r{inner}, k{own})"), tmp_path / "m.xml")
    assert report.nodes == 1
    assert "then_branch" in report.warnings[0]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ConstantOfShape(size)",
        "y = Expand(one, size)",
        "y = Tile(one, size)",
        "a = ConstantOfShape(size) b = Add(a, one) y = Transpose(b)",
        "start = Constant <value_float = 0.0> () step = Constant <value_float = 1.0> ()"
        "end = Constant <value_float = 2e9> () y = Range(start, end, step)",
    ],
)
def test_huge_values_are_left_to_run_time(nodes, tmp_path):
    model = graph(nodes, size=[1 << 20, 1 << 20], one=noise(1, 1))
    TOOLKIT.convert(graph("y = Relu(x)"), tmp_path / "m.xml")  # So that no import is counted.
    tracemalloc.start()
    try:
        assert TOOLKIT.convert(model, tmp_path / "m.xml").nbytes < 10_000
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ('y = Clip <min = "low"> (x)', "attribute min cannot be 'low'"),
        ('y = Upsample(x, "")', "needs the input"),
    ],
)
def test_a_malformed_old_op_is_the_fault_of_the_model(nodes, cause):
    with pytest.raises(InvalidModelError, match=cause):
        TOOLKIT.load(graph(nodes, opset=9))
