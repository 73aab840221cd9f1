"""Ops of older opsets keep their meaning."""

import numpy as np
import onnx
import pytest
from onnx import helper

from graphferry.graph import Graph, Node
from graphferry.opset import OPSET
from graphferry_onnx._read.lifting import LEGACY, lift
from support import check, check_op, make_model, noise, parse

X = noise(2, 4, 3, 5)
CHANNELS = [noise(4, seed=k) ** 2 for k in range(4)]

RUN_BY_ONNXRUNTIME = [
    (9, "Affine", [X], {"alpha": 2.0, "beta": -1.0}),
    (7, "BatchNormalization", [X, *(noise(4, 3, 5, seed=k) ** 2 for k in range(4))], {"spatial": 0}),
    (7, "BatchNormalization", [X, *CHANNELS], {"spatial": 1}),
    (7, "Clip", [X], {"min": -0.5}),
    (9, "Crop", [X], {"border": [1, 0, 2, 1]}),
    (9, "Crop", [X], {"border": [1, 1, 0, 0], "scale": [2, 3]}),
    (17, "DFT", [noise(2, 4, 3, 1)], {}),
    (7, "Dropout", [X], {"ratio": 0.3}),
    (9, "DynamicSlice", [X, np.int64([1]), np.int64([-1]), np.int64([3])], {}),
    (16, "GridSample", [X, noise(2, 3, 3, 2)], {"mode": "bilinear"}),
    (11, "Hardmax", [X], {"axis": 2}),
    (8, "ImageScaler", [X], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
    (11, "LogSoftmax", [X], {"axis": -2}),
    (8, "MeanVarianceNormalization", [X], {"across_channels": 1, "normalize_variance": 1}),
    (8, "MeanVarianceNormalization", [X], {"across_channels": 0, "normalize_variance": 0}),
    (10, "Pad", [X], {"pads": [0, 1, 0, 2, 0, 0, 1, 0], "value": 2.5}),
    (10, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    (9, "ParametricSoftplus", [X], {"alpha": 2.0, "beta": 0.5}),
    (17, "ReduceMean", [X], {"axes": [1, -1], "keepdims": 0}),
    (12, "ReduceSum", [X], {}),
    (10, "Resize", [X, np.float32([1, 1, 2.5, 0.6])], {}),
    (10, "Resize", [X, np.float32([1, 1, 0.7, 1.5])], {"mode": "linear"}),
    (10, "RoiAlign", [X, np.float32([[0, 0, 3, 2]]), np.int64([1])], {"output_height": 2}),
    (9, "Scale", [X], {"scale": 3.0}),
    (9, "ScaledTanh", [X], {"alpha": 2.0, "beta": 0.5}),
    (9, "Scatter", [X[0, 0], np.int64([[1], [4]]), noise(2, 1)], {"axis": 1}),
    (9, "Slice", [X], {"starts": [1, -3], "ends": [99, -1], "axes": [1, 3]}),
    (9, "Slice", [X], {"starts": [1], "ends": [2]}),
    (11, "Softmax", [X], {}),
    (11, "Split", [X], {"split": [1, 3], "axis": 1, "outputs": 2}),
    (13, "Split", [X], {"axis": 1, "outputs": 2}),
    (11, "Squeeze", [X[:, :1]], {"axes": [-3]}),
    (9, "TopK", [X], {"k": 2, "outputs": 2}),
    (11, "Unsqueeze", [X], {"axes": [-1, 0]}),
    (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    (9, "Upsample", [X, np.float32([1, 1, 2, 3])], {"mode": "linear"}),
]


@pytest.mark.parametrize(
    ("opset", "op", "operands", "attributes"),
    RUN_BY_ONNXRUNTIME,
    ids=[case[1] for case in RUN_BY_ONNXRUNTIME],
)
def test_against_onnxruntime(opset, op, operands, attributes):
    check_op(op, *operands, opset=opset, constant=range(1, len(operands)), **attributes)


def per_channel(values):
    return values.reshape(-1, 1, 1)


def normalized(x, scale, bias, mean, variance):
    return (x - per_channel(mean)) / np.sqrt(per_channel(variance) + 1e-5) * per_channel(scale) + per_channel(
        bias
    )


GROUPS = X.reshape(2, 2, -1)
GROUPS = (GROUPS - GROUPS.mean(2, keepdims=True)) / np.sqrt(GROUPS.var(2, keepdims=True) + 1e-5)

TOO_OLD_FOR_ONNXRUNTIME = [
    (6, "Add", [X, noise(4, 3)], {"broadcast": 1, "axis": 1}, X + noise(4, 3)[..., None]),
    (6, "BatchNormalization", [X, *CHANNELS], {"is_test": 1, "spatial": 0}, normalized(X, *CHANNELS)),
    (1, "Cast", [X], {"to": "INT32"}, X.astype(np.int32)),
    (1, "Concat", [X, X], {}, np.concatenate([X, X], 1)),
    (6, "Gemm", [X[0, 0], noise(5, 2), noise(2)], {"broadcast": 1}, X[0, 0] @ noise(5, 2) + noise(2)),
    (6, "Greater", [X, noise(2)], {"broadcast": 1, "axis": 0}, noise(2).reshape(2, 1, 1, 1) < X),
    (1, "GlobalLpPool", [X], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
    (18, "GroupNormalization", [X, np.float32([2, 3]), np.float32([0, 1])], {"num_groups": 2},
     (GROUPS * np.float32([[2], [3]]) + np.float32([[0], [1]])).reshape(X.shape)),
    (6, "PRelu", [X, CHANNELS[0]], {}, np.where(X < 0, X * per_channel(CHANNELS[0]), X)),
    (1, "Pad", [X[0, 0]], {"paddings": [1, 0, 0, 2]}, np.pad(X[0, 0], [(1, 0), (0, 2)])),
    (1, "Relu", [X], {"consumed_inputs": [0]}, X.clip(0)),
    (1, "Reshape", [X], {"shape": [0, -1]}, X.reshape(2, -1)),
    (1, "Tile", [X, np.float32(2), np.float32(1)], {}, np.tile(X, (1, 2, 1, 1))),
    (1, "Upsample", [X], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
]  # fmt: skip


@pytest.mark.parametrize(
    ("opset", "op", "operands", "attributes", "expected"),
    TOO_OLD_FOR_ONNXRUNTIME,
    ids=[case[1] for case in TOO_OLD_FOR_ONNXRUNTIME],
)
def test_against_the_specification(opset, op, operands, attributes, expected):
    check_op(op, *operands, opset=opset, constant=range(1, len(operands)), expected=[expected], **attributes)


@pytest.mark.parametrize("is_test", [0, 1])
def test_batch_normalization_with_the_outputs_of_training(is_test):
    weights = dict(zip("sbmv", CHANNELS, strict=True))
    node = helper.make_node("BatchNormalization", ["x", *weights], list("ycdef"), is_test=is_test)
    statistics = CHANNELS[2:] if is_test else [X.mean((0, 2, 3)), X.var((0, 2, 3))]
    model = make_model([node], {"x": X}, ["y"], weights, opset=6)
    check(model, {"x": X}, expected=[normalized(X, *CHANNELS[:2], *statistics)])


@pytest.mark.parametrize("lengths", ['""', "n"])
def test_scan_8_has_a_batch_axis(lengths):
    model = parse(
        f"""g (float[2, 5] h, float[2, 3, 5] x, int64[2] n) => (float[2, 5] last, float[2, 3, 5] y) {{
            last, y = Scan({lengths}, h, x) <num_scan_inputs=1, directions=[1],
                body = b (float[5] s, float[5] p) => (float[5] t, float[5] u) {{
                    m = Mul(s, w)  t = Add(m, p)  u = Softmax<axis=0>(t) }}>
        }}""",
        opset=8,
        w=noise(5),
    )
    check(model, {"h": noise(2, 5), "x": X[:, 0], "n": np.int64([3, 2])})


def test_every_attribute_that_an_op_has_lost_is_lifted():
    """So that a form which the tables miss fails here, and not on a user's model."""
    samples = {"INT": 1, "FLOAT": 2.0, "STRING": "FLOAT", "INTS": (1,), "FLOATS": (1.0,)}
    missed = []
    for old in onnx.defs.get_all_schemas_with_history():
        if old.domain or old.since_version > OPSET:
            continue
        attributes = {name: samples.get(a.type.name) for name, a in old.attributes.items()}
        node = Graph().insert(Node(old.name, attributes=attributes))
        lift(node, old.since_version)
        if node.domain != LEGACY:
            present = onnx.defs.get_schema(node.op_type, OPSET).attributes
            missed += [(old.name, old.since_version, name) for name in node.attributes if name not in present]
    assert not missed
