"""What each hook lets a plugin do, and that a fault inside a plugin names it."""

import numpy as np
import pytest

from graphferry import OpRules, Toolkit, hookimpl
from graphferry.errors import InvalidModelError, PluginError, Unsupported, UnsupportedModelError
from graphferry.opset import Lowerings
from graphferry.plugin import Backend, Frontend, Pass
from graphferry.postponed import ConstantData
from support import check, layer_types, noise, parse

X, W = noise(2, 4), noise(4)
MODEL = parse("g (float[n,4] x) => (y) { a = Add(x, w)  y = Relu(a) }", w=W)
CUSTOM = parse(
    '<ir_version: 10, opset_import: ["": 21, "acme": 1]> g (float[n,4] x) => (y) { y = acme.Op(x) }'
)


def plugin(name="Mine", **hooks):
    """A plugin whose registering hooks return the given lists."""
    marked = {
        f"graphferry_{hook}": hookimpl(lambda self, *, found=found: found) for hook, found in hooks.items()
    }
    return type(name, (), marked)()


def resolver(function, name="Mine", **marks):
    return type(name, (), {"resolve_constant": staticmethod(hookimpl(**marks)(function))})()


def wrapper(change, name="Mine"):
    def resolve_constant():
        return change((yield))

    return resolver(resolve_constant, name, wrapper=True)


def decomposing(function, name="Mine"):
    rules = OpRules()
    rules.decomposes("acme.Op")(function)
    return plugin(name, ops=[rules])


def boom(*arguments):
    raise ValueError("boom")


def failing_pieces(data):
    yield b"1234"
    boom()


def test_a_custom_op_is_refused_until_a_plugin_defines_it(tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"acme\.Op"):
        Toolkit().convert(CUSTOM, tmp_path / "m.xml")
    check(CUSTOM, {"x": X}, expected=[X * 3], toolkit=Toolkit([decomposing(lambda op, x: op.Mul(x, 3))]))


def test_the_later_of_two_definitions_wins():
    first, second = decomposing(lambda op, x: op.Neg(x), "A"), decomposing(lambda op, x: op.Abs(x), "B")
    check(CUSTOM, {"x": X}, expected=[abs(X)], toolkit=Toolkit([first, second]))
    check(CUSTOM, {"x": X}, expected=[-X], toolkit=Toolkit([second, first]))


@pytest.mark.parametrize(("declines", "layer"), [(False, "Maximum"), (True, "ReLU")])
def test_a_lowering_overrides_the_bundled_one_unless_it_declines(tmp_path, declines, layer):
    lowers = Lowerings()

    @lowers("Relu")
    def relu(ir, x):
        if declines:
            raise Unsupported("not this one")
        return ir.Maximum(x, ir.scalar(0, like=x))

    toolkit = Toolkit([plugin(lowerings=[lowers])])
    toolkit.convert(MODEL, tmp_path / "m.xml")
    assert {"Maximum", "ReLU"} & set(layer_types(tmp_path / "m.xml")) == {layer}
    check(MODEL, {"x": X}, toolkit=toolkit)


def lowering(op, function):
    lowers = Lowerings()
    lowers(op)(function)
    return Toolkit([plugin(lowerings=[lowers])])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda ir, a, b: ir.becomes("Subtract", a, b), X - W),
        (lambda ir, a, b: ir.becomes("Subtract", b, a), W - X),
        (lambda ir, a, b: ir.becomes("Subtract", a, ir.op.Neg(a)), 2 * X),
        (lambda ir, a, b: ir.becomes("Subtract", a, b) and NotImplemented, X + W),
    ],
)
def test_a_node_becomes_one_op(rule, expected):
    check(MODEL, {"x": X}, expected=[np.maximum(expected, 0)], toolkit=lowering("Add", rule))


@pytest.mark.parametrize(
    "rule",
    [
        lambda ir, x: ir.Abs(ir.becomes("Tanh", x)),
        lambda ir, x: [ir.becomes("Tanh", x), ir.becomes("Abs", x)][0],
        lambda ir, x: ir.becomes("Tanh", x) and x,
    ],
)
def test_nothing_is_built_on_what_a_node_becomes(rule, tmp_path):
    with pytest.raises(PluginError, match="becomes"):
        lowering("Relu", rule).convert(MODEL, tmp_path / "m.xml")


def test_a_target_that_adapts_ops_also_sees_what_a_node_becomes(tmp_path):
    model = parse("g (uint16[4] x) => (y) { y = Sign(x) }")
    lowering("Sign", lambda ge, x: ge.becomes("Abs", x)).convert(model, tmp_path / "a.air")
    lowering("Sign", lambda ge, x: ge.call("Abs", x)).convert(model, tmp_path / "b.air")
    assert (tmp_path / "a.air").read_bytes() == (tmp_path / "b.air").read_bytes()
    assert "Cast" in [node.op for node in Toolkit().load(tmp_path / "a.air").graph]


def test_a_custom_op_can_be_lowered_to_an_op_that_only_the_target_has(tmp_path):
    lowers = Lowerings()
    lowers("acme.Op")(lambda ge, x: ge.Swoosh(x, prototype="Swoosh | x:T | y:T | beta:float=1 | f16 f32"))
    rules = OpRules()
    rules.facts("acme.Op")(lambda x: x.fact)
    Toolkit([plugin(ops=[rules], lowerings=[lowers])]).convert(CUSTOM, tmp_path / "m.air")
    assert "ascend.Swoosh" in [node.op for node in Toolkit().load(tmp_path / "m.air").graph]


def test_passes_run_by_stage_and_for_their_backend(tmp_path):
    seen = []

    def watch(stage, backend=None):
        def run(model, context):
            seen.append((stage, model.graph.outputs[0].node.op, model.graph.outputs[0].rank))
            context.warn(f"ran at {stage}")

        return Pass(stage, stage, run, backend)

    passes = [watch("lowered", "ir"), watch("simplified"), watch("source"), watch("source", "ge")]
    report = Toolkit([plugin(passes=passes)]).convert(MODEL, tmp_path / "m.xml")
    assert seen == [("source", "Relu", 2), ("simplified", "Relu", 2), ("lowered", "ir.ReLU", 2)]
    assert report.warnings == ("ran at source", "ran at simplified", "ran at lowered")


@pytest.mark.parametrize("stage", ["source", "simplified", "lowered"])
def test_a_pass_that_returns_nothing_has_its_edits_settled(stage):
    def negate(model, context):
        graph = model.graph
        graph.set_outputs([context.builder(graph).Neg(graph.outputs[0])], graph.output_names)

    toolkit = Toolkit([plugin(passes=[Pass("negate", stage, negate)])])
    check(MODEL, {"x": X}, expected=[-np.maximum(X + W, 0)], toolkit=toolkit)


def test_resolvers_nest_and_may_pass():
    def doubled(data):
        return ConstantData(data.nbytes, [(np.frombuffer(b"".join(data.chunks()), np.float32) * 2).data])

    plugins = [
        wrapper(doubled, "Doubles"),
        resolver(lambda constant: ConstantData(16, [np.ones(4, np.float32).data]), "Ones", trylast=True),
        resolver(lambda constant: None, "Passes"),
    ]
    check(MODEL, {"x": X}, expected=[np.maximum(X + 2, 0)], toolkit=Toolkit(plugins))


def reads_ahead(model, context):
    first = next(node for node in model.graph if node.op_type == "Add")
    first.set_inputs([first.inputs[0], model.graph.outputs[0]])


BLAMED = {
    "pass": (plugin(passes=[Pass("tidy", "simplified", boom)]), "its pass 'tidy': ValueError: boom"),
    "cycle": (plugin(passes=[Pass("tidy", "lowered", reads_ahead)]), "its pass 'tidy' left a faulty graph"),
    "supplier": (resolver(lambda constant: boom()), "resolve_constant for 'w': ValueError: boom"),
    "wrapper": (wrapper(boom), "resolve_constant for 'w': ValueError: boom"),
    "pieces": (wrapper(lambda data: ConstantData(16, failing_pieces(data))), "the pieces of 'w': ValueError"),
    "no answer": (wrapper(lambda data: None), "a NoneType, not a ConstantData"),
    "size": (wrapper(lambda data: ConstantData(12, [bytes(12)])), r"12 bytes for 'w', which is float32\[4\]"),
    "short": (wrapper(lambda data: ConstantData(16, [bytes(12)])), "only 12 bytes"),
    "long": (wrapper(lambda data: ConstantData(16, [bytes(16), b"!"])), "more than 16 bytes"),
    "array": (wrapper(lambda data: ConstantData(16, [W])), "a piece of type ndarray"),
    "strings": (wrapper(lambda data: ConstantData(16, [], [b"a"])), "1 strings"),
}


@pytest.mark.parametrize("fault", BLAMED)
def test_a_fault_names_its_plugin_and_no_bystander(tmp_path, fault):
    culprit, message = BLAMED[fault]
    bystanders = wrapper(lambda data: data, "Inner"), wrapper(lambda data: data, "Outer")
    with pytest.raises(PluginError, match=f"^plugin 'Mine'.*{message}"):
        Toolkit([bystanders[0], culprit, bystanders[1]]).convert(MODEL, tmp_path / "m.xml")
    assert list(tmp_path.iterdir()) == []


def test_a_fault_in_a_rule_names_its_plugin(tmp_path):
    with pytest.raises(PluginError, match=r"plugin 'Mine' failed .*acme\.Op.*boom"):
        Toolkit([decomposing(lambda op, x: boom())]).convert(CUSTOM, tmp_path / "m.xml")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (boom, r"ValueError: boom \(.*test_hooks.py, line \d+\)"),
        (lambda model, export: export.path.with_name("template").read_text(), "FileNotFoundError"),
        (lambda model, export: None, "did not write"),
    ],
)
def test_a_fault_in_a_backend_names_its_plugin(tmp_path, write, message):
    toolkit = Toolkit([plugin(backends=[Backend("raw", [".raw"], write, lowers=False)])])
    with pytest.raises(PluginError, match=f"plugin 'Mine'.* backend 'raw'.*{message}"):
        toolkit.convert(MODEL, tmp_path / "m.raw")


@pytest.mark.parametrize(
    "functions", [{"read": boom}, {"read": lambda *_: None}, {"read": print, "recognizes": boom}]
)
def test_a_fault_in_a_frontend_names_its_plugin(tmp_path, functions):
    (tmp_path / "m.raw").write_bytes(b"\1\2\3")
    with pytest.raises(PluginError, match=r"plugin 'Mine'.* frontend 'raw'"):
        Toolkit([plugin(frontends=[Frontend("raw", [".raw"], **functions)])]).load(tmp_path / "m.raw")


def test_what_a_plugin_raises_on_purpose_is_not_a_fault(tmp_path):
    def read(source, options):
        raise InvalidModelError("its header is short")

    (tmp_path / "m.raw").write_bytes(b"\1\2\3")
    with pytest.raises(InvalidModelError, match=r"m\.raw: its header is short"):
        Toolkit([plugin(frontends=[Frontend("raw", [".raw"], read)])]).load(tmp_path / "m.raw")
