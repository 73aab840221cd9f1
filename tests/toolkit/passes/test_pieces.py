"""Folding weights of any size: reductions, a plugin's own ops, and transposes that cost nothing."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.errors import PluginError, Unsupported
from graphferry.graph import ElementType, FileRange, Graph, Layout, SourceFile, Tensor
from graphferry.graph._packing import pack
from graphferry.opset._standard import weight_reductions
from support import (
    TOOLKIT,
    assert_same,
    check,
    layer_types,
    noise,
    one_node,
    parse,
    run_converted,
    run_ir,
    run_onnx,
)
from support.numerics import folded

KINDS = ["L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("axes", "keepdims"), [([0], 0), ([-1], 1), ([2, 0], 0), ([1], 1), (None, 0)])
def test_reductions_agree_whatever_the_pieces(monkeypatch, kind, axes, keepdims):
    monkeypatch.setattr(weight_reductions, "PIECE_ELEMENTS", 25)
    x = 1 + noise(3, 12, 40) / 50
    operands = (x,) if axes is None else (x, np.array(axes))
    (expected,) = run_onnx(
        *one_node(f"Reduce{kind}", *operands, constant=[1][: len(operands) - 1], keepdims=keepdims)
    )
    got = folded(f"Reduce{kind}", *operands, keepdims=keepdims)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=1e-4)


@pytest.mark.parametrize("kind", ["L1", "Max", "Min", "Sum", "SumSquare"])
def test_reductions_of_integers_are_exact(kind):
    x = np.arange(-2000, 2000).reshape(2, -1) * 1001
    expected = {"L1": abs(x), "SumSquare": x * x}.get(kind, x)
    expected = {"Max": np.max, "Min": np.min}.get(kind, np.sum)(expected, 1)
    assert folded(f"Reduce{kind}", x, np.array([1]), keepdims=0).tolist() == expected.tolist()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_huge_weight_is_reduced_in_little_memory(axis):
    row = noise(4096)
    weight = Tensor.of(np.broadcast_to(row, (8192, 4096)))
    op = TOOLKIT.builder(Graph())
    peaks = op.ReduceMax(op.Neg(weight), [axis], keepdims=0).fact.value
    tracemalloc.start()
    got, (_, peak) = peaks.numpy(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert got.tolist() == ([-row.min()] * 8192 if axis else (-row).tolist())
    assert peak < weight.nbytes / 4


def test_a_reduction_that_every_piece_needs_is_computed_once(tmp_path, monkeypatch):
    weight, counts, fill = noise(1024, 4096), [], SourceFile.fill
    text = "g (float[1] x) => (y) { m = ReduceMax(w)  v = Div(w, m)  y = Mul(x, v) }"
    onnx.save(parse(text, w=weight), tmp_path / "m.onnx")
    monkeypatch.setattr(SourceFile, "fill", lambda *args: (counts.append(args[-1].nbytes), fill(*args))[1])
    TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
    assert (tmp_path / "m.bin").read_bytes() == (weight / weight.max()).tobytes()
    assert sum(counts) < 2.1 * weight.nbytes


def with_pieces(rule):
    rules = graphferry.OpRules()
    rules.facts("acme.Twice")(lambda x: x.fact.without_value())
    rules.pieces("acme.Twice")(rule)

    class Plugin:
        @graphferry.hookimpl
        def graphferry_ops(self):
            return [rules]

    return graphferry.Toolkit([Plugin()]).builder(Graph())


@pytest.mark.parametrize("shape", [(), (3,), (1500, 1500)])
def test_a_rule_is_asked_for_pieces(shape):
    sizes = []

    def twice(box, x):
        sizes.append((piece := (yield x, box)).size)
        return 2 * piece

    x = noise(*shape)
    assert np.array_equal(with_pieces(twice).call("acme.Twice", Tensor.of(x)).array(), 2 * x)
    assert 0 < max(sizes) <= 1 << 20


def test_a_rule_may_decline_and_is_blamed_for_faults():
    def declines(box, x):
        raise Unsupported
        yield

    def fails(box, x):
        return (yield x, box).no_such_attribute

    def misshapes(box, x):
        return (yield x, box)[1:]

    x = Tensor.of(noise(2000))
    assert with_pieces(declines).call("acme.Twice", x).fact.value is None
    for rule in fails, misshapes:
        with pytest.raises(PluginError, match=r"acme\.Twice"):
            with_pieces(rule).call("acme.Twice", x).array()


def test_the_method_of_the_docs_has_a_layout_and_runs(tmp_path):
    page = (Path(__file__).parents[3] / "docs/compression.md").read_text("utf-8")
    (tmp_path / "nf4.py").write_text(re.search(r'title="nf4.py"\n(.*?)```', page, re.DOTALL)[1])
    weight, layouts = noise(64, 128), []

    def look(graph):
        layouts.extend(node.inputs[1].fact.layout for node in graph if node.op == "MatMul")

    model = parse("g (float[n,64] x) => (y) { y = MatMul(x, w) }", w=weight)
    graphferry.Toolkit([tmp_path / "nf4.py"]).convert(model, tmp_path / "m.xml", after_pass={"nf4": look})
    (got,) = run_ir(tmp_path / "m.xml", {"x": np.eye(64, dtype=np.float32)})
    assert layouts == [Layout("nf4", (64, 128), (1, 64))]
    assert 0.05 < np.linalg.norm(got - weight) / np.linalg.norm(weight) < 0.1
    assert (tmp_path / "m.bin").stat().st_size < weight.nbytes / 6


@pytest.mark.parametrize("shape", [(), (300,), (1, 300), (256, 1), (256, 300)])
def test_a_scaled_transpose_is_read_as_it_is_stored(tmp_path, shape):
    text = "g (float[n,256] x) => (y) { t = Transpose(w)  a = Mul(t, g)  b = Sub(g, a)  y = MatMul(x, b) }"
    weight, gain = noise(300, 256), noise(*shape)
    model = parse(text, w=weight, g=gain)
    check(model, {"x": noise(2, 256)}, atol=1e-3)
    TOOLKIT.convert(model, tmp_path / "m.xml")
    stored = gain - weight.T * gain
    assert (tmp_path / "m.bin").read_bytes() == (stored if shape == (256, 300) else stored.T).tobytes()
    assert layer_types(tmp_path / "m.xml") == ["Parameter", "Const", "MatMul", "Result"]


@pytest.mark.parametrize("via", [None, ".air"])
@pytest.mark.parametrize(
    ("depth", "grid", "attributes"),
    [(256, (), ""), (257, (), ""), (256, (300,), "<axis=0>"), (256, (256,), "<axis=-1>"),
     (256, (300, 4), "<axis=1, block_size=64>"), (257, (300, 5), "<axis=1, block_size=64>")],
)  # fmt: skip
def test_transposed_4_bit_codes_are_read_as_they_are_stored(tmp_path, via, depth, grid, attributes):
    codes = np.random.default_rng(0).integers(-8, 8, (300, depth)).astype(ElementType.INT4.dtype)
    body = f"d = DequantizeLinear{attributes}(q, s)  w = Transpose(d)  y = MatMul(x, w)"
    model = parse(f"g (float[2,n,{depth}] x) => (y) {{ {body} }}", q=codes, s=1 + noise(*grid) / 9)
    feed = {"x": noise(2, 3, depth)}
    assert_same(run_converted(model, feed, via=via), run_onnx(model, feed), atol=1e-3)
    assert TOOLKIT.convert(model, tmp_path / "m.xml").rewrites["read-codes-transposed"] == 1


@pytest.mark.parametrize("type", [ElementType.INT4, ElementType.UINT2])
@pytest.mark.parametrize("width", [63, 64])
def test_boxes_of_packed_files(tmp_path, type, width):
    codes = (np.arange(5 * width).reshape(5, width) * 7 % 11 % 2**type.bits).astype(np.uint8).view(type.dtype)
    (tmp_path / "w").write_bytes(pack(codes, type).tobytes())
    tensor = Tensor(type, codes.shape, FileRange(SourceFile(tmp_path / "w"), 0, type.nbytes(codes.size)))
    for start, stop in (0, 8), (1, 2), (3, 62), (7, width):
        assert tensor.read((range(1, 4), range(start, stop))).tobytes() == codes[1:4, start:stop].tobytes()
    assert TOOLKIT.builder(Graph()).Transpose(tensor).array().tobytes() == codes.T.tobytes()
