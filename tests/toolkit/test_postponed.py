import tracemalloc

import numpy as np
import onnx
import pytest
from lxml import etree

from graphferry import GraphferryError, Model
from graphferry.graph import ElementType, Fact, Graph, Tensor
from graphferry.opset import Builder
from graphferry.opset._folding import lazy
from graphferry.postponed import is_postponed, make_postponed_constant, make_postponed_constant_from_node
from support import TOOLKIT, layer_types, noise, parse, run_ir, run_onnx

FLOAT = ElementType.FLOAT


def build(weight):
    """A model that adds to its input what `weight(op)` builds."""
    graph = Graph("built")
    x = graph.add_input("x", Fact(FLOAT, (1,)))
    op = Builder(graph, None)
    graph.set_outputs([op.Add(x, weight(op))], ["y"])
    return Model(graph)


def marked(value, name="marked"):
    value.node.name, value.names = name, (f"{name}_out",)
    return make_postponed_constant_from_node(value.node)


def result_of(model, xml):
    TOOLKIT.save(model, xml)
    return run_ir(xml, {"x": np.zeros(1, np.float32)})[0]


def test_a_marked_node_is_written_as_a_constant_with_its_names(tmp_path):
    a, b = noise(2, 3), noise(4, 3)
    model = build(lambda op: marked(op.Concat(a, b, axis=0)))
    np.testing.assert_array_equal(result_of(model, tmp_path / "m.xml"), np.concatenate([a, b]))
    (constant,) = etree.parse(tmp_path / "m.xml").iterfind(".//layer[@type='Const']")
    assert (constant.get("name"), constant.find("output/port").get("names")) == ("marked", "marked_out")
    assert (tmp_path / "m.bin").stat().st_size == a.nbytes + b.nbytes


def test_saving_leaves_the_model_unchanged_and_can_be_repeated(tmp_path):
    model = build(lambda op: marked(op.Neg(noise(3))))
    before = [(node, node.op, node.inputs, dict(node.rt_info)) for node in model.graph]
    for name in "ab":
        TOOLKIT.save(model, tmp_path / name / "m.xml", compress_to_fp16=True)
    assert [(node, node.op, node.inputs, node.rt_info) for node in model.graph] == before
    assert [node.op for node in model.graph if is_postponed(node)] == ["Neg"]
    for file in "m.xml", "m.bin":
        assert (tmp_path / "a" / file).read_bytes() == (tmp_path / "b" / file).read_bytes()


def test_chains_work_through_marked_unmarked_and_expanding_nodes(tmp_path):
    row = noise(1, 50)

    def weight(op):
        grown = op.Expand(marked(op.Abs(row), "first"), [60, 50])
        return marked(op.Transpose(op.many("Split", 2, grown, num_outputs=2)[1]))

    np.testing.assert_array_equal(result_of(build(weight), tmp_path / "m.xml"), np.abs(row).repeat(30, 0).T)
    assert layer_types(tmp_path / "m.xml") == ["Parameter", "Const", "Add", "Result"]


def test_a_producer_with_an_ordinary_consumer_is_written_too(tmp_path):
    def weight(op):
        shared = op.Expand(noise(1), [5000])
        return op.Add(op.Mul(op.graph.inputs[0], shared), marked(op.Neg(shared)))

    np.testing.assert_array_equal(result_of(build(weight), tmp_path / "m.xml"), -noise(1).repeat(5000))
    assert "Broadcast" in layer_types(tmp_path / "m.xml")
    assert "Negative" not in layer_types(tmp_path / "m.xml")


def test_a_producer_with_several_outputs_is_evaluated_after_it_is_lowered(tmp_path):
    def weight(op):
        first, second = op.many("Split", 2, op.Expand(noise(2, 1), [2, 5000]), num_outputs=2)
        return op.Add(first, marked(op.Neg(second)))

    expected = (noise(2, 1)[:1] - noise(2, 1)[1:]).repeat(5000, 1)
    np.testing.assert_array_equal(result_of(build(weight), tmp_path / "m.xml"), expected)


def test_a_very_long_chain_of_diamonds_neither_recurses_nor_explodes(tmp_path):
    def weight(op):
        value = op.constant(Tensor.of(noise(2000)))
        for _ in range(3000):
            value = op.Max(value, value)
        return value

    np.testing.assert_array_equal(result_of(build(weight), tmp_path / "m.xml"), noise(2000))


def test_a_maker_runs_once_for_each_save_and_not_before(tmp_path):
    calls = []

    def maker():
        calls.append(1)
        return noise(1500, 1000)

    model = build(lambda op: op.Neg(make_postponed_constant(op.graph, FLOAT, (1500, 1000), maker)))
    assert not calls
    np.testing.assert_array_equal(result_of(model, tmp_path / "m.xml"), -noise(1500, 1000))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("maker", "message"),
    [
        (lambda: noise(3), r"'table' is declared as float32\[2\], but was made as float32\[3\]"),
        (lambda: np.zeros(2), r"made as float64\[2\]"),
        (lambda: 1 / 0, "'table' could not be made: ZeroDivisionError"),
    ],
)
def test_a_bad_maker_is_named_and_earlier_files_stay(tmp_path, maker, message):
    TOOLKIT.save(build(lambda op: noise(2)), tmp_path / "m.xml")
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(GraphferryError, match=message):
        TOOLKIT.save(
            build(lambda op: make_postponed_constant(op.graph, FLOAT, (2,), maker, "table")),
            tmp_path / "m.xml",
        )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == earlier


def test_a_node_with_several_outputs_cannot_be_marked():
    with pytest.raises(GraphferryError, match=r"'marked' \(Split\) cannot be postponed: it has 2 outputs"):
        build(lambda op: marked(op.many("Split", 2, noise(4), num_outputs=2)[0]))


@pytest.mark.parametrize(
    ("weight", "reason"),
    [
        (lambda op: op.Neg(op.Abs(op.graph.inputs[0])), "it depends on the input 'x'"),
        (lambda op: op.RandomUniform(shape=[2]), "cannot be evaluated"),
        (lambda op: op.call("com.acme.Magic", noise(2)), "cannot be evaluated"),
    ],
)
def test_an_unfoldable_node_is_named(tmp_path, weight, reason):
    with pytest.raises(GraphferryError, match=f"'marked' .* cannot be postponed: .*{reason}"):
        TOOLKIT.save(build(lambda op: marked(weight(op))), tmp_path / "m.xml")


def random_chain(random, shape):
    """The text of a few random ops that lead from `w` to `t4`, and their further weights."""
    lines, weights, x = [], {"w": noise(*shape)}, "w"
    for k in range(5):
        shape, operand, axis = np.array(shape), f"c{k}", int(random.integers(len(shape)))
        match random.integers(6):
            case 0:
                perm = random.permutation(len(shape))
                text, shape = f"Transpose<perm={perm.tolist()}>({x})", shape[perm]
            case 1:
                factors = random.permutation(
                    [f for d in shape for f in ((2, d // 2) if d % 2 == 0 else (d,))]
                )
                shape = weights[operand] = np.array(
                    [p.prod() for p in np.array_split(factors, random.integers(1, 5))]
                )
                text = f"Reshape({x}, {operand})"
            case 2:
                weights[operand] = noise(*np.where(random.random(len(shape)) < 0.5, shape, 1)[axis:].tolist())
                text = f"Mul({x}, {operand})"
            case 3:
                weights[operand] = noise(*[3 if a == axis else d for a, d in enumerate(shape.tolist())])
                text, shape[axis] = f"Concat<axis={axis}>({operand}, {x})", shape[axis] + 3
            case 4:
                weights[operand] = random.integers(-shape[axis], shape[axis], shape[axis])
                text = f"Gather<axis={axis}>({x}, {operand})"
            case _:
                step = int(random.choice([-2, -1, 2]))
                limits = (0, 10**6) if step > 0 else (-1, -(10**6))
                weights |= {f"{operand}_{n}": [v] for n, v in enumerate([*limits, axis, step])}
                text = f"Slice({x}, {', '.join(f'{operand}_{n}' for n in range(4))})"
                shape[axis] = -(-shape[axis] // abs(step))
        lines.append(f"{(x := f't{k}')} = {text}")
    return "\n".join(lines), weights


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_give_the_same_bytes_piece_by_piece(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(lazy, "PIECE_ELEMENTS", 2900)
    monkeypatch.setattr("graphferry.opset._folding.piecewise._BAND_ROWS", 5)
    monkeypatch.setattr("graphferry.opset._folding.piecewise._BAND_BYTES", 500)
    monkeypatch.setattr("graphferry.opset._folding.piecewise._SLACK", 16)
    text, weights = random_chain(np.random.default_rng(seed), (12, 10, 16, 18))
    model = parse(f"g () => (t4) {{ {text} }}", **weights)
    onnx.save(model, tmp_path / "m.onnx")
    TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
    assert layer_types(tmp_path / "m.xml") == ["Const", "Result"]
    assert (tmp_path / "m.bin").read_bytes() == run_onnx(model, {})[0].tobytes()


@pytest.mark.parametrize("compress", [False, True])
def test_a_large_weight_is_never_held_whole(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(lazy, "PIECE_ELEMENTS", 1 << 16)
    monkeypatch.setattr(lazy, "_STRIDED_BYTES", 1 << 20)
    weight = noise(4096, 2048)
    text = "g (float[1] x) => (y) { t = Transpose(w) s = Mul(t, gain) y = Add(x, s) }"
    onnx.save(parse(text, w=weight, gain=noise(4096)), tmp_path / "m.onnx")
    TOOLKIT.convert(
        tmp_path / "m.onnx", tmp_path / "m.xml", compress_to_fp16=compress
    )  # Imports are not counted.
    tracemalloc.start()
    try:
        TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml", compress_to_fp16=compress)
        assert tracemalloc.get_traced_memory()[1] < weight.nbytes / 2
    finally:
        tracemalloc.stop()
    expected = (weight.T * noise(4096)).astype(np.float16 if compress else np.float32)
    assert (tmp_path / "m.bin").read_bytes() == expected.tobytes()
