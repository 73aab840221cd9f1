"""Awkward models whose cost must grow in step with their size. Work is counted here, never timed."""

import numpy as np
import onnx
import pytest

from graphferry.graph import Node, SourceFile
from graphferry.opset._rules import Rule
from support import TOOLKIT, check, layer_types, noise, parse


def listed(form, count, separator=" "):
    return separator.join(form.format(k, k + 1) for k in range(count))


@pytest.fixture
def calls(monkeypatch):
    """The kind and the op of each rule that is called."""
    seen, call = [], Rule.call
    monkeypatch.setattr(
        Rule, "call", lambda rule, *rest: (seen.append((rule.kind, rule.op)), call(rule, *rest))[1]
    )
    return seen


def test_products_that_many_constants_are_cut_from_are_computed_once(calls):
    steps = listed(
        "a{0} = Gather(c, i{0})  b{0} = Gather(s, i{0})  p{0} = Mul(y{0}, a{0})  y{1} = Add(p{0}, b{0})", 20
    )
    weights = {"w": noise(640, 600) / 25, "u": noise(600, 2048), "v": noise(600, 2048, seed=1)}
    places = {f"i{k}": np.int64(7 * k) for k in range(20)}
    model = parse(
        f"g (float[2048] y0) => (y20) {{ c = MatMul(w, u)  s = MatMul(w, v) {steps} }}", **weights, **places
    )
    check(model, {"y0": noise(2048)}, rtol=1e-2, atol=1e-2)
    assert calls.count(("evaluation", "MatMul")) == 2


@pytest.mark.parametrize("weights", [None, "fp16"])
def test_a_constant_that_is_made_from_the_one_before_starts_from_it(calls, weights):
    steps = listed("x{1} = Neg(x{0})  y{1} = Add(y{0}, x{1})", 101)
    model = parse(f"g (float[2048] y0) => (y101) {{ {steps} }}", x0=noise(2048))
    check(model, {"y0": noise(2048, seed=1)}, atol=1e-2, weights=weights)
    assert calls.count(("evaluation", "Neg")) < 6 * 101


def test_constants_whose_routes_double_are_left_to_the_runtime(calls, tmp_path):
    steps = listed("a{0} = Slice(x{0}, zero, last)  b{0} = Slice(x{0}, one, end)  x{1} = Max(a{0}, b{0})", 14)
    limits = {name: np.int64([k]) for name, k in {"zero": 0, "last": -1, "one": 1, "end": 4096}.items()}
    model = parse(f"g (float[1] x) => (y) {{ {steps} y = Add(x, x14) }}", x0=noise(4096), **limits)
    check(model, {"x": noise(1)})
    assert calls.count(("evaluation", "Max")) < 1000
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert 0 < list(layer_types(tmp_path / "m.xml")).count("Maximum") < 14


@pytest.mark.parametrize("weights", [None, "int8"])
def test_a_weight_is_not_compared_with_every_table(tmp_path, monkeypatch, weights):
    steps = listed("g{0} = Gather(t{0}, i)  a{0} = Add(x{0}, g{0})  x{1} = MatMul(a{0}, w{0})", 40)
    tables = {f"t{k}": noise(256, 256, seed=k) for k in range(40)}
    matrices = {f"w{k}": noise(256, 256, seed=40 + k) for k in range(39)} | {"w39": tables["t30"].T.copy()}
    model = parse(f"g (int64[n] i, float[n,256] x0) => (x40) {{ {steps} }}", **tables, **matrices)
    onnx.save(model, tmp_path / "m.onnx")
    opened, open_ = [], SourceFile.open
    monkeypatch.setattr(SourceFile, "open", lambda file: (opened.append(file), open_(file))[1])
    report = TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml", weights=weights)
    assert len(opened) < 800
    assert (len(report.weights) if weights else (tmp_path / "m.bin").stat().st_size >> 18) == 79


def test_a_change_that_passes_through_all_states_of_a_loop_settles_soon(calls):
    before, after, finals = (listed(name + "{}", 100, ", ") for name in "aby")
    steps = "b0 = Concat <axis = 0> (a0, x) " + listed("b{1} = Neg(a{0})", 99)
    body = f"step (int64 i, bool c, {before}) => (c, {after}) {{ {steps} }}"
    loop = f'{finals} = Loop(m, "", {listed("x", 100, ", ")}) <body = {body}>'
    model = parse(f"g (float[1,8] x, int64 m) => ({finals}) {{ {loop} }}")
    shapes = [value.shape for value in TOOLKIT.load(model).graph.outputs]
    assert calls.count(("facts", "Neg")) < 25 * 100
    assert all(not isinstance(rows, int) and columns == 8 for rows, columns in shapes)
    assert len({rows for rows, _ in shapes}) == 100
    check(model, {"x": noise(1, 8), "m": np.int64(40)})


def test_a_list_that_is_read_between_edits_is_built_once(monkeypatch, tmp_path):
    grow = listed("e{0} = SequenceAt(s{0}, last)  t{0} = Cos(e{0})  s{1} = SequenceInsert(s{0}, t{0})", 200)
    shrink = "r0 = Identity(s200) " + listed("r{1} = SequenceErase(r{0}, first)", 100)
    nodes = f"s0 = SequenceConstruct(x) {grow} {shrink} y = ConcatFromSequence <axis = 0> (r100)"
    model = parse(f"g (float[n] x) => (y) {{ {nodes} }}", last=np.int64(-1), first=np.int64(0))
    edges, claim = [], Node._claim_inputs
    monkeypatch.setattr(Node, "_claim_inputs", lambda node: (edges.append(len(node.inputs)), claim(node))[1])
    check(model, {"x": noise(3)})
    assert sum(edges) < 4000


def test_all_sequences_that_a_loop_appends_to_become_rows_at_once(calls):
    before, after, finals = (listed(name + "{}", 30, ", ") for name in "abs")
    steps = listed("t{1} = Cos(t{0})  b{0} = SequenceInsert(a{0}, t{1})", 30)
    steps += " next = SequenceInsert(first, t0)"
    body = f"step (int64 i, bool c, first, t0, {before}) => (c, next, t30, {after}, t1) {{ {steps} }}"
    loop = f'whole, last, {finals}, rows = Loop(m, "", one, x, {listed("none", 30, ", ")}) <body = {body}>'
    joins = (
        listed("y{0} = ConcatFromSequence <axis = 0> (s{0})", 30)
        + " y = ConcatFromSequence <axis = 0> (whole)"
    )
    nodes = f"none = SequenceEmpty()  one = SequenceConstruct(x) {loop} {joins}"
    model = parse(f"g (float[2] x, int64 m) => (y, last, rows, {listed('y{}', 30, ', ')}) {{ {nodes} }}")
    check(model, {"x": noise(2), "m": np.int64(3)})
    assert calls.count(("facts", "Cos")) < 20 * 30
