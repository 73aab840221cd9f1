import numpy as np
import onnx
import pytest

from graphferry.graph import Fact, Tensor
from support import TOOLKIT, check, layer_types, noise, parse


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.full((3, 4), 2.5), 2.5),
        (np.array(2**62 + 1), 2**62 + 1),
        (np.zeros(4, bool), False),
        (np.broadcast_to(np.float32(7), (1 << 20, 1 << 20)), 7),
        (np.array([0.0, -0.0]), None),
        (np.array([1, 2, 1]), None),
        (np.zeros(0), None),
        (np.array(["a"]), None),
    ],
)
def test_constants_know_when_they_are_uniform(array, expected):
    assert Fact.of(Tensor.of(array)).uniform == expected


def test_large_weights_are_not_scanned(tmp_path, monkeypatch):
    model = parse("g () => (y) { y = Transpose(w) }", w=np.ones((300, 300), np.float32))
    onnx.save(model, tmp_path / "m.onnx")
    graph = TOOLKIT.load(tmp_path / "m.onnx").graph
    monkeypatch.delattr(Tensor, "read")
    assert [node.outputs[0].fact.uniform for node in graph] == [None, None]


def test_it_passes_through_broadcasts_casts_and_reshapes():
    text = """g (float[n,4] x) => (zeros, whole, flat, wide, more, mixed, padded) {
        shape = Shape(x)  zeros = ConstantOfShape(shape)
        filled = ConstantOfShape<value=float[1] {2.75}>(shape)  whole = Cast<to=7>(filled)
        flat = Reshape(whole, free)  wide = Expand(three, shape)  more = Greater(wide, filled)
        mixed = Add(filled, x)  padded = Pad(filled, pads) }"""
    graph = TOOLKIT.load(parse(text, free=[-1], three=np.float32([3] * 4), pads=[1] * 4)).graph
    assert [value.fact.uniform for value in graph.outputs] == [0, 2, 2, 3, True, None, None]


@pytest.mark.parametrize("holds", [0, 1])
def test_a_where_with_a_uniform_condition_becomes_its_branch(holds, tmp_path):
    model = parse(f"""g (float[n,4] x) => (y) {{
        shape = Shape(x)  ones = ConstantOfShape<value=int64[1] {{{holds}}}>(shape)  mask = Cast<to=9>(ones)
        a = Sin(x)  b = Cos(x)  y = Where(mask, a, b) }}""")
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert layer_types(tmp_path / "m.xml") == ["Parameter", "Sin" if holds else "Cos", "Result"]
    check(model, {"x": noise(3, 4)})


def test_a_condition_that_broadcasts_the_branch_stays():
    model = parse("g (float[n] x) => (y) { z = Neg(x)  y = Where(mask, x, z) }", mask=np.ones((3, 1), bool))
    check(model, {"x": noise(4)})


@pytest.mark.parametrize("op", ["And", "Or"])
@pytest.mark.parametrize("constant", [False, True])
def test_only_a_neutral_operand_is_dropped(op, constant, tmp_path):
    model = parse(f"g (bool[n] x) => (y) {{ t = Not(x)  y = {op}(c, t) }}", c=constant)
    TOOLKIT.convert(model, tmp_path / "m.xml")
    assert (f"Logical{op}" in layer_types(tmp_path / "m.xml")) == (constant != (op == "And"))
    check(model, {"x": np.array([True, False])})
