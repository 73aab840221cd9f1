"""Ops that move, pad, index and make elements, by their native mappings and by their decompositions."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import graphferry
from graphferry.errors import InvalidModelError, UnsupportedModelError
from support import check, check_op, layer_types, make_model, noise, parse, run_converted

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def ints(*items):
    return np.array(items, np.int64)


def indices(size, *shape):
    return np.random.default_rng(shape).integers(-size, size, shape)


def one_node(op, *operands, outputs=1, opset=21, constant=(), **attributes):
    arrays = {f"in{k}": np.asarray(x) for k, x in enumerate(operands) if x is not None}
    weights = {f"in{k}": arrays.pop(f"in{k}") for k in constant if operands[k] is not None}
    names, results = ["" if x is None else f"in{k}" for k, x in enumerate(operands)], list("abcd"[:outputs])
    node = helper.make_node(op, names, results, **attributes)
    return make_model([node], arrays, results, weights, opset=opset), arrays


def by_reference(op, *operands, **options):
    """What ONNX's reference gives, for forms that onnxruntime lacks."""
    model, feed = one_node(op, *operands, **options)
    return ReferenceEvaluator(model).run(None, feed)


def every_way(op, *operands, expected=None, **options):
    """With all operands given at run time, with a free axis and constant operands, and folded."""
    count = len(operands)
    for constant in range(0), range(1, count), range(count):
        model, feed = one_node(op, *operands, constant=constant, **options)
        if constant.start and np.ndim(operands[0]):
            model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
        check(model, feed, expected=expected)


X = noise(3, 4, 5)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (-1, INT64_MIN, -1),
        (1, 3, -1),
        (3, 1, 1),
        (9, -9, -2),
        (-9, INT64_MAX, 3),
        (-9, INT64_MIN, -1),
        (0, 5, 9),
    ],
)
def test_slice(start, end, step):
    check(*one_node("Slice", X, ints(start), ints(end), ints(-1), ints(step), constant=range(1, 5)))
    end = np.clip(end, -99, 99)  # The CPU device keeps only the low 32 bits of an input.
    every_way("Slice", X, ints(start), ints(end), ints(-1), ints(step))


@pytest.mark.parametrize("axes", [[0], [-1, 1], [3, 0, 4]])
def test_squeeze_and_unsqueeze(axes):
    every_way("Unsqueeze", X[0], ints(*axes))
    every_way("Squeeze", np.expand_dims(X[0], axes), ints(*axes))


def test_unsqueeze_with_no_axes():
    check_op("Unsqueeze", X, ints(), constant=[1], expected=[X])


@pytest.mark.parametrize("repeats", [(7, 6, 4, 2), (1, 1, 1, 1), (2, 1, 0, 3)])
def test_tile(repeats):
    every_way("Tile", noise(2, 3, 4, 5), ints(*repeats))


@pytest.mark.parametrize("shape", [(), (1,), (2, 1, 1, 5), (3, 0, 1)])
def test_expand(shape):
    every_way("Expand", X[:, :1], ints(*shape))


def test_split():
    every_way("Split", X, ints(1, 0, 3), axis=-2, outputs=3)
    every_way("Split", noise(7, 2), num_outputs=3, outputs=3)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("limits", [(1, 10, 4), (10, -3, -3), (5, 5, 1), (5, 0, 2)])
def test_range(limits, dtype):
    every_way("Range", *(np.array(x, dtype) for x in limits))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [(0, 1, 2, 1, 2, 0), (0, -1, 2, 0, 1, -2)])
def test_pad(pads, mode):
    every_way("Pad", X, ints(*pads), np.float32(1.5), mode=mode)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_chosen_axes_by_more_than_their_size(mode):
    expected = np.pad(X, [(0, 0), (9, 0), (1, 12)], mode)
    every_way("Pad", X, ints(1, 9, 12, 0), None, ints(-1, 1), mode=mode, expected=[expected])


def test_pad_may_crop_more_than_there_is():
    every_way("Pad", ints(1, 2, 3), ints(-4, 2), np.int64(7), expected=[ints(7)])


def test_pad_keeps_a_large_integer_fill():
    every_way("Pad", ints(1, 2), ints(1, 1), np.int64(2**30 + 1))


def test_center_crop_pad():
    every_way("CenterCropPad", X, ints(2, 7), axes=[-1, 1])


GATHERS = [
    ("Gather", [indices(4, 2, 3)], {"axis": 1}),
    ("GatherElements", [indices(4, 3, 6, 5)], {"axis": 1}),
    ("GatherElements", [indices(5, 2, 3, 7)], {"axis": -1}),
    ("GatherND", [indices(3, 2, 6, 2)], {}),
    ("GatherND", [indices(4, 3, 2, 1)], {"batch_dims": 1}),
    ("GatherND", [indices(5, 3, 4, 1)], {"batch_dims": 2}),
    ("Compress", [np.array([True, False, True])], {"axis": -1}),
    ("Compress", [np.array([False, True, True])], {}),
    ("Compress", [np.array([False, False])], {"axis": 0}),
    ("ReverseSequence", [ints(3, 1, 0, 2)], {}),
    ("ReverseSequence", [ints(4, 1, 2)], {"batch_axis": 0, "time_axis": 1}),
    ("Trilu", [], {}),
    ("Trilu", [np.int64(-1)], {"upper": 0}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), GATHERS)
def test_reading_by_position(op, operands, attributes):
    every_way(op, X, *operands, **attributes)


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [*((name, np.float32) for name in ["none", "add", "mul", "max", "min", "mean"]), ("mean", np.int64)],
)
def test_scatters(reduction, dtype):
    x = (X[0] * 4).astype(dtype)
    rows = ints(-1, 0, 2) if reduction == "none" else ints(-1, 0, 3)
    for op, *operands in [
        ("ScatterElements", x, np.tile(rows[:, None], 2), x[:3, 2:4]),
        ("ScatterND", x, rows[:, None], x[1:]),
        ("ScatterND", x, np.stack([rows, rows * 0 - 2], 1), x[0, :3]),
    ]:
        options = {"reduction": reduction, "opset": 29}
        every_way(op, *operands, expected=by_reference(op, *operands, **options), **options)


@pytest.mark.parametrize(
    ("mode", "starts"), [("linear", None), ("linear", ints(0, 2, 1)), ("circular", ints(3, 9, 0))]
)
def test_tensor_scatter(mode, starts):
    operands, options = (X, noise(3, 2, 5), starts), {"mode": mode, "opset": 24}
    every_way(
        "TensorScatter", *operands, expected=by_reference("TensorScatter", *operands, **options), **options
    )


@pytest.mark.parametrize("x", [X.round(), X > 0, np.zeros((2, 2), np.int64), np.zeros((0, 2), np.float32)])
def test_non_zero(x):
    every_way("NonZero", x)


@pytest.mark.parametrize("axis", [0, -1, 1])
def test_one_hot(axis):
    every_way("OneHot", ints([0, -1, 4], [2, -4, -5]), np.int64(4), np.float32([-2, 3]), axis=axis)


@pytest.mark.parametrize("axis", [None, 1, -1])
@pytest.mark.parametrize(("sort", "outputs"), [(0, 1), (0, 4), (1, 2)])
def test_unique(axis, sort, outputs):
    x = np.random.default_rng(1).integers(0, 3, (3, 3, 3)).astype(np.float32)
    x = x[np.ix_(*[[2, 0, 2, 1, 0]] * 3)]
    check_op("Unique", x, axis=axis, sorted=sort, outputs=outputs)


@pytest.mark.parametrize("k", [-1, 0, 2])
def test_eye_like(k):
    check_op("EyeLike", X[0], k=k, dtype=TensorProto.INT64)


@pytest.mark.parametrize("op", ["DepthToSpace", "SpaceToDepth"])
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks(op, mode):
    x, options = noise(2, 8, 4, 6), {"blocksize": 2, "mode": mode, "opset": 28}
    expected = by_reference(op, x, **options)
    check_op(op, x, expected=expected, **options)
    check(*one_node(op, x, **options), expected=expected, toolkit=decomposing(op))


@pytest.mark.parametrize("code", [{"bits": 7}, {"radix": 3, "group_size": 5}, {"radix": 6, "group_size": 9}])
@pytest.mark.parametrize("storage", [TensorProto.UINT8, TensorProto.UINT32])
def test_pack_and_unpack(code, storage):
    x = np.random.default_rng(0).integers(0, code.get("radix") or 2 ** code["bits"], (23, 2), np.uint8)
    options = {"axis": 0, "opset": 29, **code}
    (packed,) = by_reference("Pack", x, output_type=storage, **options)
    check_op("Pack", x, output_type=storage, expected=[packed], **options)
    check_op("Unpack", packed, np.int64(23), expected=[x], **options)


def decomposing(op):
    """A toolkit that uses an op's decomposition once, as a backend without the op would."""

    def rewrite(model, context):
        node = next(node for node in model.graph if node.op == op)
        builder = context.builder(node)
        builder.commit(builder._apply(context.ops.own("decomposition", op)[0]))
        return True

    class Plugin:
        @graphferry.hookimpl
        def graphferry_passes(self):
            return [graphferry.plugin.Pass("decompose", "simplified", rewrite)]

    return graphferry.Toolkit(plugins=[Plugin()])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        *(case for case in GATHERS if case[0] in ("GatherElements", "GatherND")),
        ("Pad", [ints(0, -1, 2, 1, 1, -2), np.float32(3)], {}),
        ("ScatterND", [ints([2, -1], [0, 1]), X[0, :2]], {}),
    ],
)
def test_decompositions_of_ops_that_ir_has(op, operands, attributes):
    check(*one_node(op, X, *operands, **attributes), toolkit=decomposing(op))


def test_a_mask_built_from_constants_is_folded(tmp_path):
    model = parse(
        """g (float[4, 6] x) => (float[4, 6] y) {
            lower = Trilu<upper=0>(ones)
            wide = Pad(lower, pads)
            where = NonZero(wide)
            tuples = Transpose(where)
            picked = GatherND(wide, tuples)
            mask = ScatterND(wide, tuples, picked)
            y = Add(x, mask)
        }""",
        ones=noise(4, 4),
        pads=ints(0, 1, 0, 1),
    )
    check(model, {"x": noise(4, 6)})
    graphferry.convert(model, tmp_path / "m.xml")
    assert sorted(layer_types(tmp_path / "m.xml")) == ["Add", "Const", "Parameter", "Result"]


def draw(op, *operands, **attributes):
    return run_converted(*one_node(op, *operands, seed=1.0, **attributes))[0]


def test_uniform_numbers():
    for x in (
        draw("RandomUniform", shape=[200, 100], low=2.0, high=6.0),
        draw("RandomUniformLike", np.zeros((200, 100), np.int32), dtype=TensorProto.FLOAT, low=2.0, high=6.0),
    ):
        assert (x.shape, x.dtype) == ((200, 100), np.float32)
        np.testing.assert_allclose(np.quantile(x, [0, 0.25, 0.5, 1]), [2, 3, 4, 6], atol=0.05)


def test_normal_numbers():
    x = draw("RandomNormal", shape=[200, 100], mean=3.0, scale=2.0)
    np.testing.assert_allclose(np.quantile(x, [0.0228, 0.1587, 0.5, 0.9772]), [-1, 1, 3, 7], atol=0.15)


def test_two_draws_differ_and_a_seed_repeats():
    model = parse(
        "g (float[N] x) => (float[N] a, float[N] b) { a = RandomNormalLike(x) b = RandomNormalLike(x) }"
    )
    assert not np.array_equal(*run_converted(model, {"x": noise(50)}))
    np.testing.assert_array_equal(draw("RandomNormalLike", X), draw("RandomNormalLike", X))


def test_bernoulli():
    p = np.float32([0, 0.3, 1])
    np.testing.assert_allclose(draw("Bernoulli", np.tile(p, (9000, 1))).mean(0), p, atol=0.02)


def test_multinomial():
    p = np.float32([[0.2, 0, 0.8, 0], [0, 0.5, 0.1, 0.4]])
    with np.errstate(divide="ignore"):
        samples = draw("Multinomial", np.log(p), sample_size=9000)
    shares = np.array([np.bincount(row, minlength=4) / 9000 for row in samples])
    np.testing.assert_allclose(shares, p, atol=0.02)
    assert not shares[p == 0].any()


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "reason"),
    [
        ("Pad", [ints(0, 0, 1, 0, 0, 1)], {"mode": "mirror"}, UnsupportedModelError, "mirror"),
        ("Pad", [ints(1, 1)], {}, InvalidModelError, "number of pads"),
        ("Pad", [ints(-4, 0, 0, 0, 0, 0)], {}, InvalidModelError, "negative dim"),
        ("GatherND", [ints([0, 0, 0, 0])], {}, InvalidModelError, "address 4 axes"),
        ("ScatterND", [ints([0]), X[:1]], {"reduction": "xor"}, UnsupportedModelError, "xor"),
        ("DepthToSpace", [], {"blocksize": 2}, InvalidModelError, "four axes"),
    ],
)
def test_bad_nodes_are_refused(op, operands, attributes, error, reason):
    with pytest.raises(error, match=reason):
        run_converted(*one_node(op, X, *operands, constant=range(1, 1 + len(operands)), **attributes))


@pytest.mark.parametrize("more", ["", ", axes", ", axes, steps", ', "", steps'])
@pytest.mark.parametrize("via", [None, ".air"])
def test_slice_limits_that_are_sliced_out_of_a_table(more, via):
    model = parse(
        f"""bag (float[n, 6] x, int64[m] offsets, int64[1] i) => (y) {{
            j = Add (i, axes)
            k = Add (j, axes)
            start = Slice (offsets, i, j)
            end = Slice (offsets, j, k)
            y = Slice (x, start, end{more})
        }}""",
        axes=np.array([1]),
        steps=np.array([2]),
    )
    check(model, {"x": noise(7, 6), "offsets": np.array([0, 1, 5]), "i": np.array([1])}, via=via)


@pytest.mark.parametrize("type", [np.int32, np.int64])
def test_a_backward_slice_to_the_greatest_integer_runs_to_the_front(type):
    end = np.iinfo(type).max
    limits = np.array([[-1, 1], [end, end], [0, 1], [-1, 1]], type)
    check_op("Slice", noise(4, 5), *limits, constant=[1, 2, 3, 4])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
def test_a_scattered_sum_of_narrow_integers_wraps(dtype):
    nodes = 's = ScatterElements <reduction = "add"> (x, places, x)  y = Cast <to = 6> (s)'
    model = parse(f"g ({np.dtype(dtype).name}[2] x) => (y) {{ {nodes} }}", places=np.array([1, 0]))
    check(model, {"x": np.array([np.iinfo(dtype).max, 5], dtype)})
