import logging

import numpy as np
import pytest

from graphferry import Toolkit, hookimpl
from graphferry.errors import PluginError, UsageError
from graphferry.plugin import Backend, Option, Pass, PassContext
from graphferry.rewrite import Pattern, Rewrites, Unsupported
from support import TOOLKIT, check, noise, parse

CONSTANTS = {"one": np.float32(1), "ones": np.ones(4, np.float32), "deep": np.ones((1, 1, 1), np.float32)}


def model_of(nodes):
    return parse(f"g (float[2,4] x, float[2,4] z) => (y) {{ {nodes} }}", last=[1], **CONSTANTS)


def toolkit_with(*passes, backends=()):
    class Plugin:
        @hookimpl
        def graphferry_passes(self):
            return passes

        @hookimpl
        def graphferry_backends(self):
            return backends

    return Toolkit([Plugin()])


@pytest.mark.parametrize(
    ("pattern", "fitting", "other"),
    [
        (lambda p, a: p.Add(a, 1), "y = Add (one, x)", "y = Add (x, z)"),
        (lambda p, a: p.Sub(a, 1), "y = Sub (x, one)", "y = Sub (one, x)"),
        (lambda p, a: p.Add(a, 1), "y = Add (x, ones)", "y = Add (x, deep)"),
        (lambda p, a: p.Mul(a, p.Neg(a)), "n = Neg (x)  y = Mul (n, x)", "n = Neg (z)  y = Mul (n, x)"),
        (lambda p, a: p.Softmax(a), "y = Softmax <axis = -1> (x)", "y = Softmax <axis = 0> (x)"),
        (lambda p, a: p.Softmax(a, ...), "y = Softmax <axis = 0> (x)", "y = Neg (x)"),
        (lambda p, a: p.Elu(a, alpha=0.1), "y = Elu <alpha = 0.1> (x)", "y = Elu (x)"),
        (lambda p, a: p.ReduceSum(a), "y = ReduceSum (x)", "y = ReduceSum (x, last)"),
        (lambda p, a: p.ReduceSum(a, p.either(None, [0])), "y = ReduceSum (x)", "y = ReduceSum (x, last)"),
        (lambda p, a: p.ReduceSum(a, [1]), "y = ReduceSum (x, last)", "y = ReduceSum (x)"),
        (lambda p, a: p.Abs(p.optional(p.Neg(p.Exp(a)))), "e = Exp (x)  y = Abs (e)", "y = Abs (x)"),
        (
            lambda p, a: p.through(["Neg", "Abs"], p.Exp(a)),
            "e = Exp (x)  n = Neg (e)  y = Abs (n)",
            "e = Exp (x)  n = Sin (e)  y = Abs (n)",
        ),
        (
            lambda p, a: p.Split(a, ...)[1],
            "s, y = Split <num_outputs = 2> (x)",
            "y, s = Split <num_outputs = 2> (x)",
        ),
    ],
)
def test_what_a_pattern_matches(pattern, fitting, other):
    good, bad = (TOOLKIT.load(model_of(nodes)).graph for nodes in (fitting, other))
    assert Pattern(pattern).match(good.outputs[0]).bindings == {"a": good.inputs[0]}
    assert Pattern(pattern).match(bad.outputs[0]) is None


def test_variables_stand_for_attributes_and_inner_values():
    graph = TOOLKIT.load(model_of("n = Neg (x)  y = Softmax <axis = 0> (n)")).graph
    pattern = Pattern(lambda p, a, inner, axis: p.Softmax(p.bind(inner, p.Neg(a)), axis=axis))
    assert pattern.match(graph.outputs[0]).bindings == {
        "axis": 0,
        "inner": graph.value("n"),
        "a": graph.inputs[0],
    }


def test_a_rule_that_declines_or_changes_the_shape_leaves_the_graph_alone(caplog):
    rules, model = Rewrites(), TOOLKIT.load(model_of("y = Neg (x)"))

    @rules.replaces(lambda p, a: p.Neg(a))
    def unwilling(op, a):
        op.Abs(a)
        raise Unsupported("not today")

    rules.replaces(lambda p, a: p.Neg(a))(lambda op, a: op.Transpose(a))
    before = str(model.graph)
    with caplog.at_level(logging.DEBUG, "graphferry"):
        assert rules(model, PassContext(TOOLKIT._registry.ops(), print)) is False
    assert str(model.graph) == before
    assert "not today" in caplog.text
    assert "would give float32[4, 2]" in caplog.text


def test_a_pattern_must_end_in_an_op():
    with pytest.raises(PluginError, match="must end in an op"):
        Rewrites().replaces(lambda p, a: a)


@pytest.mark.parametrize("is_on", [False, True])
def test_a_pass_is_switched_by_its_option_and_counted(is_on, tmp_path):
    rules, texts = Rewrites(), []

    @rules.replaces(lambda p, a: p.Div(a, p.Add(p.Abs(a), 1)))
    def fuse_softsign(op, a, *, context):
        return op.Softsign(a) if context.options["softsign"] else None

    toolkit = toolkit_with(Pass("fuse", "simplified", rules, options=[Option("softsign", False, "")]))
    model, options = (
        model_of("s = Abs (x)  d = Add (one, s)  q = Div (x, d)  y = Add (q, s)"),
        {"softsign": is_on},
    )
    report = toolkit.convert(
        model, tmp_path / "m.xml", options=options, after_pass={"fuse": lambda g: texts.append(str(g))}
    )
    assert report.rewrites == ({"fuse-softsign": 1} if is_on else {})
    assert ("  q: float32[2, 4] = Softsign(x)" in texts[0].splitlines()) == is_on
    check(model, {"x": noise(2, 4), "z": noise(2, 4)}, toolkit=toolkit, options=options)


def test_an_unknown_pass_or_choice_is_refused_with_those_that_exist(tmp_path):
    with pytest.raises(UsageError, match=r"no pass is named 'simple'.*simplify"):
        TOOLKIT.convert(model_of("y = Neg (x)"), tmp_path / "m.xml", after_pass={"simple": print})
    with pytest.raises(UsageError, match="one of CPU, GPU, NPU"):
        TOOLKIT.convert(model_of("y = Neg (x)"), tmp_path / "m.xml", options={"device": "TPU"})


def test_a_backend_that_does_not_ask_for_tied_weights_gets_valid_products(tmp_path):
    def write(model, export):
        export.open(export.path).write(str(model.graph).encode())

    model = parse("g (float[1,2,256] x) => (y) { t = Transpose (w)  y = MatMul (x, t) }", w=noise(256, 256))
    toolkit_with(backends=[Backend("text", [".text"], write, lowers=False)]).convert(
        model, tmp_path / "m.text"
    )
    assert "= MatMul(x, t)" in (tmp_path / "m.text").read_text()


def test_a_graph_prints_its_constants_and_subgraphs():
    text = """g (bool c, float[n] x) => (y) {
        y = If (c) <then_branch = a () => (p) { p = Add (x, k) },
                    else_branch = b () => (q) { q = Neg (x) }> }"""
    lines = str(TOOLKIT.load(parse(text, k=np.float32(2))).graph).splitlines()
    assert lines[:2] == ["graph g(c: bool[], x: float32[n]):", "  k: float32[] = 2.0"]
    assert [line.split(" = ")[1][:3] for line in lines if line.startswith("      ") and " = " in line] == [
        "Add",
        "Neg",
    ]
    assert lines[-1] == "  return y"
