"""Standard ops, written as GE's: which ops they become, and that the file then gives ONNX's numbers."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from graphferry.errors import UnsupportedModelError
from graphferry.graph import ElementType
from graphferry_ge._format import SCAN_OUTPUT, prototype_lines
from graphferry_ge.opdesc import GeModel, save
from support import TOOLKIT, assert_same, layer_types, make_model, noise, parse, run_ir, run_onnx
from support.ge import exported, floats, through_air, types_in

i8, i32, i64, u8 = np.int8, np.int32, np.int64, np.uint8
IMAGE, LINE, VOLUME, MATRIX = noise(2, 4, 5, 6), noise(2, 4, 7), noise(2, 2, 4, 4, 5), noise(3, 4)
VECTOR, POSITIVE = noise(4), noise(4, seed=1) ** 2
SIGNED = i32([[-7, 7, -8, 9]])
WINDOW = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 2]}
ON_IMAGE = "Unsqueeze {} Squeeze".format


class Fed:
    """An operand after the first that is known only at run time."""

    def __init__(self, array):
        self.array = array


def case(op, types, *operands, outputs=1, **attributes):
    """`types` are the GE ops that a node of fixed shapes becomes; after a + one that is among them."""
    return pytest.param(op, types, operands, outputs, attributes, id=f"{op}-{types.replace(' ', ',')}")


def model_of(op, operands, outputs=1, free=False, **attributes):
    names = ["" if x is None else f"in{k}" for k, x in enumerate(operands)]
    given = dict(zip(names, operands, strict=True))
    feed = {"in0": operands[0]} | {name: x.array for name, x in given.items() if isinstance(x, Fed)}
    weights = {name: x for name, x in given.items() if name and name not in feed}
    results = [f"out{k}" for k in range(outputs)]
    node = helper.make_node(op, names, results, name="subject", **attributes)
    shapes = {"in0": ["n", *operands[0].shape[1:]]} if free and operands[0].ndim else {}
    return make_model([node], feed, results, weights, opset=23, shapes=shapes), feed


# fmt: off
CASES = [
    case("Conv", "Conv2D", IMAGE, noise(6, 2, 2, 3), noise(6), group=2, dilations=[2, 1], **WINDOW),
    case("Conv", "Conv2D", IMAGE, noise(3, 4, 2, 2), auto_pad="SAME_LOWER"),
    case("Conv", ON_IMAGE("Conv2D"), LINE, noise(3, 4, 2), pads=[0, 2], strides=[2]),
    case("Conv", "Conv3D", VOLUME, noise(3, 2, 2, 2, 2), pads=[0, 1, 0, 1, 0, 2]),
    case("ConvTranspose", "Conv2DTranspose", IMAGE, noise(4, 3, 2, 3), noise(6), group=2,
         output_padding=[1, 0], **WINDOW),
    case("ConvTranspose", "Conv3DTranspose Add", VOLUME, noise(2, 3, 2, 2, 2), noise(3), strides=[1, 2, 1]),
    case("MaxPool", "MaxPoolV3", IMAGE, ceil_mode=1, **WINDOW),
    case("MaxPool", ON_IMAGE("MaxPoolV3"), LINE, kernel_shape=[3], pads=[1, 0]),
    case("MaxPool", "MaxPool3D", VOLUME, kernel_shape=[2, 1, 3]),
    case("MaxPool", "+ReduceMax", IMAGE, kernel_shape=[2, 2], dilations=[2, 1]),
    case("AveragePool", "AvgPoolV2", IMAGE, **WINDOW),
    case("AveragePool", "AvgPool3D", VOLUME, kernel_shape=[2, 2, 2], pads=[1, 0, 0, 0, 1, 0]),
    case("GlobalAveragePool", "GlobalAveragePool", IMAGE),
    case("Resize", "ResizeNearestNeighborV2", IMAGE, None, floats([1, 1, 2, 3]), nearest_mode="floor",
         coordinate_transformation_mode="asymmetric"),
    case("Resize", "ResizeBilinearV2", IMAGE, None, None, i64([7, 4]), axes=[2, 3], mode="linear"),
    case("Resize", "+GatherV2", IMAGE, None, floats([1, 1, 1.3, 1]), mode="linear"),
    case("GridSample", "GridSampler2D", IMAGE, noise(2, 3, 3, 2), padding_mode="border"),
    case("NonMaxSuppression", "+NonMaxSuppressionV6", noise(1, 9, 4), noise(1, 2, 9), i64([3]),
         floats([0.1])),
    case("BatchNormalization", "BatchNorm", IMAGE, VECTOR, -VECTOR, POSITIVE, POSITIVE, epsilon=0.1),
    case("InstanceNormalization", ON_IMAGE("InstanceNorm"), LINE, VECTOR, POSITIVE),
    case("GroupNormalization", "GroupNorm", IMAGE, VECTOR, POSITIVE, num_groups=2),
    case("LayerNormalization", "LayerNorm", LINE, noise(4, 7), axis=1),
    case("RMSNormalization", "+ReduceMean", LINE, noise(7)),
    case("LRN", "LRN", IMAGE, size=3, alpha=0.5),
    case("Gemm", "MatMulV2", MATRIX, noise(5, 4), noise(5), transB=1),
    case("Gemm", "MatMulV2 Mul Add", MATRIX, noise(3, 5), noise(4, 1), transA=1, alpha=0.5, beta=2.0),
    case("MatMul", "BatchMatMulV2 Squeeze", LINE, noise(7)),
    case("LSTM", "CommonLSTM", LINE, noise(2, 12, 7), noise(2, 12, 3), noise(2, 24), outputs=3, hidden_size=3,
         direction="bidirectional"),
    case("GRU", "CommonGRU", LINE, noise(1, 9, 7), noise(1, 9, 3), outputs=2, hidden_size=3,
         linear_before_reset=1),
    case("RNN", "+While", LINE, noise(1, 3, 7), noise(1, 3, 3), outputs=2, hidden_size=3),
    case("Softmax", "SoftmaxV2", LINE, axis=1),
    case("ReduceSum", "ReduceSum", LINE, keepdims=0),
    case("CumSum", "Cumsum", LINE, i64(1), reverse=1),
    case("ArgMax", "+ArgMaxV2", floats([[1, 7, 7, 0]]), axis=1, select_last_index=1),
    case("TopK", "+TopK", LINE, i64([2]), outputs=2, axis=1, largest=0),
    case("Div", "TruncateDiv", SIGNED, i32(2)),
    case("Mod", "FloorMod", SIGNED, i32([3, -3, 3, -3])),
    case("Max", "Cast Maximum Cast", SIGNED.astype(i8), i8(0)),
    case("Pow", "Cast Pow Cast", i32([4, 9]), floats(1.5)),
    case("Xor", "Equal LogicalNot", MATRIX > 0, VECTOR > 0),
    case("BitShift", "LeftShift", u8([1, 200]), u8(1), direction="LEFT"),
    case("Clip", "ClipByValue", MATRIX, floats(-0.5), floats(0.5)),
    case("Clip", "Maximum Minimum", MATRIX, floats(0.5), floats(-0.5)),
    case("PRelu", "PRelu", IMAGE, noise(4, 1, 1)),
    case("PRelu", "+SelectV2", IMAGE, noise(6)),
    case("Gelu", "Gelu", MATRIX, approximate="tanh"),
    case("Concat", "Cast ConcatD Cast", MATRIX > 0, noise(3, 2) > 0, axis=1),
    case("Shape", "+Shape", IMAGE, start=-4, end=-1),
    case("Expand", "Expand", VECTOR, i64([2, 1])),
    case("Expand", "Mul", VECTOR.astype(np.float64), i64([2, 1])),
    case("Flatten", "Reshape", LINE.astype(np.float64)),
    case("Reshape", "Reshape", LINE, i64([0, -1])),
    case("Split", "Split", IMAGE, outputs=2, axis=1, num_outputs=2),
    case("Split", "SplitV", LINE, outputs=2, axis=-1, num_outputs=2),
    case("Split", "+StridedSliceV2", LINE, i64([0, 7]), outputs=2, axis=2),
    case("Slice", "StridedSliceV2", LINE, i64([-1]), i64([-(2**63)]), i64([2]), i64([-2])),
    case("Range", "+Maximum", i32(5), Fed(i32(2)), i32(1)),
    case("Pad", "PadV3", MATRIX, i64([0, 2, 0, 1]), mode="reflect"),
    case("Pad", "+PadV3", MATRIX, Fed(i64([1, -1, -2, 2])), floats(7)),
    case("Pad", "+GatherV2", MATRIX, i64([0, -1, 0, 2]), mode="edge"),
    case("Concat", "ConcatV2", MATRIX.astype(np.float64), np.ones((3, 2)), axis=1),
    case("Concat", "", MATRIX, noise(3, 0), axis=1),
    case("DepthToSpace", "DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    case("Gather", "GatherV2", LINE, Fed(i64([[-1, 2]])), axis=2),
    case("GatherElements", "Less Add SelectV2 GatherElements", MATRIX, Fed(i64([[-1], [0], [2]])), axis=1),
    case("ScatterND", "+TensorScatterUpdate", MATRIX, Fed(i64([[-1, -2]])), floats([9])),
    case("ScatterElements", "+TensorScatterMax", MATRIX, i64([[1, 1, -1]]), floats([[8, 7, 9]]), axis=1,
         reduction="max"),
    case("Unique", "+TopK", i64([4, 1, 4, 0, 1, 4]), outputs=4, sorted=0),
    case("Unique", "+While", floats([[2, 1, 2, 1], [0, 5, 0, 3]]), outputs=4, axis=1),
    case("NonZero", "NonZero", MATRIX > 0),
    case("Trilu", "Tril", MATRIX, i64(-1), upper=0),
]
# fmt: on


@pytest.mark.parametrize(("op", "types", "operands", "outputs", "attributes"), CASES)
def test_an_op_becomes_ges_own_and_keeps_its_numbers(tmp_path, op, types, operands, outputs, attributes):
    model, feed = model_of(op, operands, outputs, free=True, **attributes)
    found = types_in(through_air(model, feed, tmp_path))
    if types.startswith("+"):
        assert types[1:] in found
    else:
        assert types_in(exported(model_of(op, operands, outputs, **attributes)[0], tmp_path)) == types.split()


def test_every_op_that_only_changes_its_name(tmp_path):
    unary = """Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish IsInf
        IsNaN LeakyRelu Log LogSoftmax Mish Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign
        Sqrt Tan Tanh""".split()
    binary = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Min Mul Pow Sub".split()
    operands = dict.fromkeys(unary, "x") | dict.fromkeys(binary, "xy") | {"And": "pq", "Or": "pq", "Not": "p"}
    operands |= {"BitwiseAnd": "ij", "BitwiseOr": "ij", "BitwiseXor": "ij", "BitwiseNot": "i", "Where": "pxy"}
    feed = {"x": floats([0.5, 0.25, 0.75]), "y": floats([0.5, 1, -2]), "i": i32([5, -6]), "j": i32([3, 12])}
    feed |= {"p": np.array([True, True, False]), "q": np.array([True, False, False])}
    nodes = [helper.make_node(op, list(names), [op]) for op, names in operands.items()]
    found = types_in(through_air(make_model(nodes, feed, operands), feed, tmp_path))
    assert len(set(found)) == len(found) == len(operands)
    assert set(found) <= prototype_lines().keys()


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        (
            "Conv",
            [IMAGE, noise(6, 2, 2, 3)],
            {"group": 2, "pads": [1, 2, 3, 4], "strides": [2, 1]},
            {"pads": (1, 3, 2, 4), "strides": (1, 1, 2, 1), "dilations": (1, 1, 1, 1), "groups": 2}
            | {"data_format": "NCHW", "offset_x": 0},
        ),
        ("AveragePool", [IMAGE], WINDOW, {"ksize": (1, 1, 2, 3), "pads": (1, 0, 0, 2), "exclusive": True}),
        ("BatchNormalization", [IMAGE, *[POSITIVE] * 4], {}, {"is_training": False, "data_format": "NCHW"}),
        ("LRN", [IMAGE], {"size": 5, "alpha": 2.5}, {"depth_radius": 2, "alpha": 0.5, "beta": 0.75}),
        ("Cast", [MATRIX], {"to": TensorProto.INT32}, {"dst_type": 3}),
        ("Pad", [MATRIX, i64([1, 2, 3, 4])], {}, {"paddings_contiguous": False}),
        ("Reshape", [LINE, i64([0, -1])], {}, {"allowzero": 0}),
        ("NonZero", [MATRIX], {}, {"transpose": True, "dtype": ElementType.INT64}),
    ],
)
def test_attributes_follow_ges_conventions(tmp_path, op, operands, attributes, expected):
    found = exported(model_of(op, operands, **attributes)[0], tmp_path)["subject"].attributes
    assert {name: found[name] for name in expected} == expected


def test_images_and_filters_are_labelled(tmp_path):
    graph = exported(model_of("Conv", [IMAGE, noise(3, 4, 1, 1), noise(3)], free=True)[0], tmp_path)
    assert [port.desc.format for port in graph["subject"].inputs[:3]] == ["NCHW", "NCHW", "ND"]
    assert graph["subject"].output().desc[:3] == (ElementType.FLOAT, (-1, 3, 5, 6), "NCHW")
    assert graph["in1"].output().desc.format == "NCHW"


def test_a_type_that_ge_lacks_is_narrowed_aloud_or_refused(tmp_path):
    model, _ = model_of("MatMul", [MATRIX.astype(np.float64), MATRIX.T.astype(np.float64)])
    (warning,) = TOOLKIT.convert(model, tmp_path / "m.air").warnings
    assert "GE's MatMulV2 takes no float64, so it works in float32" in warning
    with pytest.raises(UnsupportedModelError, match="no cast from float32 to uint4"):
        TOOLKIT.convert(model_of("Cast", [MATRIX], to=TensorProto.UINT4)[0], tmp_path / "m.air")


def test_four_bit_weights_are_stored_as_bytes(tmp_path):
    codes = np.random.default_rng(0).integers(16, size=(64, 32)).astype(ElementType.UINT4.dtype)
    text = "g (float[2,64] x) => (float[2,32] y) { w = DequantizeLinear(q, scale)  y = MatMul(x, w) }"
    graph = through_air(parse(text, q=codes, scale=floats(0.5)), {"x": noise(2, 64)}, tmp_path)
    assert [op.output().desc.type for op in graph if op.type == "Const" and op.output().desc.shape] == [
        ElementType.UINT8
    ]


def test_sub_byte_weights_are_widened_in_pieces(tmp_path):
    codes = np.ones((8192, 4096), ElementType.UINT4.dtype)
    text = "g (float[1,8192] x) => (float[1,4096] y) { w = DequantizeLinear(q, scale)  y = MatMul(x, w) }"
    onnx.save(parse(text, q=codes, scale=floats(0.5)), tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        report = TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.air")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < codes.size * 0.75 < report.nbytes


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomUniformLike", {"low": 2.0, "high": 8.0}, 5, 3**0.5),
        ("RandomNormalLike", {"mean": 5.0, "scale": 2.0}, 5, 2),
    ],
)
def test_random_numbers_have_their_distribution(tmp_path, op, attributes, mean, deviation):
    model, feed = model_of(op, [noise(20_000)], seed=0.0, **attributes)
    (drawn,) = (op for op in exported(model, tmp_path) if op.type.startswith("Random"))
    assert drawn.attributes["seed"] != 0
    TOOLKIT.convert(tmp_path / "model.air", tmp_path / "model.xml")
    (y,) = run_ir(tmp_path / "model.xml", feed)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.06)


BRANCHES = """
g (bool[1] c, float[n] x, float[n] z) => (float[n] y) {
    y = If(c) <then_branch = a () => (float[n] s) { s = Add(x, z) },
               else_branch = b () => (float[n] t) { t = Neg(z) }>
}"""
LOOP = """
g (int64 count, float[{0}] x, float[{0}] step) => (float[{0}] last, float[k, {0}] rows) {{
    go = Constant <value = bool {{1}}> ()
    last, rows = Loop(count, go, x) <body = b (int64 i, bool c, float[{0}] v)
        => (bool on, float[{0}] next, float[{0}] row) {{
        next = Add(v, step)
        row = Mul(v, v)
        limit = Constant <value = float {{9}}> ()
        top = ReduceMax <keepdims = 0> (next)
        on = Less(top, limit)
    }}>
}}"""


def parent_indices(graph):
    data = [op.attributes["_parent_node_index"] for op in graph if op.type == "Data"]
    (ending,) = (op for op in graph if op.type == "NetOutput")
    return data, [dict(port.desc.attributes).get("_parent_node_index") for port in ending.inputs]


@pytest.mark.parametrize("condition", [True, False])
def test_if_gets_a_scalar_and_its_captures(tmp_path, condition):
    feed = {"c": np.array([condition]), "x": VECTOR, "z": POSITIVE}
    (choice,) = (op for op in through_air(parse(BRANCHES), feed, tmp_path) if op.type == "If")
    assert (choice.input("cond").desc.shape, len(choice.inputs)) == ((), 3)
    assert [types_in(branch) for branch in choice.subgraphs.values()] == [["Add"], ["Neg"]]
    assert parent_indices(choice.subgraphs["else_branch"]) == ([1, 2], [0])


def run_as_written(graph, folder, feed):
    """Run a graph without the note that lets the reader skip the buffers of its scan outputs."""
    assert sum(op.attributes.pop(SCAN_OUTPUT, 0) for inner in graph.graphs() for op in inner) == 1
    save(GeModel(graph), folder / "plain.air")
    TOOLKIT.convert(folder / "plain.air", folder / "plain.onnx")
    return run_onnx(onnx.load(folder / "plain.onnx"), feed)


@pytest.mark.parametrize("count", [0, 5])
def test_a_counted_loop_writes_its_rows_in_place(tmp_path, count):
    model = parse(LOOP.format(2).replace("Less(top, limit)", "Identity(c)"))
    feed = {"count": i64(count), "x": floats([0, 1]), "step": floats([1, 2])}
    expected = [
        feed["x"] + count * feed["step"],
        (feed["x"] + floats(range(count))[:, None] * feed["step"]) ** 2,
    ]
    graph = through_air(model, feed, tmp_path, expected)
    assert "ScatterNDUpdate" not in layer_types(tmp_path / "model.xml")
    assert {"ScatterNdUpdate", "If", "ConcatD"} & set(types_in(graph.graphs()[-1])) == {"ScatterNdUpdate"}
    assert_same(run_as_written(graph, tmp_path, feed), expected)


@pytest.mark.parametrize("size", ["2", "n"])
@pytest.mark.parametrize("count", [2, 100])
def test_a_loop_stops_at_its_count_or_its_condition(tmp_path, size, count):
    feed = {"count": i64(count), "x": floats([0, 1]), "step": floats([1, 2])}
    graph = through_air(model := parse(LOOP.format(size)), feed, tmp_path)
    assert_same(run_as_written(graph, tmp_path, feed), run_onnx(model, feed))
    (loop,) = (op for op in graph if op.type == "While")
    everything = list(range(len(loop.inputs)))
    assert len(loop.outputs) == len(loop.inputs)
    assert parent_indices(loop.subgraphs["cond"]) == (everything, [None])
    assert parent_indices(loop.subgraphs["body"]) == (everything, everything)
