"""The forms that ATC compiles wrongly are not written, and the reader computes what ATC does of them."""

import numpy as np
import pytest

from graphferry.errors import InvalidModelError, UnsupportedModelError
from graphferry_ge.opdesc import ComputeGraph, TensorDesc, get_weights, load
from support import TOOLKIT, assert_same, noise, one_node, parse, run_onnx
from support.atc import miscompiled, run_in_float16
from support.ge import (
    add_const,
    add_data,
    add_op,
    desc_of,
    exported,
    finish,
    floats,
    run_graph,
    through_air,
    types_in,
)

i32, i64 = np.int32, np.int64
IMAGE, STEPS = noise(1, 2, 4, 5), noise(4, 2, 3)
GRU_WEIGHTS = noise(1, 6, 3), noise(1, 6, 2), noise(1, 12)
LSTM_WEIGHTS = noise(1, 8, 3), noise(1, 8, 2)
BOXES = floats([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]])
SCORES = floats([[[0.9, 0.8, 0.7]]])


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_linear_resize_keeps_its_coordinates_down_to_one_pixel(tmp_path, coordinates, is_known):
    form = {"mode": "linear", "axes": [2, 3], "coordinate_transformation_mode": coordinates}
    model, feed = one_node(
        "Resize", IMAGE, None, None, i64([1, 8]), constant=[3] * is_known, free=[0], **form
    )
    assert "ResizeBilinearV2" in types_in(through_air(model, feed, tmp_path))


def test_each_operand_of_a_slice_is_a_const_of_its_own(tmp_path):
    text = "g (float[3, 4] x) => (y, z) { y = Slice(x, last, front, last, last)  z = ReduceMean(x, last) }"
    graph = through_air(parse(text, last=i64([-1]), front=i64([-9])), {"x": noise(3, 4)}, tmp_path)
    (cut,) = (op for op in graph if op.type == "StridedSliceV2")
    assert [port.source.readers for port in cut.inputs[1:]] == [1] * 4


def test_a_slice_that_would_overwrite_a_shared_const_is_not_read(tmp_path):
    graph, x = ComputeGraph("main"), noise(3, 4)
    last, front = add_const(graph, "last", i64([-1])), add_const(graph, "front", i64([-9]))
    operands = {"x": add_data(graph, "x", x), "begin": last, "end": front, "axes": last, "strides": last}
    finish(graph, add_op(graph, "flip", "StridedSliceV2", [desc_of(x)], **operands).output())
    assert len(miscompiled(graph)) == 2
    with pytest.raises(InvalidModelError, match="ATC overwrites it"):
        run_graph(graph, tmp_path, x=x)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_positions_past_2048_survive_float16(tmp_path, mode):
    x = (np.arange(3001, dtype=np.float32) % 7).reshape(1, 1, -1)
    model, feed = one_node("Resize", x, None, floats([1, 1, 2]), constant=[2], free=[2], mode=mode)
    graph = through_air(model, feed, tmp_path)
    assert_same(run_in_float16(graph, tmp_path, feed), run_onnx(model, feed), atol=0.01)
    graph = exported(model, tmp_path)
    for op in graph:
        op.attributes.pop("_keep_dtype", None)
    (unmarked,), (right,) = run_in_float16(graph, tmp_path, feed), run_onnx(model, feed)
    assert np.abs(unmarked[..., :6000] - right[..., :6000]).max() > 0.2


@pytest.mark.parametrize(
    ("op", "shapes"), [("MatMulInteger", [(2, 96), (96, 3)]), ("ConvInteger", [(1, 32, 4), (2, 32, 3)])]
)
def test_integer_sums_do_not_overflow_a_product_in_float16(tmp_path, op, shapes):
    operands = [np.random.default_rng(0).integers(200, 256, shape).astype(np.uint8) for shape in shapes]
    model, feed = one_node(op, *operands, constant=[1])
    (y,) = run_in_float16(through_air(model, feed, tmp_path), tmp_path, feed, always=["MatMulV2", "Conv2D"])
    assert y.min() > 65504
    np.testing.assert_allclose(y, run_onnx(model, feed)[0], rtol=2e-3)


def test_arithmetic_on_data_is_left_to_atcs_precision(tmp_path):
    text = "g (float[4, 8] x) => (int32[4, 8] y) { h = Exp(x)  r = Relu(h)  y = Cast <to = 6> (r) }"
    assert not any("_keep_dtype" in op.attributes for op in exported(parse(text), tmp_path))


@pytest.mark.parametrize(
    ("direction", "linear", "form"),
    [("forward", 1, "CommonGRU"), ("forward", 0, "While"), ("reverse", 1, "While")],
)
def test_a_gru_is_ges_own_only_where_atc_computes_it(tmp_path, direction, linear, form):
    attributes = {"hidden_size": 2, "direction": direction, "linear_before_reset": linear}
    model, feed = one_node("GRU", STEPS, *GRU_WEIGHTS, constant=[1, 2, 3], outputs=2, **attributes)
    assert form in types_in(through_air(model, feed, tmp_path))


def test_an_lstm_is_ges_own_only_with_plain_constants(tmp_path):
    model, feed = one_node("LSTM", STEPS, *LSTM_WEIGHTS, hidden_size=2)
    assert "While" in types_in(through_air(model, feed, tmp_path))
    model, _ = one_node("LSTM", STEPS, *LSTM_WEIGHTS, constant=[1, 2], hidden_size=2)
    assert types_in(exported(model, tmp_path, compress_to_fp16=True)) == ["CommonLSTM"]


@pytest.mark.parametrize("limit", [2, 2**63 - 1])
def test_the_spare_rows_of_a_suppression_are_declared_and_dropped(tmp_path, limit):
    scores = np.concatenate([SCORES, -SCORES], axis=1)
    operands = BOXES, scores, i64([limit]), floats([0.5]), floats([-0.75])
    graph = through_air(*one_node("NonMaxSuppression", *operands, constant=[2, 3, 4]), tmp_path)
    (found,) = (op for op in graph if op.type == "NonMaxSuppressionV6")
    assert found.output().desc.shape == (2 * min(limit, 3), 3)


@pytest.mark.parametrize(("limit", "constant", "centred"), [(4, [], 0), (0, [], 0), (2**63 - 1, [2], 1)])
def test_a_limit_that_ges_suppression_lacks_takes_a_loop(tmp_path, limit, constant, centred):
    operands = np.abs(noise(2, 30, 4)), noise(2, 3, 30), i64([limit]), floats([0.2]), floats([-0.5])
    model, feed = one_node(
        "NonMaxSuppression", *operands, constant=constant, free=[1], center_point_box=centred
    )
    model.graph.input[1].type.tensor_type.shape.dim[2].dim_param = "d1"
    assert "While" in types_in(through_air(model, feed, tmp_path))
    assert "at most 700" in TOOLKIT.convert(model, tmp_path / "m.air").warnings[0]


@pytest.mark.parametrize(("size", "stride", "pads"), [(256, 128, [0, 0]), (300, 7, [5, 9]), (3, 64, [1, 0])])
def test_a_long_window_or_stride_is_folded_into_the_channels(tmp_path, size, stride, pads):
    operands = noise(2, 4, 700), noise(6, 2, size) / 16, noise(6)
    model, feed = one_node("Conv", *operands, constant=[1, 2], free=[2], strides=[stride], pads=pads, group=2)
    (conv,) = (op for op in through_air(model, feed, tmp_path) if op.type == "Conv2D")
    assert conv.input("filter").desc.shape == (6, 2 * stride, 1, -(-size // stride))
    assert conv.attributes["strides"] == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("op", "shapes", "free", "warning"),
    [
        ("Conv", [(1, 1, 9), (1, 1, 3)], [2], "1-D convolution with free dims"),
        ("Conv", [(1, 1, 300), (1, 1, 256)], [], "does not promise right results"),
        ("Conv", [(1, 1, 2, 5000), (1, 1, 1, 1)], [], "more than 4096 wide"),
        ("ConvTranspose", [(1, 1, 3, 3), (1, 1, 2, 2)], [2], "may work out a size of 0"),
    ],
)
def test_a_convolution_that_troubles_atc_draws_one_warning(tmp_path, op, shapes, free, warning):
    model, _ = one_node(op, *(noise(*shape) for shape in shapes), constant=[1], free=free)
    (found,) = TOOLKIT.convert(model, tmp_path / "m.air").warnings
    assert warning in found


def test_a_transposed_convolution_states_its_real_size(tmp_path):
    model, _ = one_node("ConvTranspose", IMAGE, noise(2, 3, 2, 2), constant=[1], strides=[2, 1])
    assert not TOOLKIT.convert(model, tmp_path / "m.air").warnings
    assert get_weights(load(tmp_path / "m.air").graph["subject"])[0].numpy().tolist() == [1, 3, 8, 6]


def one_op(op_type, results, attributes, *, early, **inputs):
    """A graph as the first release ended it, with the output's name on a descriptor, or as any other."""
    graph = ComputeGraph("main")
    (first, x), *constants = inputs.items()
    sources = {first: add_data(graph, "x", x)} | {k: add_const(graph, k, v) for k, v in constants}
    op = add_op(graph, "subject", op_type, [desc_of(y) for y in results], attributes, **sources)
    if early:
        port = finish(graph, op.output())["main_end"].input(0)
        port.desc = TensorDesc(*port.desc[:2], name="y")
        return graph
    return finish(graph, op.output())


@pytest.mark.parametrize("early", [True, False])
def test_a_file_means_what_it_did_for_its_writer(tmp_path, early):
    """The first release took these three ops to be ONNX's. To ATC they are not."""

    def compare(ge_type, attributes, inputs, onnx_attributes, constant):
        model, feed = one_node(ge_type.removeprefix("Common"), *constant, **onnx_attributes)
        expected = run_onnx(model, feed)
        inputs = {name: x for name, x in zip(inputs, constant, strict=True) if x is not None}
        graph = one_op(ge_type, expected, attributes, early=early, **inputs)
        assert_same(run_graph(graph, tmp_path, x=constant[0]), expected[:1])

    form = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    meant = form if early else form | {"coordinate_transformation_mode": "asymmetric"}
    compare("Resize", form, ["x", "roi", "scales", "sizes"], meant, [IMAGE, None, None, i64([1, 2, 7, 9])])
    form = {"hidden_size": 2, "direction": "reverse", "linear_before_reset": 0}
    meant = form if early else {"hidden_size": 2, "linear_before_reset": 1}
    compare("CommonGRU", form, "xwrb", meant | {"outputs": 2}, [STEPS, *GRU_WEIGHTS])
    rows = i32([[0, 0, 0], [0, 0, 2]] + [[-1, -1, -1]] * (not early))
    inputs = {"boxes": BOXES, "scores": SCORES, "max_output_size": i32(5), "iou_threshold": floats(0.5)}
    graph = one_op("NonMaxSuppressionV6", [rows], {}, early=early, **inputs)
    assert_same(run_graph(graph, tmp_path, x=BOXES), [rows])


def test_a_linear_resize_for_which_atc_has_no_kernel_is_not_read(tmp_path):
    graph = one_op("Resize", [IMAGE], {"mode": "linear"}, early=False, x=IMAGE, sizes=i32([1, 2, 8, 8]))
    graph["x"].input(0).desc = graph["x"].input(0).desc._replace(shape=(-1, 2, 4, 5))
    with pytest.raises(UnsupportedModelError, match="no linear kernel"):
        run_graph(graph, tmp_path, x=IMAGE)
