"""GE graphs built by hand, against values worked out by hand from the documentation of each op.

No lowering takes part here, so a mistake made in both directions cannot cancel.
"""

import math

import numpy as np
import pytest

from graphferry import GraphferryError
from graphferry.graph import ElementType
from graphferry.opset import OpRules
from graphferry_ge._format import TRUTH, prototype_lines
from graphferry_ge.opdesc import ComputeGraph, Prototype
from support import assert_same
from support.ge import add_const, add_data, add_op, desc_of, finish, floats, run_graph

i32, i64 = np.int32, np.int64
GRID = floats([[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]])
MATRIX = floats([[1, 2, 3], [4, 5, 6]])
ROW = floats([[[[10, 20, 30, 40]]]])
NCHW = {"data_format": "NCHW"}
STEP_1 = {"strides": (1, 1, 1, 1), "pads": (0, 0, 0, 0)}
CORNER = {"ksize": (1, 1, 2, 2), "strides": (1, 1, 2, 2), "pads": (1, 0, 0, 1)}  # Top and right.


def case(op_type, expected, attributes=None, formats=None, **inputs):
    """The first of `inputs` is given at run time, and the others are constants."""
    expected = [
        e if isinstance(e, np.ndarray | np.generic) else floats(e)
        for e in (expected if type(expected) is tuple else [expected])
    ]
    return pytest.param(op_type, expected, attributes, formats or {}, inputs, id=op_type)


def image(*rows):
    return floats([[rows]])


def one_op(op_type, expected, attributes, formats, inputs):
    graph, prototype = ComputeGraph("main"), Prototype.find(op_type)
    (first, x), *constants = inputs.items()
    sources = {first: add_data(graph, "x", x)} | {k: add_const(graph, k, v) for k, v in constants}
    results = [desc_of(e) for e in expected]
    results += results[:1] * (len(prototype.outputs) - len(results))
    op = add_op(graph, "subject", op_type, results, attributes, **sources)
    for name, format in formats.items():
        op.input(name).desc = op.input(name).desc._replace(format=format)
    return finish(graph, *op.outputs[: len(expected)])


# fmt: off
CASES = [
    case("Conv2D", image([10, 20], [41, 52]) + 100, NCHW | {"strides": (1, 1, 1, 1), "pads": (1, 0, 0, 0)},
         {"filter": "NCHW"}, x=GRID[..., :2, :2], filter=image([1], [10]), bias=floats([100])),
    case("Conv2D", [[[[21], [43]]]], STEP_1, {"filter": "HWCN"},  # By default the channels come last.
         x=floats([[[[1, 2], [3, 4]]]]), filter=floats([[[[1], [10]]]])),
    case("Conv2D", image([31], [97]), NCHW | STEP_1 | {"strides": (1, 1, 2, 1), "dilations": (1, 1, 1, 2)},
         {"filter": "NCHW"}, x=GRID, filter=image([1, 10])),
    case("Conv2DTranspose", image([10, 2, 20, 0]),
         NCHW | {"strides": (1, 1, 1, 2), "pads": (0, 0, 1, 0), "output_padding": (0, 0, 0, 1)},
         {"filter": "NCHW"}, x=image([1, 2]), filter=image([1, 10]), input_size=i32([0, 0, 0, 0])),
    case("MaxPoolV3", image([-1, -3], [-4, -6]), CORNER, x=-GRID),
    case("MaxPoolV3", image([5, 6], [8, 9]), CORNER | {"padding_mode": "SAME"}, x=GRID),
    case("AvgPoolV2", image([1.5, 3], [6, 7.5]), CORNER, x=GRID),
    case("AvgPoolV2", image([0.75, 0.75], [6, 3.75]), CORNER | {"exclusive": False}, x=GRID),
    case("BatchNorm", [[[[2.5, 30]]]], {"is_training": False, "epsilon": 3.0}, x=floats([[[[2, 9]]]]),
         scale=floats([3, 10]), offset=floats([1, 0]), mean=floats([1, 0]), variance=floats([1, 6])),
    case("LayerNorm", ([[-1, 1], [1, 1]], [[3]], [[4]]), {"epsilon": 0.0},  # It starts at axis 0.
         x=floats([[1, 1], [5, 5]]), gamma=floats([[1, 1], [1, 1]]), beta=floats([[0, 2], [0, 0]])),
    case("RmsNorm", [[0.4, 14]], {"epsilon": 0.0}, x=floats([[1, 7]]), gamma=floats([2, 10])),
    case("InstanceNorm", image([-1, 3]), NCHW, x=image([0, 8]), gamma=floats([2]), beta=floats([1])),
    case("LRN", [[[[1 / 6]], [[2 / 15]], [[3 / 14]]]], {"depth_radius": 1, "beta": 1.0}, {"x": "NCHW"},
         x=floats([[[[1]], [[2]], [[3]]]])),
    case("MatMulV2", [[15, 52], [33, 97]], {"transpose_x2": True}, x1=MATRIX, x2=MATRIX,
         bias=floats([1, 20])),
    case("BatchMatMulV2", [[[41], [52], [63]]], {"adj_x1": True}, x1=MATRIX[None], x2=floats([[1], [10]])),
    case("SoftmaxV2", [[0.25, 0.75]], x=floats([[0, math.log(3)]])),
    case("ReduceSum", [6, 15], x=MATRIX, axes=i32([-1])),
    case("ReduceMean", MATRIX, x=MATRIX, axes=i32([])),
    case("ReduceMean", floats(3.5), {"noop_with_empty_axes": False}, x=MATRIX, axes=i32([])),
    case("Cumsum", [[5, 3, 0], [11, 6, 0]], {"exclusive": True, "reverse": True}, x=MATRIX, axis=i32(1)),
    case("ArgMaxV2", i64([1]), x=floats([[1, 7, 7]]), dimension=i32(1)),
    case("TopK", ([[3, 2], [6, 5]], i32([[2, 1], [2, 1]])), x=MATRIX, k=i32(2)),
    case("LeakyRelu", [0, 2], x=floats([-5, 2])),  # The slope is 0, not ONNX's 0.01.
    case("HardSigmoid", [0.75, 1], input_x=floats([1.5, 4])),  # Alpha is 1/6, not ONNX's 0.2.
    case("PRelu", [[[-1, -2], [-30, 4]]], x=floats([[[-1, -2], [-3, 4]]]), weight=floats([1, 10])),
    case("Swish", [0.9 * math.log(3)], {"scale": 2.0}, x=floats([math.log(3)])),
    case("Round", [0, 2, 2, -2], x=floats([0.5, 1.5, 2.5, -1.5])),
    case("TruncateDiv", i32([-3, 3]), x1=i32([-7, 7]), x2=i32(2)),
    case("Mod", i32([-1, 1]), x1=i32([-7, 7]), x2=i32([3, -3])),
    case("FloorMod", i32([2, -2]), x1=i32([-7, 7]), x2=i32([3, -3])),
    case("Cast", i32([-1, 2]), {"dst_type": 3}, x=floats([-1.9, 2.9])),
    case("Cast", i64([1]), {"dst_type": 9}, x=floats([1])),
    case("Shape", i32([2, 3]), x=MATRIX),
    case("Reshape", [[[1, 2, 3]], [[4, 5, 6]]], {"allowzero": 0}, x=MATRIX, shape=i32([0, 1, -1])),
    case("Squeeze", [10, 20, 30, 40], x=ROW),
    case("Transpose", floats([[[1, 4], [2, 5], [3, 6]]]), x=MATRIX[..., None], perm=i32([2, 1, 0])),
    case("Split", ([[1, 2, 3]], [[4, 5, 6]]), {"num_split": 2}, x=MATRIX, split_dim=i32(0)),
    case("SplitV", ([[1], [4]], [[2, 3], [5, 6]]), {"num_split": 2}, x=MATRIX, size_splits=i32([1, 2]),
         split_dim=i32(1)),
    case("StridedSliceV2", [[3, 1], [6, 4]], x=MATRIX, begin=i64([2]), end=i64([-9]), axes=i64([1]),
         strides=i64([-2])),
    case("PadV3", [[0, 1, 2, 3], [0, 4, 5, 6]], x=MATRIX, paddings=i32([0, 0, 1, 0])),
    case("PadV3", [[1, 2, 3], [4, 5, 6], [0, 0, 0]], {"paddings_contiguous": False}, x=MATRIX,
         paddings=i32([0, 0, 1, 0])),
    case("GatherV2", [[3, 1], [6, 4]], x=MATRIX, indices=i32([2, 0]), axis=i32([1])),
    case("GatherElements", [[4, 2, 6]], x=MATRIX, index=i32([[1, 0, 1]])),
    case("GatherNd", [4, 3], x=MATRIX, indices=i32([[1, 0], [0, 2]])),
    case("TensorScatterAdd", [[1, 2, 3], [34, 5, 6]], x=MATRIX, indices=i32([[1, 0], [1, 0]]),
         updates=floats([10, 20])),
    case("NonZero", i64([[0, 1], [1, 0], [1, 1]]), x=floats([[0, 1], [2, 3]])),
    case("Triu", [[0, 2, 3], [0, 0, 6]], {"diagonal": 1}, x=MATRIX),
    case("DepthToSpace", [[[[10], [20]], [[30], [40]]]], {"block_size": 2}, x=ROW),
    case("ResizeNearestNeighborV2", image([10, 30]), None, {"x": "NCHW"}, x=ROW, size=i32([1, 2])),
    case("ResizeNearestNeighborV2", image([20, 40]), {"half_pixel_centers": True}, {"x": "NCHW"}, x=ROW,
         size=i32([1, 2])),
    case("ResizeNearestNeighborV2", image([10, 30, 40]), {"align_corners": True}, {"x": "NCHW"}, x=ROW,
         size=i32([1, 3])),
    case("ResizeBilinearV2", image([15, 35]), {"half_pixel_centers": True}, {"x": "NCHW"}, x=ROW,
         size=i32([1, 2])),
    case("Resize", image([10, 30]), {"mode": "linear"}, x=ROW, sizes=i32([1, 1, 1, 2])),  # Not centred.
    case("Resize", image([15, 35]),
         {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"},
         x=ROW, sizes=i32([1, 1, 1, 2])),
    case("NonMaxSuppressionV6", i32([[0, 0, 1], [-1, -1, -1]]), boxes=floats([[[0, 0, 1, 1]] * 2]),
         scores=floats([[[0.5, 0.9]]]), max_output_size=i32(5)),
    case("Gelu", [0.841192], x=floats([1])),
    case("ScatterNdUpdate", [[1, 2, 3], [7, 8, 9]], var=MATRIX, indices=i32([[1]]),
         updates=floats([[7, 8, 9]])),
    case("AscendQuant", np.int8([-128, 2, 4, 127]), {"scale": 2.0, "offset": 1.0},
         x=floats([-99, 0.4, 1.6, 99])),
    case("AscendAntiQuant", [0.5, 2], {"scale": 0.5, "offset": -1.0}, x=np.int8([2, 5])),
    case("AscendDequant", [[1.5, -8]], x=i32([[3, -4]]), deq_scale=np.uint64([0x3F000000, 0x40000000])),
    case("MatMulV2", i32([[-21993]]), x1=np.int8([[100, -100]]), x2=np.int8([[-120], [100]]),
         bias=i32([7])),
    case("WeightQuantBatchMatmulV2", np.float16([[3.5, 4]]), {"transpose_weight": True},
         x=np.float16([[1, 2]]), weight=np.int8([[0, 2], [3, 1]]), antiquant_scale=np.float16([0.5, 2]),
         antiquant_offset=np.float16([1, -1])),
    case("PromptFlashAttention", np.float16([[[[2], [3]]]]),
         {"num_heads": 1, "input_layout": "BNSD", "next_tokens": 2**31 - 1},
         query=np.zeros((1, 1, 2, 1), np.float16), key=np.ones((1, 1, 2, 1), np.float16),
         value=np.float16([[[[2], [4]]]]), atten_mask=np.array([[False, True], [False, False]])),
]
# fmt: on


@pytest.mark.parametrize(("op_type", "expected", "attributes", "formats", "inputs"), CASES)
def test_an_op_gives_its_documented_values(tmp_path, op_type, expected, attributes, formats, inputs):
    graph = one_op(op_type, expected, attributes, formats, inputs)
    assert_same(run_graph(graph, tmp_path, x=next(iter(inputs.values()))), expected)


@pytest.mark.parametrize(
    ("op_type", "attributes", "formats", "inputs", "message"),
    [
        ("Exp", {"base": 2.0}, {}, {}, "base=2.0 is not supported"),
        ("MaxPoolV3", CORNER | {"ceil_mode": True}, {}, {}, "ceil_mode=True is not supported"),
        ("MaxPoolV3", CORNER, {"x": "NHWC"}, {}, "is NCHW, but its input is NHWC"),
        ("Conv2D", NCHW | STEP_1, {}, {"filter": GRID}, "'ND' does not say where its channels are"),
        ("BatchNorm", {}, {}, {"scale": floats([1]), "offset": floats([1])}, "inference only"),
    ],
)
def test_a_form_that_is_not_understood_is_refused(tmp_path, op_type, attributes, formats, inputs, message):
    with pytest.raises(GraphferryError, match=message):
        run_graph(one_op(op_type, [GRID], attributes, formats, {"x": GRID} | inputs), tmp_path, x=GRID)


def body(name, first, build, count=1):
    graph = ComputeGraph(name)
    inputs = [add_data(graph, f"in{k}", floats(0), k, _parent_node_index=first + k) for k in range(count)]
    return finish(graph, *build(graph, *inputs))


def apply(graph, op_type, result=ElementType.FLOAT, **inputs):
    return add_op(graph, op_type, op_type, [desc_of(floats(0))._replace(type=result)], **inputs).output()


@pytest.mark.parametrize(("condition", "expected"), [(floats(0), -4), (floats(0.5), 2), (floats([0]), 2)])
def test_a_condition_that_is_no_scalar_is_true_unless_it_is_empty(tmp_path, condition, expected):
    graph = ComputeGraph("main")
    sources = {"cond": add_data(graph, "c", condition), "input": [add_data(graph, "x", floats(4), 1)]}
    choice = add_op(graph, "choice", "If", [desc_of(floats(0))], **sources)
    choice.bind_subgraph("then_branch", body("a", 1, lambda g, x: [apply(g, "Sqrt", x=x)]))
    choice.bind_subgraph("else_branch", body("b", 1, lambda g, x: [apply(g, "Neg", x=x)]))
    assert run_graph(finish(graph, choice.output()), tmp_path, c=condition, x=floats(4))[0] == expected


@pytest.mark.parametrize(("start", "expected"), [(3, 48), (30, 30)])
def test_a_while_asks_its_condition_first(tmp_path, start, expected):
    graph = ComputeGraph("main")
    state = [add_data(graph, "x", floats(0)), add_const(graph, "limit", floats(25))]
    loop = add_op(graph, "loop", "While", [desc_of(floats(0))] * 2, input=state)
    loop.bind_subgraph(
        "cond", body("a", 0, lambda g, x, n: [apply(g, "Less", ElementType.BOOL, x1=x, x2=n)], 2)
    )
    loop.bind_subgraph("body", body("b", 0, lambda g, x, n: [apply(g, "Add", x1=x, x2=x), n], 2))
    assert run_graph(finish(graph, *loop.outputs), tmp_path, x=floats(start)) == [expected, 25]


def test_whiles_nest_only_up_to_the_limit(tmp_path):
    def looped(graph, x, depth):
        if not depth:
            return apply(graph, "Neg", x=x)
        loop = add_op(graph, f"loop{depth}", "While", [desc_of(floats(0))], input=[x])
        loop.bind_subgraph("cond", body(f"c{depth}", 0, lambda g, x: [x]))
        loop.bind_subgraph("body", body(f"b{depth}", 0, lambda g, x: [looped(g, x, depth - 1)]))
        return loop.output()

    graph = ComputeGraph("main")
    finish(graph, looped(graph, add_data(graph, "x", floats(0)), 30))
    with pytest.raises(GraphferryError, match="loops nest too deep"):
        run_graph(graph, tmp_path, x=floats(0))


def test_every_shipped_prototype_is_read():
    read = {op.partition(".")[2] for rules in OpRules.in_package("graphferry_ge._ops") for op in rules._ops()}
    assert {Prototype.find(name).type for name in prototype_lines()} == (
        read - {TRUTH} | {"Const", "Constant", "Data", "If", "While"}
    )
