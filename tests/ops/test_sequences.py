"""Sequences and optionals, which become tensors."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import graphferry
from graphferry.errors import InvalidModelError, UnsupportedModelError
from support import TOOLKIT, assert_same, check, core, layer_types, noise, parse, run_converted, run_onnx

X = noise(5, 3)
CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "minus": np.int64(-1),
    "front": np.int64([0]),
    "sizes": np.int64([1, 0, 4]),
}


def model_of(nodes, outputs="float[] y", rows="N"):
    return parse(f"g (float[{rows}, 3] x, int64 n) => ({outputs}) {{ {nodes} }}", **CONSTANTS)


def run(nodes, *numbers, outputs="float[] y", rows="N"):
    """One request serves all numbers, so that nothing may be left over from an earlier run."""
    model = model_of(nodes, outputs, rows)
    with tempfile.TemporaryDirectory() as folder:
        TOOLKIT.convert(model, xml := Path(folder, "model.xml"))
        request = core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
        for n in numbers or [0]:
            feed = {"x": X, "n": np.array(n, np.int64)}
            assert_same(request.infer(feed).to_tuple(), run_onnx(model, feed))


def test_known_positions_leave_no_trace(tmp_path):
    nodes = """
        flat = Flatten<axis=0>(x)  scalar = ReduceSum<keepdims=0>(x)
        a = SequenceEmpty()  b = SequenceInsert(a, x)  c = SequenceInsert(b, scalar, zero)
        d = SequenceInsert(c, flat, minus)  e = SequenceErase(d, one)
        k = SequenceLength(e)  last = Sub(k, one)
        p = SequenceAt(e, last)  q = SequenceAt(e, zero)  y = Mul(p, q)
    """
    run(nodes)
    graphferry.convert(model_of(nodes), tmp_path / "m.xml")
    assert set(layer_types(tmp_path / "m.xml")) == {"Const", "Multiply", "Parameter", "ReduceSum", "Result"}


RAGGED = "t = Transpose(x)  square = MatMul(t, x)  s = SequenceConstruct(x, t, square)"


def test_run_time_positions_among_tensors_of_different_shapes():
    run(f"{RAGGED}  y = SequenceAt(s, n)", 0, 1, -1)
    run(f"{RAGGED}  e = SequenceErase(s, n)  y = SequenceAt(e, one)", 0, 2, -2)
    run(f"{RAGGED}  m = Neg(t)  e = SequenceInsert(s, m, n)  y = SequenceAt(e, two)", 0, 2, 3, -1)


@pytest.mark.parametrize("rows", [5, "N"])
@pytest.mark.parametrize(
    "split",
    ["(x)", "<keepdims=0>(x)", "<axis=-1, keepdims=0>(x)", "(x, two)", "(x, sizes)", "<axis=1>(x, n)"],
)
def test_split_then_index_and_join(split, rows):
    axis = int(split == "<axis=1>(x, n)")
    nodes = f"""s = SplitToSequence{split}  y = SequenceAt(s, minus)  k = SequenceLength(s)
                e = SequenceErase(s, zero)  z = ConcatFromSequence<axis={axis}>(e)"""
    run(nodes, 2, outputs="float[] y, float[] z, int64 k", rows=rows)


def loop(initial, step):
    return f"""s = Loop(n, "", {initial}) <
        body = b (int64 i, bool c, seq(float[]) before) => (bool go, seq(float[]) after) {{
            go = Identity(c)  {step} }}>"""


APPEND_ROW = "row = Gather(x, i)  after = SequenceInsert(before, row)"


@pytest.mark.parametrize("joining", ["axis=0", "axis=0, new_axis=1", "axis=-1, new_axis=1"])
def test_rows_appended_in_a_loop_are_not_copied_again(joining, tmp_path):
    nodes = f"e = SequenceEmpty()  {loop('e', APPEND_ROW)}  y = ConcatFromSequence<{joining}>(s)"
    run(nodes, 4)
    graphferry.convert(model_of(nodes), tmp_path / "m.xml")
    assert "Pad" not in layer_types(tmp_path / "m.xml")


def test_a_loop_appends_to_what_is_there():
    step = "f = Cast<to=1>(i)  item = Mul(x, f)  after = SequenceInsert(before, item)"
    run(f"e = SequenceConstruct(x)  {loop('e', step)}  y = ConcatFromSequence<axis=1>(s)", 0, 3, 0, 1)


@pytest.mark.parametrize("rows", [5, "N"])
def test_a_loop_that_does_not_run_keeps_no_rows_from_an_earlier_run(rows):
    body = f"b (int64 i, bool c) => (bool d, float[{rows}, 3] row) {{ d = Identity(c)  row = Neg(x) }}"
    run(f'all = Loop(n, "") <body = {body}>  y = ReduceSum(all)', 3, 0, 2, 0, rows=rows)


def test_a_loop_appends_tensors_that_grow():
    step = "end = Unsqueeze(i, front)  item = Slice(x, front, end)  after = SequenceInsert(before, item)"
    run(f"e = SequenceEmpty()  {loop('e', step)}  y = ConcatFromSequence<axis=0>(s)", 2, 4)


def test_a_loop_reads_its_own_sequence_and_another():
    step = """last = SequenceAt(before, minus)  row = SequenceAt(rows, i)  item = Add(last, row)
              after = SequenceInsert(before, item)"""
    for rows in "SplitToSequence(x)", "SequenceConstruct(x, x, x)":
        run(f"rows = {rows}  e = SequenceConstruct(x)  {loop('e', step)}  y = SequenceAt(s, minus)", 0, 3, 0)


def test_a_loop_appends_only_sometimes():
    step = """row = Gather(x, i)  odd = Mod(i, two)  wanted = Equal(odd, zero)
        after = If(wanted) <then_branch = t () => (seq(float[]) p) { p = SequenceInsert(before, row) },
                            else_branch = u () => (seq(float[]) q) { q = Identity(before) }>"""
    run(f"e = SequenceEmpty()  {loop('e', step)}  y = ConcatFromSequence<axis=0, new_axis=1>(s)", 1, 5)


def test_nested_loops_append_to_one_sequence():
    step = """after = Loop(i, "", before) <
        body = inner (int64 j, bool d, seq(float[]) a) => (bool on, seq(float[]) b) {
            on = Identity(d)  row = Gather(x, j)  b = SequenceInsert(a, row) }>"""
    run(f"e = SequenceEmpty()  {loop('e', step)}  y = ConcatFromSequence<axis=0>(s)", 4)


def choice(then, otherwise, type):
    return f"""c = Greater(n, zero)  t = Transpose(x)
        s = If(c) <then_branch = a () => ({type} p) {{ p = {then} }},
                   else_branch = b () => ({type} q) {{ q = {otherwise} }}>"""


@pytest.mark.parametrize(
    "otherwise", ["SequenceConstruct(t, x)", "SequenceConstruct(t)", "SplitToSequence(x)"]
)
def test_branches_return_sequences(otherwise):
    nodes = choice("SequenceConstruct(x, t)", otherwise, "seq(float[])")
    run(f"{nodes}  y = SequenceAt(s, minus)  k = SequenceLength(s)", 0, 1, outputs="float[] y, int64 k")


def test_branches_return_an_optional():
    nodes = choice("Optional(t)", "Optional<type=float[3, 5]>()", "optional(float[])")
    use = """has = OptionalHasElement(s)
        y = If(has) <then_branch = u () => (float[] v) { v = OptionalGetElement(s) },
                     else_branch = w () => (float[] z) { z = Neg(x) }>"""
    run(f"{nodes}  {use}", 0, 1)


@pytest.mark.parametrize("source", ["SequenceConstruct(x, x)", "SplitToSequence(x, two)"])
def test_sequence_map(source):
    nodes = f"""s = {source}  row = Gather(x, n)
        a, b = SequenceMap(s, row, s) <body = f (float[] p, float[] q, float[] r) => (float[] u, float[] v) {{
            m = Mul(p, r)  u = Add(m, q)  v = Sub(q, row) }}>
        y = ConcatFromSequence<axis=0>(a)  z = ConcatFromSequence<axis=0>(b)"""
    run(nodes, 1, outputs="float[] y, float[] z")


@pytest.mark.parametrize(
    "text",
    [
        "g (seq(float[3]) s) => (float[] y) { y = ConcatFromSequence<axis=0>(s) }",
        "g (optional(float[3]) s) => (float[] y) { y = OptionalGetElement(s) }",
        "g (float[3] x) => (seq(float[]) y) { y = SplitToSequence(x) }",
        "g (float[3] x) => (optional(float[]) y) { y = Optional(x) }",
    ],
)
def test_the_interface_of_a_model_holds_only_tensors(text):
    with pytest.raises(UnsupportedModelError, match="not as its inputs or outputs"):
        run_converted(parse(text), {})


def test_mixed_ranks_need_known_positions():
    model = model_of("r = Gather(x, zero)  s = SequenceConstruct(x, r)  y = SequenceAt(s, n)")
    with pytest.raises(UnsupportedModelError, match="different ranks"):
        run_converted(model, {})


def test_a_position_past_the_end_is_an_error():
    with pytest.raises(InvalidModelError, match="out of range for a sequence of 1"):
        run_converted(model_of("s = SequenceConstruct(x)  y = SequenceAt(s, one)"), {})


def test_pieces_of_size_one_keep_that_size_however_many_they_are():
    """PyTorch repeats each row its own number of times so; the piece of `counts` becomes part of a shape."""
    model = parse(
        """repeat (float[n] x, int64[n] counts) => (y) <bool always = {1}> {
            length = Shape (counts)
            ones = ConstantOfShape <value = int64[1] {1}> (length)
            items = SplitToSequence (x, ones)
            times = SplitToSequence (counts, ones)
            none = SequenceEmpty ()
            trips = Squeeze (length)
            runs = Loop (trips, always, none) <body = step (int64 i, bool go, done) => (more, longer) {
                item = SequenceAt (items, i)
                count = SequenceAt (times, i)
                run = Expand (item, count)
                longer = SequenceInsert (done, run)
                more = Identity (go)
            }>
            y = ConcatFromSequence <axis = 0> (runs)
        }"""
    )
    check(model, {"x": noise(3), "counts": np.array([2, 1, 3])})


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_and_reads_of_any_earlier_list(seed):
    """Some places are known only at run time, and a list is read again after others were made from it."""
    random, lengths = np.random.default_rng(seed), [2]
    nodes, outputs = ["n = Neg(x)  s0 = SequenceConstruct(x, n)"], []
    for k in range(25):
        source = max(len(lengths) - random.geometric(0.6), 0)
        op = random.choice(["Insert", "Insert", "Erase", "At", "Length"]) if lengths[source] else "Insert"
        place = random.integers(-lengths[source], lengths[source] + (op == "Insert"))
        nodes.append(f"c{k} = Constant <value = int64 {{{place}}}> ()  d{k} = Add(c{k}, zero)")
        position = random.choice([f"c{k}", f"d{k}", '""' if op != "At" else f"c{k}"], p=[0.7, 0.05, 0.25])
        if op in ("At", "Length"):
            nodes.append(f"y{k} = Sequence{op}(s{source}{f', {position}' * (op == 'At')})")
            outputs.append(f"y{k}")
            continue
        nodes.append(f"f{k} = Constant <value = float {{{k}}}> ()  t{k} = Add(x, f{k})")
        nodes.append(f"s{len(lengths)} = Sequence{op}(s{source}{f', t{k}' * (op == 'Insert')}, {position})")
        lengths.append(lengths[source] + (1 if op == "Insert" else -1))
    for k in np.flatnonzero(lengths)[::-4]:
        nodes.append(f"z{k} = ConcatFromSequence <axis = 0> (s{k})")
        outputs.append(f"z{k}")
    model = parse(f"g (float[n] x, int64 zero) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}")
    check(model, {"x": noise(3), "zero": np.int64(0)})
