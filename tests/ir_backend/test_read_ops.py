"""Each of IR's ops, read and written as ONNX, gives on onnxruntime what it gives on OpenVINO."""

import numpy as np
import pytest

from graphferry.errors import UnsupportedModelError
from support import noise, openvino
from support.ir_sources import check_ir, save_ir, to_onnx

ov = openvino.opset15
X, IMAGE, VOLUME = noise(2, 3, 4), noise(2, 4, 7, 6), noise(1, 8, 2, 4, 2)
WHOLE = np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
BOXES = np.sort(np.abs(noise(2, 9, 2, 2)), axis=2).reshape(2, 9, 4)
ROIS = np.array([[0.5, 1, 4, 5], [1, 0, 5, 3.5]], np.float32)
STEPS = np.float32(np.arange(9)[:, None] < [9, 6])
WINDOW = {"strides": [2, 2], "pads_begin": [1, 0], "pads_end": [0, 1]}
CONV = {**WINDOW, "dilations": [1, 2]}
OBLONG = {"max_size": [20.0], "aspect_ratio": [2.0]}
YOLO = {"coords": 4, "classes": 2, "mask": [3, 4], "axis": 1, "end_axis": 3, "anchors": [1.0, 2.0]}
ALIGN = {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": 2, "spatial_scale": 0.9, "mode": "avg"}
DRAW = {"convert_type": "i32", "with_replacement": True, "log_probs": False, "global_seed": 1, "op_seed": 2}
POOL = {**WINDOW, "kernel": [3, 3]}


def layer(type, opset, *operands, **attributes):
    """An op by its name and attributes in IR. Lists and numbers become constants."""
    inputs = [
        x if isinstance(x, openvino.Node | openvino.Output) else ov.constant(constant(x)) for x in operands
    ]
    return openvino.utils.node_factory.NodeFactory(f"opset{opset}").create(type, inputs, attributes)


def constant(value):
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def case(type, opset, *operands, given=1, outputs=None, **attributes):
    """The first `given` operands are inputs of the model."""

    def build(*inputs):
        return layer(type, opset, *inputs, *operands[given:], **attributes).outputs()[:outputs]

    words = [str(value) for value in attributes.values() if isinstance(value, str)]
    return pytest.param(build, operands[:given], id="-".join([type, str(opset), *words]))


def resize(opset, *operands, mode, by="sizes", rounding="round_prefer_floor", way="half_pixel", pad=0):
    attributes = {"mode": mode, "shape_calculation_mode": by, "nearest_mode": rounding, "antialias": False}
    attributes |= {"pads_begin": [0, 0, pad, 0], "pads_end": [0, 0, 0, pad], "cube_coeff": -0.5}
    return case("Interpolate", opset, IMAGE, *operands, coordinate_transformation_mode=way, **attributes)


def recurrent(kind, opset, gates, *, biases=0, directions=0, **attributes):
    lead = [directions] * bool(directions)
    states = [noise(2, *lead, 5, seed=k) for k in range(1 + (gates == 4))]
    weights = noise(*lead, gates * 5, 4), noise(*lead, gates * 5, 5), noise(*lead, (biases or gates) * 5)
    operands = (X, *states, np.array([3, 2], np.int32)) if directions else (X[:, 0], *states)
    activations = {1: ["tanh"], 3: ["sigmoid", "tanh"], 4: ["sigmoid", "tanh", "tanh"]}[gates]
    return case(kind, opset, *operands, *weights, hidden_size=5, activations=activations, **attributes)


def detection(*, classes=1, **attributes):
    """Two images, four classes and thirty priors."""
    corners = np.sort(np.random.default_rng(0).random((30, 2, 2), np.float32), axis=1)
    priors = np.stack([corners.reshape(-1), np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), 30)])[None]
    rows = 1 if attributes.get("variance_encoded_in_target") else 2
    usual = {"normalized": True, "nms_threshold": 0.3, "confidence_threshold": 0.2, "top_k": 12}
    usual |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "share_location": classes == 1}
    operands = noise(2, 120 * classes), noise(2, 120, seed=1), priors[:, :rows]
    return case("DetectionOutput", 8, *operands, given=2, **usual | attributes)


def priors(type, opset, given=2, **attributes):
    return case(type, opset, np.int32([2, 3]), np.int32([40, 50]), given=given, offset=0.25, **attributes)


def strided(begin, end, strides, /, **given):
    names = "begin", "end", "new_axis", "shrink_axis", "ellipsis"
    masks = {f"{name}_mask": [*given.get(name, []), 0, 0, 0, 0][:4] for name in names}
    return case("StridedSlice", 1, IMAGE, begin, end, strides, **masks)


CASES = [
    *(
        case(name, 15, X)
        for name in "Abs Ceiling Erf HSigmoid HSwish IsFinite Mish Negative SoftPlus".split()
    ),
    *(case(name, 15, X, X[0, 0]) for name in "Divide FloorMod Mod NotEqual SquaredDifference".split()),
    *(case(name, 15, WHOLE, np.int32([5, -5, 2, -2])) for name in "BitwiseXor FloorMod Mod Maximum".split()),
    case("Divide", 1, WHOLE, np.int32([5, -5, 2, -2]), m_pythondiv=True),
    case("Divide", 1, WHOLE, np.int32([5, -5, 2, -2]), m_pythondiv=False),
    case("BitwiseAnd", 13, X > 0, X < 1),
    case("BitwiseRightShift", 15, WHOLE, np.int32(1)),
    case("Select", 1, X > 0, X > 1, X < -1),
    case("Round", 5, np.float32([-2.5, -0.5, 0.3, 0.5, 1.5, 2.5]), mode="half_away_from_zero"),
    case("Clamp", 1, WHOLE, min=-2.5, max=3e38),
    case("PRelu", 1, noise(2, 3, 3), [0.1, 0.2, 0.3]),
    case("PRelu", 1, X, [0.1, 0.2, 0.3, 0.4]),
    case("Swish", 4, X, 1.7),
    case("Gelu", 2, X),
    case("FakeConvert", 13, X * 200, 2.0, 0.5, destination_type="f8e4m3"),
    case("FakeConvert", 13, X, 2.0, destination_type="f8e5m2"),
    case("FakeQuantize", 1, X, -0.7, 0.9, 0.1, 3.0, levels=16),
    case("FakeQuantize", 1, X, 0.2, 0.4, -1.0, 1.0, levels=2),
    case("Reshape", 1, X, [0, -1], special_zero=True),
    case("Squeeze", 1, X[:1], [0, 1]),
    case("Tile", 1, X, [2, 1, 1, 2]),
    case("Tile", 1, X, [2]),
    case("Broadcast", 3, X[0], [3, 5, 4], [0, 2], mode="explicit"),
    case("VariadicSplit", 1, X, 2, [1, -1, 1]),
    strided([1, 0, 5], [0, 0, 0], [1, 1, -2], new_axis=[1], ellipsis=[0, 1], end=[0, 0, 1]),
    strided([0, -1, 3], [1, 0, 1], [1, 1, -1], shrink_axis=[0, 1], begin=[0, 0, 1]),
    case("Pad", 12, X, [0, 1, -1], [1, 0, 2], 1.5, pad_mode="constant"),
    case("Pad", 1, X, [0, 2, 1], [1, 0, 3], pad_mode="symmetric"),
    case("Reverse", 1, X, [True, False, True], mode="mask"),
    case("ReverseSequence", 1, X, np.int32([1, 3, 2, 3]), batch_axis=2, seq_axis=1),
    case("Roll", 7, X, [1, -5], [1, 2]),
    case("Range", 4, np.array(1, np.int32), 7, 2.0, output_type="f32"),
    case("Eye", 9, np.array(3), 4, 1, [2], output_type="i32"),
    *(
        case(name, 1, VOLUME, block_size=2, mode=mode)
        for name in ("DepthToSpace", "SpaceToDepth")
        for mode in ("blocks_first", "depth_first")
    ),
    case("SpaceToBatch", 2, IMAGE, [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 3]),
    case("BatchToSpace", 2, noise(12, 2, 3, 2), [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2]),
    case("ShuffleChannels", 3, IMAGE, axis=-1, group=2),
    case("Col2Im", 15, noise(8, 6), [4, 6], [2, 2], **CONV),
    case("ExtractImagePatches", 3, IMAGE, sizes=[2, 3], strides=[2, 1], rates=[2, 1], auto_pad="valid"),
    case("Gather", 8, X, [[0, -1], [2, 1]], 2, batch_dims=1),
    case("GatherND", 5, X, np.ones((2, 3, 1), np.int32), batch_dims=2),
    case("ScatterUpdate", 3, X, [[3], [0]], noise(2, 3, 2, 1), 2),
    case("ScatterNDUpdate", 15, X, [[1], [1]], X * 2, reduction="sub"),
    *(
        case(
            "ScatterElementsUpdate",
            12,
            X[0],
            [[0, 0], [1, 3]],
            noise(2, 2),
            1,
            reduction=how,
            use_init_val=keeps,
        )
        for how in ("sum", "prod", "max", "mean")
        for keeps in (True, False)
    ),
    case("SliceScatter", 15, X, noise(2, 3, 2), [1], [9], [2], [2]),
    case("OneHot", 1, WHOLE, 4, 2.0, -1.0, axis=1),
    case("TopK", 3, IMAGE, 3, axis=2, mode="min", sort="index", index_element_type="i64"),
    case("Bucketize", 3, WHOLE, np.int32([-2, 0, 3]), with_right_bound=False, output_type="i32"),
    case("SearchSorted", 15, np.sort(X), noise(2, 3, 5), right_mode=True),
    case("EmbeddingBagPackedSum", 3, X[0], [[0, 2], [1, 1]], noise(2, 2)),
    case("EmbeddingBagOffsets", 15, X[0], [0, 2, 1, 1], [0, 3, 3], 1, reduction="mean"),
    case("MatMul", 1, X, X[0], transpose_a=False, transpose_b=True),
    case("MatMul", 1, X, X[0, :, 0], transpose_a=True, transpose_b=True),
    case("ReduceLogicalOr", 1, X > 1, [0, -1], keep_dims=True),
    case("ReduceSum", 1, X, np.int64([]), keep_dims=False),
    *(
        case("MVN", 6, IMAGE, axes, eps=0.1, normalize_variance=True, eps_mode="inside_sqrt")
        for axes in ([-1], [2, 3], [1])
    ),
    case("MVN", 2, IMAGE, eps=0.1, normalize_variance=True, across_channels=True),
    case("BatchNormInference", 5, X, *np.abs(noise(4, 3)), epsilon=0.1),
    case("NormalizeL2", 1, IMAGE, [1], eps=2.0, eps_mode="max"),
    case("GRN", 1, IMAGE, bias=0.5),
    case("LRN", 1, IMAGE, [2, 3], alpha=0.5, beta=0.75, bias=1.0, size=3),
    case("ScaledDotProductAttention", 13, IMAGE, IMAGE[:, :, :5], IMAGE[:, :, 2:], given=3, causal=True),
    case("ScaledDotProductAttention", 13, X, X, X, np.tri(3, dtype=bool), 0.3, given=4, causal=False),
    *(
        case("Convolution", 1, IMAGE, noise(3, 4, 2, 2), auto_pad=mode, **CONV)
        for mode in ("explicit", "same_lower", "valid")
    ),
    case("Convolution", 1, np.int32(IMAGE * 9), np.int32(noise(3, 4, 2, 2) * 9), **CONV),
    case("GroupConvolution", 1, IMAGE, noise(2, 3, 2, 2, 2), auto_pad="same_upper", **CONV),
    case("GroupConvolutionBackpropData", 1, IMAGE, noise(2, 2, 3, 2, 2), output_padding=[1, 0], **CONV),
    case("ConvolutionBackpropData", 1, IMAGE, noise(4, 3, 3, 3), auto_pad="same_upper", **CONV),
    *(
        case("ConvolutionBackpropData", 1, IMAGE, noise(4, 3, 3, 3), [14, 12], auto_pad=mode, **CONV)
        for mode in ("same_upper", "same_lower")
    ),
    case("MaxPool", 1, IMAGE, rounding_type="ceil", **POOL),
    case("MaxPool", 8, IMAGE, dilations=[1, 1], axis=2, index_element_type="i32", auto_pad="valid", **POOL),
    *(
        case("AvgPool", 1, IMAGE, rounding_type=way, **POOL, **{"exclude-pad": out})
        for way in ("floor", "ceil")
        for out in (True, False)
    ),
    *(
        case(
            "AvgPool",
            14,
            IMAGE,
            rounding_type="ceil_torch",
            **WINDOW,
            kernel=[3, width],
            **{"exclude-pad": False},
        )
        for width in (2, 3)
    ),
    case("AvgPool", 1, IMAGE, **WINDOW, kernel=[3, 1], **{"exclude-pad": False}),
    case("AdaptiveAvgPool", 8, IMAGE, [3, 4]),
    case("AdaptiveMaxPool", 8, IMAGE, [1, 3], index_element_type="i32"),
    resize(4, [9, 4], [1.0, 1.0], [2, 3], mode="nearest", rounding="simple", way="asymmetric"),
    resize(4, [1, 1], [1.5, 0.5], [2, 3], mode="linear", by="scales"),
    resize(11, [12, 10], [3, 2], mode="linear_onnx", way="align_corners", pad=1),
    resize(11, [2, 4, 14, 3], mode="cubic"),
    resize(11, [3, 11], [2, 3], mode="bilinear_pillow"),
    resize(11, [3, 11], [2, 3], mode="bicubic_pillow"),
    case("Interpolate", 1, IMAGE, [13, 11], axes=[2, 3], mode="linear", align_corners=True),
    case("Interpolate", 1, IMAGE, [13, 11], axes=[2, 3], mode="linear", align_corners=False),
    case("Interpolate", 1, IMAGE, [14, 11], axes=[2, 3], mode="nearest", align_corners=False),
    case("Interpolate", 1, IMAGE, [14, 11], axes=[2, 3], mode="nearest", align_corners=True),
    case("Interpolate", 1, IMAGE, [4, 11], axes=[3, 2], mode="nearest", align_corners=True),
    *(
        case("ROIAlign", 9, IMAGE, ROIS, [1, 0], aligned_mode=mode, **ALIGN)
        for mode in ("asymmetric", "half_pixel", "half_pixel_for_nn")
    ),
    case("ROIPooling", 2, IMAGE, [[1.0, 0, 1, 4, 5]], output_size=[2, 2], spatial_scale=1.0, method="max"),
    *(
        case(
            "NonMaxSuppression", 9, BOXES, noise(2, 2, 9), 3, 0.2, 0.1, given=2, sort_result_descending=sorts
        )
        for sorts in (True, False)
    ),
    recurrent("LSTMSequence", 5, 4, directions=2, direction="bidirectional"),
    recurrent("GRUSequence", 5, 3, biases=4, directions=1, direction="reverse", linear_before_reset=True),
    recurrent("LSTMCell", 4, 4),
    recurrent("GRUCell", 3, 3),
    recurrent("RNNCell", 1, 1),
    case("DFT", 7, noise(3, 5, 4, 2), [1, -1], [4, -1]),
    case("IDFT", 7, noise(3, 5, 4, 2), [0]),
    case("RDFT", 9, X, [1, 2]),
    case("IRDFT", 9, noise(3, 5, 4, 2), [1, 2]),
    case("STFT", 15, noise(2, 40), noise(6), 8, 3, transpose_frames=True),
    detection(keep_top_k=[5], clip_after_nms=True),
    detection(keep_top_k=[50], classes=4, background_label_id=2, clip_before_nms=True),
    detection(
        keep_top_k=[-1],
        background_label_id=-1,
        variance_encoded_in_target=True,
        code_type="caffe.PriorBoxParameter.CORNER",
    ),
    detection(keep_top_k=[-1], top_k=-1),
    priors("PriorBox", 1, min_size=[9.0, 20.0], max_size=[20.0, 30.0], aspect_ratio=[2.0, 0.5], flip=True),
    priors("PriorBox", 1, min_size=[9.0], clip=True, step=16.0, variance=[0.1, 0.1, 0.2, 0.2]),
    priors("PriorBox", 8, given=0, min_size=[9.0], **OBLONG, min_max_aspect_ratios_order=False),
    priors("PriorBoxClustered", 1, width=[9.0, 30.0], height=[20.0, 4.0], clip=False, step_w=8.0, step_h=9.0),
    case("RegionYolo", 1, noise(2, 14, 3, 2), num=2, do_softmax=True, **YOLO),
    case("RegionYolo", 1, noise(2, 14, 3, 2), num=6, do_softmax=False, **YOLO),
    case("ReorgYolo", 2, noise(2, 8, 4, 6), stride=[2]),
    *(
        case("CTCGreedyDecoder", 1, noise(9, 2, 3), STEPS, given=2, ctc_merge_repeated=merges)
        for merges in (True, False)
    ),
    case(
        "CTCGreedyDecoderSeqLen", 6, noise(2, 9, 3), np.int32([7, 9]), np.int32(0), classes_index_type="i64"
    ),
    case("Multinomial", 13, np.float32([[0, 0, 3], [0, 1, 0]]), 4, **DRAW),
    case(
        "ScaledDotProductAttention",
        13,
        IMAGE,
        IMAGE,
        IMAGE,
        np.tri(7, k=-2, dtype=bool),
        given=4,
        causal=False,
    ),
]


@pytest.mark.parametrize(("build", "arrays"), CASES)
def test_an_op_keeps_its_numbers(build, arrays):
    check_ir(build, *arrays, atol=1e-4)


@pytest.mark.parametrize(("shape", "is_bias"), [((1, 3, 1, 1), True), ((1, 1, 1, 3), False)])
def test_a_convolution_takes_its_bias_back(shape, is_bias):
    def build(x):
        return ov.add(layer("Convolution", 1, x, noise(3, 4, 2, 2), **CONV), noise(*shape))

    assert ("Add" not in check_ir(build, IMAGE)) == is_bias


def test_windows_and_reshapes_take_free_sizes():
    def build(x):
        y = layer(
            "GroupConvolution", 1, x, noise(2, 4, 2, 3, 3), auto_pad="same_upper", **WINDOW, dilations=[1, 1]
        )
        y = layer("ShuffleChannels", 3, y, axis=1, group=2)
        return layer("AdaptiveAvgPool", 8, layer("Roll", 7, y, [1], [3]), [2, 2])

    check_ir(build, IMAGE, free=(0, 2, 3), atol=1e-4)


@pytest.mark.parametrize(
    ("low", "high", "levels"), [(0, 2.55, 256), (-1.28, 1.27, 256), (-1.27, 1.27, 255), (-0.4, 1.1, 16)]
)
@pytest.mark.parametrize("factors", [1, [[1], [2], [0.5]]])
def test_fake_quantize_becomes_a_pair_of_quantizers(low, high, levels, factors):
    limits = [np.float32(factors) * np.float32(limit) for limit in (low, high)]
    written = check_ir(lambda x: layer("FakeQuantize", 1, x, *limits, *limits, levels=levels), X * 2)
    assert written[-2:] == ["QuantizeLinear", "DequantizeLinear"]


def packed(type, shape):
    """A constant of any type, with random bits."""
    tensor = openvino.Tensor(type, openvino.Shape(shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = np.random.default_rng(0).integers(0, 256, tensor.byte_size)
    return openvino.op.Constant(tensor)


@pytest.mark.parametrize("type", ["u8", "i8", "u4", "i4", "nf4", "f4e2m1", "u6", "u3", "u2", "u1"])
@pytest.mark.parametrize("shape", [[64, 2, 16], [64, 32]])
def test_compressed_weights_stay_compressed(tmp_path, type, shape):
    type, grid = getattr(openvino.Type, type), [*shape[:-1], 1]

    def build(x):
        weights = ov.convert(packed(type, shape), "f32")
        if type in (openvino.Type.u8, openvino.Type.u4):
            weights = ov.subtract(weights, ov.convert(packed(type, grid), "f32"))
        weights = ov.multiply(weights, ov.convert(ov.constant(noise(*grid, dtype=np.float16) / 64), "f32"))
        return ov.matmul(x, ov.reshape(weights, [64, 32], False), False, True)

    written = check_ir(build, noise(3, 32), atol=1e-4)
    assert ("DequantizeLinear" in written) == (type.to_string() in ("u8", "i8", "u4", "i4"))
    assert to_onnx(save_ir(tmp_path, build, noise(3, 32))).ByteSize() < 64 * 32 * 2


@pytest.mark.parametrize("type", ["i4", "nf4", "f4e2m1"])
def test_weights_that_are_decoded_in_float16_are_not_rounded(type):
    def build(x):
        codes, scales = packed(getattr(openvino.Type, type), [64, 2, 16]), noise(64, 2, 1, dtype=np.float16)
        weights = ov.reshape(ov.multiply(ov.convert(codes, "f16"), ov.constant(scales)), [64, 32], False)
        return ov.matmul(x, ov.convert(weights, "f32"), False, True)

    check_ir(build, noise(3, 32), atol=1e-4)


@pytest.mark.parametrize("step", [1, -1])
def test_a_tensor_iterator_slices_carries_and_joins(step):
    def build(x, h):
        part, state = ov.parameter([2, 1, 4], np.float32), ov.parameter([2, 1, 4], np.float32)
        new, last = ov.result(ov.tanh(ov.add(part, state))), ov.result(ov.negative(part))
        loop, span = ov.tensor_iterator(), ((0, 1, 1, -1, 1) if step > 0 else (-1, -1, 1, 0, 1))
        loop.set_function(openvino.Model([new, last], [part, state]))
        loop.set_sliced_input(part, x.output(0), *span)
        loop.set_merged_input(state, h.output(0), new.output(0))
        ends = [loop.get_iter_value(result.output(0), -1) for result in (new, last)]
        return [loop.get_concatenated_slices(new.output(0), *span), *ends]

    assert "Loop" in check_ir(build, X, noise(2, 1, 4))


@pytest.mark.parametrize("count", [-1, 2])
def test_a_loop_ends_by_its_count_or_its_condition(count):
    def build(x, trips, starts):
        number, state = ov.parameter([1], np.int32), ov.parameter([-1, 3, 4], np.float32)
        go_on, row = ov.result(ov.less(number, np.int32(3))), ov.result(ov.unsqueeze(state, 1))
        new, loop = ov.result(ov.add(state, ov.convert(number, "f32"))), ov.loop(trips, starts)
        loop.set_function(openvino.Model([go_on, new, row], [number, state]))
        loop.set_special_body_ports([0, 0])
        loop.set_merged_input(state, x.output(0), new.output(0))
        last = loop.get_iter_value(new.output(0), -1)
        return [last, loop.get_concatenated_slices(row.output(0), 0, 1, 1, -1, 1)]

    check_ir(build, X, np.int32([count]), np.array([True]), free=(0,))


@pytest.mark.parametrize("condition", [True, False])
def test_an_if_gives_each_branch_its_own_operands(condition):
    def build(x, flag):
        first, second = (ov.parameter([2, 3, 4], np.float32) for _ in range(2))
        results = ov.result(ov.relu(first)), ov.result(ov.negative(second))
        choice = ov.if_op(flag)
        choice.set_then_body(openvino.Model([results[0]], [first]))
        choice.set_else_body(openvino.Model([results[1]], [second]))
        choice.set_input(x.output(0), first, None)
        choice.set_input(ov.exp(x).output(0), None, second)
        return [choice.set_output(*results)]

    assert "If" in check_ir(build, X, np.array(condition))


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda x: layer("Inverse", 14, ov.slice(x, [0], [6], [1], [2]), adjoint=False), "openvino.Inverse"),
        (
            lambda x: layer("MaxPool", 1, x, rounding_type="ceil", **{**POOL, "kernel": [2, 1]}),
            "wholly in the padding",
        ),
        (lambda x: layer("Add", 1, x, x, auto_broadcast="pdpd"), "auto_broadcast='pdpd'"),
    ],
)
def test_what_onnx_cannot_express_is_refused_by_name(tmp_path, build, named):
    with pytest.raises(UnsupportedModelError, match=named):
        to_onnx(save_ir(tmp_path, build, IMAGE))
