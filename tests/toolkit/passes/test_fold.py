import numpy as np
import pytest
from lxml import etree

from graphferry.errors import UnsupportedModelError
from support import TOOLKIT, check, layer_types, noise, parse


def ops_written(model, folder):
    TOOLKIT.convert(model, folder / "m.xml")
    return [type for type in layer_types(folder / "m.xml") if type not in ("Parameter", "Const", "Result")]


def test_static_shape_arithmetic_folds_away(tmp_path):
    text = """g (float[n,4,6] x) => (y) {
        shape = Shape(x)  rest = Slice(shape, one, three)  size = ReduceProd(rest)
        target = Concat<axis=0>(free, size)  y = Reshape(x, target) }"""
    model = parse(text, one=[1], three=[3], free=[-1])
    assert ops_written(model, tmp_path) == ["Reshape"]
    check(model, {"x": noise(2, 4, 6)})


def test_dims_that_share_a_name_are_not_assumed_equal():
    text = """g (float[length] tokens, float[length] mask) => (past) {
        a = Shape(mask)  b = Shape(tokens)  past = Sub(a, b) }"""
    check(parse(text), {"tokens": noise(1), "mask": noise(8)}, expected=[np.array([7])])


def test_ops_that_change_nothing_go_and_their_names_are_fused(tmp_path):
    text = """g (float[n,3] x) => (y) {
        [act] a = Relu(x)  [same] b = Cast<to=1>(a)
        [still] c = Transpose<perm=[0,1]>(b)  [last] y = Identity(c) }"""
    assert ops_written(parse(text), tmp_path) == ["ReLU"]
    fused = etree.parse(tmp_path / "m.xml").find(
        ".//layer[@type='ReLU']/rt_info/attribute[@name='fused_names']"
    )
    assert fused.get("value") == "act,same,still,last"


def test_a_reversing_slice_is_not_mistaken_for_a_whole_one():
    model = parse(
        "g (float[5] x) => (y) { y = Slice(x, a, b, axis, step) }", a=[-1], b=[-9], axis=[0], step=[-1]
    )
    check(model, {"x": noise(5)})


def test_ops_that_make_much_more_than_they_read_stay(tmp_path):
    text = """g (float[1] x) => (y) {
        big = ConstantOfShape(shape)  wide = Cast<to=1>(narrow)  sum = Add(big, wide)  y = Add(x, sum) }"""
    model = parse(text, shape=[5000, 5000], narrow=np.ones(5000, np.int8))
    assert sorted(ops_written(model, tmp_path)) == ["Add", "Add", "Broadcast", "Convert"]
    assert (tmp_path / "m.bin").stat().st_size < 5100


def test_a_decided_if_becomes_its_branch_whatever_the_other_holds(tmp_path):
    text = """g (float[2,3] x) => (y) {
        size = Size(x)  big = Greater(size, limit)
        y = If(big) <then_branch = a () => (t) { t = MatMul(x, x) },
                     else_branch = b () => (e) { e = Neg(x) }> }"""
    assert ops_written(parse(text, limit=10), tmp_path) == ["Negative"]


def test_equal_small_integer_constants_are_written_once(tmp_path):
    text = "g (float[2] x) => (y) { a = Unsqueeze(x, one)  b = Unsqueeze(a, same)  y = Unsqueeze(b, other) }"
    model = parse(text, one=[1], same=[1], other=[0])
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert layer_types(tmp_path / "m.xml").count("Const") == 2
    check(model, {"x": noise(2)})


def test_dead_nodes_are_neither_written_nor_refused(tmp_path):
    model = parse("g (float[2] x) => (y) { dead = com.acme.Magic(x)  y = Abs(x) }")
    assert ops_written(model, tmp_path) == ["Abs"]


def test_all_unsupported_ops_are_listed_and_their_consumers_are_not(tmp_path):
    text = """g (float[2] x) => (y) {
        [one] a = com.acme.Magic(x)  b = Transpose(a)  [two] c = com.acme.Spell(b)
        [three] y = com.acme.Magic(c) }"""
    with pytest.raises(UnsupportedModelError, match=r"com\.acme\.Magic at 'one', 'three'") as caught:
        TOOLKIT.convert(parse(text), tmp_path / "m.xml")
    assert [refusal.node for refusal in caught.value.refusals] == ["one", "two", "three"]
    assert not list(tmp_path.iterdir())
