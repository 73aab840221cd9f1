"""The table of signatures against the schemas of the installed onnx."""

import numpy as np
import pytest
from onnx import defs, helper

from graphferry.errors import InvalidModelError
from graphferry.opset import OPSET, standard_ops
from graphferry.opset._signatures import signature
from support import TOOLKIT, make_model, noise, parse

SCHEMAS = {
    f"{s.domain}.{s.name}".lstrip("."): s for s in defs.get_all_schemas() if s.domain or not s.deprecated
}


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return (
        value.decode()
        if isinstance(value, bytes)
        else np.float32(value)
        if isinstance(value, float)
        else value
    )


def test_the_table_has_the_ops_of_the_pinned_opset():
    assert defs.onnx_opset_version() == OPSET
    assert sorted(standard_ops()) == sorted(SCHEMAS)


def test_each_line_matches_its_schema():
    for op, schema in SCHEMAS.items():
        ours = signature(op)
        for ports, formals in (ours.inputs, schema.inputs), (ours.outputs, schema.outputs):
            expected = [(f.name, f.option.value == 1, f.option.value == 2) for f in formals]
            assert [(p.name, p.optional, p.variadic) for p in ports] == expected, op
        attributes = schema.attributes.values()
        defaults = {
            a.name: plain(helper.get_attribute_value(a.default_value))
            for a in attributes
            if a.default_value.type
        }
        assert set(ours.kinds) == set(schema.attributes), op
        assert set(ours.required) == {a.name for a in attributes if a.required}, op
        assert {name: plain(value) for name, value in ours.defaults.items()} == defaults, op


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Add", ["x"], {}, "needs the input B"),
        ("Add", ["x", "n"], {}, "type mismatch: 'n' is int64, not float32"),
        ("Neg", ["x", "x"], {}, "has 2 inputs"),
        ("Concat", ["x"], {}, "needs the attribute axis"),
        ("Flatten", ["x"], {"axes": 0}, "no attribute 'axes'"),
        ("Flatten", ["x"], {"axis": "last"}, "axis is not of the kind 'int'"),
    ],
)
def test_a_malformed_node_is_named_with_its_fault(op, inputs, attributes, message):
    node = helper.make_node(op, inputs, ["y"], name="bad", **attributes)
    with pytest.raises(InvalidModelError, match=f"'bad' .*{message}"):
        TOOLKIT.load(make_model([node], {"x": noise(2), "n": np.zeros(2, np.int64)}, ["y"]))


def test_an_omitted_input_cannot_come_between_an_ifs_condition_and_its_captures():
    text = """g (float[2] x, bool c) => (y) {
        y = If(c, "") <then_branch = a () => (t) { t = Abs(x) },
                       else_branch = b () => (e) { e = Neg(x) }> }"""
    with pytest.raises(InvalidModelError, match="it has 2 inputs"):
        TOOLKIT.load(parse(text))
