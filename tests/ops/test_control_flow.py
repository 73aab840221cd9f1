"""If, Loop and Scan."""

import numpy as np
import pytest

import graphferry
from graphferry.errors import InvalidModelError, UnsupportedModelError
from support import check, layer_types, noise, parse

X = noise(3, 4)


def ints(*items):
    return np.array(items, np.int64)


def convert(model, tmp_path):
    """The warnings, and the types of the layers."""
    return graphferry.convert(model, tmp_path / "m.xml").warnings, layer_types(tmp_path / "m.xml")


@pytest.mark.parametrize("flag", [True, False])
def test_branches_return_captures_constants_and_other_sizes(flag):
    model = parse(
        """g (float[N, 4] x, bool[1] c) => (float[] a, float[] b, float[] d) {
            a, b, d = If(c) <
                then_branch = t () => (float[] p, float[] q, float[] r) {
                    p = Identity(x)  q = Identity(x)  r = Identity(w) },
                else_branch = e () => (float[] p, float[] q, float[] r) {
                    p = Concat<axis=0>(x, w)  q = Neg(w)  r = Mul(x, w) }>
        }""",
        w=noise(1, 4),
    )
    check(model, {"x": X, "c": np.array([flag])})


@pytest.mark.parametrize("shape", [(6, 7, 6), (300,)])
def test_the_result_of_a_branch_outlasts_the_larger_tensors_made_from_it(shape):
    declared = ", ".join(f"d{k}" for k in range(len(shape)))
    model = parse(
        f"""g (float[{declared}] x, bool c) => (y) {{
            i = If(c) <then_branch = t () => (p) {{ p = Relu(x) }},
                       else_branch = e () => (q) {{ q = Neg(x) }}>
            rest = Slice(i, one, end)  both = Concat<axis=0>(rest, rest)  y = Tanh(both)
        }}""",
        one=ints(1),
        end=ints(2**63 - 1),
    )
    check(model, {"x": noise(*shape), "c": np.array(True)})


@pytest.mark.parametrize("count", [-1, 0, 1, 4])
def test_nested_bodies_capture_from_every_level(count):
    model = parse(
        """g (float[3, 4] x, int64 n) => (float[3, 4] y) {
            y = Loop(n, "", x) <body = outer (int64 i, bool c, float[3, 4] a) => (bool go, float[3, 4] b) {
                go = Identity(c)
                half = Mul(a, w)
                b = Loop(i, "", a) <body = inner (int64 j, bool d, float[] e) => (bool on, float[] f) {
                    on = Identity(d)
                    late = Greater(j, zero)
                    f = If(late) <then_branch = t () => (float[3, 4] p) { p = Add(e, half) },
                                  else_branch = u () => (float[3, 4] q) { q = Sub(e, x) }>
                }>
            }>
        }""",
        w=np.float32(0.5),
        zero=np.int64(0),
    )
    check(model, {"x": X, "n": np.int64(count)})


@pytest.mark.parametrize("limit", ['""', "n", "huge", "three"])
@pytest.mark.parametrize("start", [True, False])
def test_a_loop_stops_on_its_condition_and_stacks_rows(limit, start):
    model = parse(
        f"""g (float[4] x, bool first) => (float[4] y, float[M, 4] rows, int64[M] counts) {{
            y, rows, counts = Loop({limit}, first, x) <
                body = b (int64 i, bool c, float[4] a) => (bool go, float[4] twice, float[4] row, int64 k) {{
                    twice = Add(a, a)
                    top = ReduceMax<keepdims=0>(twice)
                    small = Less(top, most)
                    go = And(c, small)
                    row = Identity(a)
                    k = Identity(i)
                }}>
        }}""",
        n=np.int64(2**63 - 1),
        huge=np.int64(2**30),
        three=np.int64(3),
        most=np.float32(20),
    )
    check(model, {"x": np.float32([1, -2, 0, 0.5]), "first": np.array(start)})


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("is_constant", [True, False])
def test_carried_values_grow_and_swap(count, is_constant):
    n = {"n": np.int64(count)}
    model = parse(
        f"""g (float[3, 4] x, float[1, 4] z {"" if is_constant else ", int64 n"}) => (float[] a, float[] b) {{
            a, b = Loop(n, "", x, z) <
                body = b (int64 i, bool c, float[] p, float[] q) => (bool go, float[] r, float[] s) {{
                    go = Identity(c)  r = Concat<axis=0>(q, p)  s = Identity(p) }}>
        }}""",
        **(n if is_constant else {}),
    )
    check(model, {"x": X, "z": noise(1, 4)} | ({} if is_constant else n))


@pytest.mark.parametrize(("count", "start"), [(0, True), (3, False), (3, True)])
@pytest.mark.parametrize("constant", ["", "n", "first"])
def test_values_that_a_body_only_overwrites_survive_no_iterations(count, start, constant):
    control = {"n": np.int64(count), "first": np.array(start)}
    weights = {constant: control.pop(constant)} if constant else {}
    declared = ", ".join(f"{'int64' if name == 'n' else 'bool'} {name}" for name in control)
    model = parse(
        f"""g (float[3, 4] x, float[4] z, {declared}) => (float[] a, float[] b, float[] rows) {{
            a, b, rows = Loop(n, first, z, z) <body = b (int64 i, bool c, float[4] p, float[4] q)
                => (bool go, float[4] r, float[4] s, float[4] t) {{
                    go = Identity(c)  r = Gather(x, i)  s = Identity(w)  t = Neg(r) }}>
        }}""",
        w=noise(4, seed=1),
        **weights,
    )
    check(model, {"x": X, "z": noise(4)} | control)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions=[1, 0], scan_output_directions=[0, 1],",
        "scan_input_axes=[-1, 1], scan_output_axes=[1, -1],",
    ],
)
def test_scan(attributes):
    model = parse(
        f"""g (float[4] h, float[T, 4] x, float[4, 4] y) => (float[] last, float[] a, float[] b) {{
            last, a, b = Scan(h, x, y) <{attributes} num_scan_inputs=2,
                body = b (float[4] s, float[4] p, float[4] q) => (float[4] t, float[4] u, float[4] v) {{
                    m = Mul(s, p)  t = Add(m, q)  u = Add(t, h)  v = Neg(p) }}>
        }}"""
    )
    check(model, {"h": noise(4), "x": noise(4, 4), "y": noise(4, 4, seed=1)})


def squeezed_if_single(source, result, axis):
    """What PyTorch exports for `squeeze(axis)` on a free axis."""
    return f"""
        {result}_s = Shape({source})
        {result}_n = Gather({result}_s, {axis})
        {result}_c = Equal({result}_n, one)
        {result} = If({result}_c) <
            then_branch = t () => (float[] p) {{ p = Squeeze({source}, {axis}) }},
            else_branch = e () => (float[] q) {{ q = Identity({source}) }}>
    """


CONSTANTS = {"one": ints(1), "last": ints(-1), "first": ints(0), "flat": ints(-1)}


@pytest.mark.parametrize("shape", [(1, 3, 1), (2, 3, 1), (1, 3, 2), (2, 3, 2)])
def test_both_ranks_are_kept_until_they_meet(shape, tmp_path):
    model = parse(
        f"""g (float[A, 3, B] x) => (float[] y, float[] side) {{
            {squeezed_if_single("x", "a", "last")}
            side = Neg(x)
            total = ReduceSum<keepdims=0>(side)
            {squeezed_if_single("a", "b", "first")}
            c = Softmax(b)
            d = Add(c, total)
            e = Reshape(d, flat)
            y = Tanh(e)
        }}""",
        **CONSTANTS,
    )
    check(model, {"x": noise(*shape)})
    warnings, layers = convert(model, tmp_path)
    assert not warnings
    assert layers.count("Tanh") == 1


@pytest.mark.parametrize("rows", [1, 3])
def test_squeeze_of_all_axes_with_a_free_one(rows):
    model = parse(
        "g (float[N, 1, 4] x) => (float[] y) { a = Squeeze(x) b = Softmax<axis=0>(a) y = Flatten(b) }"
    )
    check(model, {"x": noise(rows, 1, 4)})


def test_a_rank_that_its_reader_cannot_take_is_left_out(tmp_path):
    model = parse(
        f"""g (float[1, 2, 6, T] x) => (float[] y) {{
            {squeezed_if_single("x", "z", "last")}  y = Conv(z, w)
        }}""",
        w=noise(3, 2, 3),
        **CONSTANTS,
    )
    check(model, {"x": noise(1, 2, 6, 1)})
    (warning,), layers = convert(model, tmp_path)
    assert "else_branch was left out" in warning
    assert "If" not in layers


def test_a_rank_that_stays_open_is_refused(tmp_path):
    model = parse(
        f"g (float[3, T] x) => (float[] y) {{ {squeezed_if_single('x', 'z', 'last')} y = Neg(z) }}",
        **CONSTANTS,
    )
    with pytest.raises(UnsupportedModelError, match="known only at run time"):
        convert(model, tmp_path)
    check(model, {"x": noise(3, 1)}, dims={"T": 1})


BRANCHES = """g (float[3, 4] x, float[5, 4] z, bool c) => (float[] y) {{
    y = If(c) <then_branch = t () => (float[] p) {{ p = {} }}, else_branch = e () => (float[] q) {{ q = {} }}>
}}"""


def test_a_branch_whose_shapes_cannot_work_is_left_out(tmp_path):
    model = parse(BRANCHES.format("Add(x, z)", "Neg(x)"))
    check(model, {"x": X, "z": noise(5, 4), "c": np.array(False)}, expected=[-X])
    (warning,), _ = convert(model, tmp_path)
    assert "then_branch was left out" in warning


@pytest.mark.parametrize(
    ("then", "otherwise", "reason"),
    [("Add(x, z)", "Sub(z, x)", "do not match"), ("Add(x, c)", "Neg(x)", "type mismatch")],
)
def test_malformed_branches_are_refused(then, otherwise, reason, tmp_path):
    with pytest.raises(InvalidModelError, match=reason):
        convert(parse(BRANCHES.format(then, otherwise)), tmp_path)


def test_scan_cannot_have_more_scanned_inputs_than_inputs(tmp_path):
    model = parse(
        """g (float[3, 4] x) => (float[] y) {
            y = Scan(x) <num_scan_inputs=1099511627776, body = b (float[4] p) => (float[4] q) { q = Neg(p) }>
        }"""
    )
    with pytest.raises(InvalidModelError, match="num_scan_inputs"):
        convert(model, tmp_path)


@pytest.mark.parametrize("stop", [1, 9])
def test_a_flag_that_starts_as_a_scalar_and_is_assigned_by_adding_a_vector(stop):
    """Paddle2ONNX writes a loop with a break so."""
    model = parse(
        """g (float[3] x, int64 stop) => (y) {
            last, y = Loop <body = step (int64 i, bool on, int64[] done, float[3] s) => (more, again, next) {
                hit = Equal (i, stop)
                flag = If <then_branch = a () => (p) { p = Identity (one) },
                           else_branch = b () => (q) { q = Add (done, nothing) }> (hit)
                again = Add (flag, nothing)
                more = Less (again, one)
                next = Add (s, s)
            }> (four, yes, zero, x)
        }""",
        zero=0,
        one=1,
        four=4,
        nothing=[0],
        yes=True,
    )
    check(model, {"x": noise(3), "stop": np.int64(stop)}, expected=[noise(3) * 2 ** min(stop + 1, 4)])


def three_rounds(step, outputs="last, y", shape="1, 4, 4", **weights):
    """A loop that carries x as s and t, reads k, and gives rows r."""
    body = f"body = b (int64 i, bool on, float[] s) => (on, t, r) {{ {step} }}"
    text = f"g (float[{shape}] x, float[{shape}] k) => (y) {{ {outputs} = Loop <{body}> (n, yes, x) }}"
    return parse(text, n=np.array(3), yes=np.array(True), **weights)


@pytest.mark.parametrize(
    "row",
    [
        "r = InstanceNormalization (k, four, four)",
        "e = Exp (k)  sum = ReduceSum (e, last_axis)  r = Div (e, sum)",
        "c = Conv (s, w)  r = Add (c, k)",
        "v = Flatten (k)  r = Softmax (v)",
        "v = Concat <axis = 0> (k, s)  r = Softmax (v)",
        'r = ScatterND <reduction = "add"> (k, place, four)',
    ],
)
def test_each_round_reads_a_captured_tensor_as_it_was(row):
    model = three_rounds(
        f"t = Cos (s)  {row}", four=noise(4), place=ints(0, 1), last_axis=ints(2), w=noise(4, 4, 1)
    )
    check(model, {"x": noise(1, 4, 4), "k": noise(1, 4, 4, seed=1)})


@pytest.mark.parametrize(("row", "is_kept"), [("Neg (k)", False), ("ReduceSum (t)", True)])
def test_a_growing_value_whose_last_is_not_used(row, is_kept, tmp_path):
    model = three_rounds(f"t = Concat <axis = 1> (s, k)  r = {row}")
    check(model, {"x": noise(1, 4, 4), "k": noise(1, 4, 4, seed=1)})
    assert ("Concat" in convert(model, tmp_path)[1]) == is_kept


def test_no_rounds_leave_a_value_that_would_have_changed_its_shape():
    body = "body = b (int64 i, bool on, float[] s) => (on, t) { t = Concat <axis = 0> (x, x) }"
    text = f"g (float[3, 4] x, int64 n) => (y) {{ y = Loop <{body}> (n, yes, x) }}"
    check(parse(text, yes=np.array(True)), {"x": X, "n": np.array(0)})


def test_a_carried_value_keeps_its_rank_through_a_sequence():
    step = """q = SequenceConstruct (s)  c = ConcatFromSequence <axis = 0> (q)  size = Shape (c)
        t = Expand (k, size)  r = Neg (c)"""
    check(three_rounds(step, shape="m"), {"x": noise(5), "k": noise(5, seed=1)})


def test_a_scan_keeps_the_rank_of_a_state_that_it_splits_and_joins():
    step = "q = SplitToSequence <keepdims = 0> (s)  t = ConcatFromSequence <axis = 0, new_axis = 1> (q)"
    signature = "(float[n, 4] s, float[4] row) => (float[n, 4] t, float[n, 4] r)"
    body = f"body = b {signature} {{ {step}  r = Add (t, row) }}"
    model = parse(f"g (float[n, 4] x) => (y, z) {{ y, z = Scan <num_scan_inputs = 1, {body}> (x, x) }}")
    check(model, {"x": X})


def test_an_outer_value_is_handed_on_through_an_op_that_changes_nothing():
    step = 't = Pad <mode = "wrap"> (k, none)  r = Neg (s)'
    body = f"body = b (int64 i, bool on, float[3] s) => (on, t, r) {{ {step} }}"
    text = f"g (float[3] x, float[3] k) => (y, z) {{ y, z = Loop <{body}> (n, yes, x) }}"
    model = parse(text, n=np.array(2), yes=np.array(True), none=ints(0, 0))
    check(model, {"x": noise(3), "k": noise(3, seed=1)})
