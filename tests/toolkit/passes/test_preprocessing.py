"""A model with preprocessing gives on raw frames what its source gives on prepared ones."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from graphferry.cli import main
from graphferry.errors import InvalidModelError, UsageError
from graphferry.passes._preprocessing import preprocess
from support import TOOLKIT, assert_same, check, noise, parse, run_ir, run_onnx

MEAN, SCALE = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
CAMERA = {"input_type": "uint8", "layout": "NHWC", "reverse_channels": True, "mean": MEAN, "scale": SCALE}
FRAME = np.random.default_rng(0).integers(0, 256, (1, 6, 8, 3), np.uint8)
PREPARED = ((FRAME[..., ::-1] - MEAN) / SCALE).transpose(0, 3, 1, 2)
BODIES = {
    "unpadded": ("y = Conv (x, w)", ["Cast", "Transpose", "Conv"]),
    "biased": ("y = Conv (x, w, b)", ["Cast", "Transpose", "Conv"]),
    "padded": ("y = Conv <pads = [1, 1, 1, 1]> (x, w, b)", ["Cast", "Transpose", "Sub", "Conv"]),
    "same": ('y = Conv <auto_pad = "SAME_UPPER"> (x, w)', ["Cast", "Transpose", "Sub", "Conv"]),
    "grouped": ("y = Conv <group = 3> (x, g)", ["Cast", "Transpose", "Gather", "Sub", "Div", "Conv"]),
    "shared": (
        "c = Conv <pads = [1, 1, 1, 1]> (x, w)  y = Add (c, x)",
        ["Cast", "Transpose", "Gather", "Sub", "Div", "Conv", "Add"],
    ),
}


def network(nodes="y = Conv (x, w)", inputs="float[n,3,6,8] x"):
    return parse(f"g ({inputs}) => (y) {{ {nodes} }}", w=noise(3, 3, 3, 3), g=noise(3, 1, 3, 3), b=noise(3))


@pytest.mark.parametrize("via", [None, ".air"])
@pytest.mark.parametrize("body", BODIES)
def test_raw_frames_give_the_results_of_prepared_ones(body, via):
    model = network(BODIES[body][0])
    check(model, {"x": FRAME}, expected=run_onnx(model, {"x": PREPARED}), via=via, atol=1e-4, **CAMERA)


@pytest.mark.parametrize("body", BODIES)
def test_steps_fold_into_a_convolution_only_where_that_is_exact(body):
    graph = TOOLKIT.load(network(BODIES[body][0]), **CAMERA).graph
    assert [node.op for node in graph if not node.outputs[0].fact.value] == BODIES[body][1]


def test_a_model_that_takes_its_channels_last_needs_no_transpose():
    model = network("t = Transpose <perm = [0, 3, 1, 2]> (x)  y = Conv (t, w)", "float[1,6,8,3] x")
    expected = run_onnx(model, {"x": PREPARED.transpose(0, 2, 3, 1)})
    check(model, {"x": FRAME}, expected=expected, atol=1e-4, **CAMERA)


@pytest.mark.parametrize("size", [(11, 5), (6, 8), (3, 20)])
@pytest.mark.parametrize("via", [None, ".air"])
def test_frames_of_any_size_are_resized(size, via):
    frame = np.random.default_rng(1).integers(0, 256, (1, *size, 3), np.uint8)
    resize = parse(
        'g (float[1,3,h,w] x) => (y) { y = Resize <mode = "linear"> (x, "", "", s) }', s=[1, 3, 6, 8]
    )
    [resized] = run_onnx(resize, {"x": np.float32(frame).transpose(0, 3, 1, 2)})
    prepared = (resized[:, ::-1] - MEAN[:, None, None]) / SCALE[:, None, None]
    expected = run_onnx(network(), {"x": prepared})
    check(network(), {"x": frame}, expected=expected, via=via, atol=1e-3, resize=True, **CAMERA)
    steps = preprocess(TOOLKIT.load(network()), {"resize": True, **CAMERA}, TOOLKIT._registry.ops())
    assert_same([steps["x"].apply(frame)], [prepared], atol=1e-4)


def test_a_half_precision_model_is_prepared_in_float32():
    model = parse("g (float16[1,3,6,8] x) => (y) { y = Neg (x) }")
    check(model, {"x": FRAME}, expected=[-PREPARED.astype(np.float16)], atol=2e-3, rtol=2e-3, **CAMERA)


@pytest.mark.parametrize(
    "flags",
    [
        "--input-type b=UINT8 --layout b=nhwc --reverse-channels b --mean b=1,2,3 --scale a=2 --scale b=4",
        "--input-type b:u8 --layout b(nchw->nhwc) --reverse-channels=b "
        "--mean_values b[1,2,3] --scale_values [2],[4]",
        "--input-type b=uint8 --layout b=NHWC --reverse_input_channels --mean b=(1,2,3) --scale a=2,b=4,4,4",
    ],
)
def test_each_flag_takes_the_name_of_an_input(flags, tmp_path):
    model = parse("g (float[1,1,6,8] a, float[1,3,6,8] b) => (y) { y = Add (a, b) }")
    onnx.save(model, tmp_path / "m.onnx")
    result = CliRunner().invoke(main, ["convert", str(tmp_path / "m.onnx"), str(tmp_path), *flags.split()])
    assert result.exit_code == 0, result.output
    a, b = noise(1, 1, 6, 8), (FRAME[..., ::-1] - np.float32([1, 2, 3])).transpose(0, 3, 1, 2) / 4
    assert_same(run_ir(tmp_path / "m.xml", {"a": a, "b": FRAME}), [a / 2 + b])


def test_a_switch_does_not_take_the_file_after_it(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    words = ["convert", "--reverse-channels", str(tmp_path / "m.onnx"), "--resize", str(tmp_path / "m.xml")]
    assert CliRunner().invoke(main, words).exit_code == 0
    assert_same(run_ir(tmp_path / "m.xml", {"x": PREPARED[:, ::-1]}), run_onnx(network(), {"x": PREPARED}))


@pytest.mark.parametrize(
    ("inputs", "options", "error", "message"),
    [
        ("float[1,3,6,8] x", {"mean": "1,2"}, InvalidModelError, "2 values, but 'x' has 3 channels"),
        ("float[1,3,6,8] x", {"scale": "1,0,1"}, UsageError, "cannot be 0"),
        ("float[1,3,6,8] x", {"mean": "1,nan,x"}, UsageError, "finite numbers"),
        ("float[1,3,6,8] x", {"mean": "z=1"}, InvalidModelError, "no input 'z'"),
        ("float[1,3,6,8] x", {"mean": ["1", "x=2"]}, UsageError, "given twice"),
        ("float[1,3,6,8] x", {"layout": "NHHC"}, UsageError, "at most once"),
        ("float[1,3,6,8] x", {"layout": "HWC"}, InvalidModelError, "does not fit"),
        ("float[1,3,6,3] x", {"mean": "1,2,3"}, InvalidModelError, "unclear which axis.*NCHW->NCHW"),
        ("float[1,1,6,8] x", {"reverse_channels": True}, InvalidModelError, "only 3 channels"),
        ("float[1,3,h,w] x", {"resize": True}, InvalidModelError, "fix them with --input"),
        ("int64[1,3,6,8] x", {"scale": 2}, InvalidModelError, "give floats"),
        ("float[1,3,6,8] x, float[1,3,6,8] z", {"scale": 2}, InvalidModelError, "say which of the inputs"),
    ],
)
def test_what_does_not_fit_is_refused(inputs, options, error, message):
    with pytest.raises(error, match=message):
        TOOLKIT.load(network("y = Neg (x)", inputs), **options)
