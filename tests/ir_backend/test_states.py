"""States: ports that the IR keeps inside the model, from one run to the next."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from graphferry.cli._convert import command
from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import State
from support import TOOLKIT, core, parse

SUMS = """sums (float[2] x, float[2] sum) => (float[2] y, float[2] next, float[2] first) {
    next = Add(sum, x)
    y = Neg(next)
    first = Mul(x, x)
}"""


def runs(xml, feeds):
    request = core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return [request.infer(feed)[0].tolist() for feed in feeds]


def test_a_state_starts_from_its_initial_output_and_is_carried_on(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "next", "first"),)
    TOOLKIT.save(model, tmp_path / "m.xml")
    written = core().read_model(tmp_path / "m.xml")
    assert [port.any_name for port in written.inputs + written.outputs] == ["x", "y"]
    assert runs(tmp_path / "m.xml", [{"x": np.float32([2, 3])}] * 2) == [[-6, -12], [-8, -15]]


def test_a_state_with_no_initial_output_starts_from_zeros(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "next"),)
    TOOLKIT.save(model, tmp_path / "m.xml")
    assert runs(tmp_path / "m.xml", [{"x": np.float32([2, 3])}] * 2) == [[-2, -3], [-4, -6]]


def test_a_state_must_name_ports_of_the_model(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "nxt"),)
    with pytest.raises(InvalidModelError, match="nxt"):
        TOOLKIT.save(model, tmp_path / "m.xml")


RECURRENT = """g (float[n,2] x, float[1,m,2] h, float[n,p] seen)
    => (float[1,n,2] y, float[1,n,2] g, float[n,q] all) {
    g = Add(h, x)
    all = Concat<axis = 1>(seen, x)
    sum = ReduceSum(all)
    y = Add(g, sum)
}"""


@pytest.mark.parametrize("pairs", [["h=g,seen=all"], ["h = g; seen=all,"], ["h=g", "--stateful", "seen=all"]])
def test_pairs_are_named_on_the_command_line(pairs, tmp_path):
    onnx.save(parse(RECURRENT), source := tmp_path / "m.onnx")
    assert CliRunner().invoke(command, [str(source), "--stateful", *pairs, str(tmp_path)]).exit_code == 0
    assert runs(tmp_path / "m.xml", [{"x": np.float32([[1, 2], [0, 0]])}] * 2) == [
        [[[4, 5], [3, 3]]],
        [[[8, 10], [6, 6]]],
    ]


def test_the_bare_flag_finds_caches_and_takes_no_path(tmp_path):
    onnx.save(parse(RECURRENT), source := tmp_path / "m.onnx")
    assert CliRunner().invoke(command, ["--stateful", str(source), str(tmp_path)]).exit_code == 0
    assert [port.any_name for port in core().read_model(tmp_path / "m.xml").inputs] == ["x", "h"]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("h", "takes pairs"),
        ("k=g", "has no input 'k'"),
        ("h=k", "has no output 'k'"),
        ("h=g,h=y", "names 'h' twice"),
        ("h=all", "cannot be fed from"),
        ("h=g,x=y,seen=all", "no output"),
    ],
)
def test_a_wrong_pair_is_named(pairs, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        TOOLKIT.convert(parse(RECURRENT), tmp_path / "m.xml", options={"stateful": pairs})


def test_a_format_without_state_keeps_the_ports(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "next", "first"),)
    assert "must start as the output 'first'" in TOOLKIT.save(model, tmp_path / "m.air").warnings[0]
    assert TOOLKIT.load(tmp_path / "m.air").graph.output_names == ["y", "next", "first"]


def test_a_first_value_cannot_depend_on_a_state(tmp_path):
    model = TOOLKIT.load(parse(SUMS))
    model.states = (State("sum", "next", "y"),)
    with pytest.raises(InvalidModelError, match="depends on the state 'sum'"):
        TOOLKIT.save(model, tmp_path / "m.xml")


MERGED = """g (float[1,n] x, float[1,e] heard, float[1,p] past, float[1,m] memory, bool[1] has_past)
    => (float y, float[1,q] all, float[1,r] kept) {
    y, all, kept = If(has_past) <
        then_branch = later () => (y1, all1, kept1) <float[1,0] none = {}> {
            all1 = Concat<axis = 1>(past, x)
            kept1 = Identity(none)
            both = Concat<axis = 1>(all1, memory)
            y1 = ReduceSum<keepdims = 0>(both)
        },
        else_branch = first () => (y0, all0, kept0) {
            all0 = Identity(x)
            kept0 = Mul(heard, heard)
            y0 = ReduceMax<keepdims = 0>(kept0)
        }>
}"""


def test_a_merged_model_sets_its_flag_and_keeps_what_only_its_first_run_computes(tmp_path):
    TOOLKIT.convert(parse(MERGED), tmp_path / "m.xml", options={"stateful": True})
    feeds = [{"x": np.float32([[k]]), "heard": np.float32([[k, 3]])} for k in (1, 2, 4)]
    assert runs(tmp_path / "m.xml", feeds) == [9, 1 + 2 + 10, 1 + 2 + 4 + 10]
