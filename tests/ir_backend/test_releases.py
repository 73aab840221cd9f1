"""Files for older releases. The installed one reads their ops too; test_targets.py runs them on their own."""

import numpy as np
import pytest
from lxml import etree

from graphferry.errors import UnsupportedModelError, UsageError
from support import TOOLKIT, assert_same, layer_types, noise, run_ir, run_onnx
from support.reproducers import case

TIES = np.round(noise(3, 40))
NEWER_OPS = {
    "pad": case("float[n,4] x", "y = Pad (x, p)", x=(2, 4), p=[1, -1, 0, 2]),
    "top-k": case("float[n,40] x", "v, y = TopK (x, k)", x=TIES, k=[9]),
    "arg-min": case("float[n,40] x", "y = ArgMin <axis = 1> (x)", x=TIES),
    "scales": case("float[1,2,h,3] x", 'y = Resize (x, "", s)', x=(1, 2, 4, 3), s=np.float32([1, 1, 2, 2])),
    "sizes": case(
        "float[1,2,h,3] x", 'y = Resize <mode = "linear"> (x, "", "", s)', x=(1, 2, 4, 3), s=[1, 2, 7, 5]
    ),
    "wrapping": case("int16[3] x", "y = Mul (x, x)", x=np.int16([-300, 182, 5])),
    "power": case(
        "int32[3] x, int32[3] k", "y = Pow (x, k)", x=np.int32([3, -1, 2]), k=np.int32([19, 41, 6])
    ),
    "scatter": case("float[4] x, int64[2] k", "y = ScatterElements (x, k, v)", x=(4,), k=[-1, 1], v=(2,)),
    "barrier": case(
        "float[3] x, int32[3] k",
        "c = Less (x, v)  n = Neg (k)  y = Where (c, k, n)",
        x=(3,),
        v=(3,),
        k=np.int32([1, 2, 3]),
    ),
}


def convert(model, path, release=""):
    return TOOLKIT.convert(model, path, options={"openvino": release})


def newest_opset(path):
    return max(int(layer.get("version")[len("opset") :]) for layer in etree.parse(path).iter("layer"))


@pytest.mark.parametrize("name", NEWER_OPS)
def test_a_newer_op_takes_its_older_form(name, tmp_path):
    (model, feed, _), path = NEWER_OPS[name], tmp_path / "m.xml"
    assert convert(model, path).notes[-1].startswith("Needs OpenVINO 2023.3 or later, because of its")
    assert newest_opset(path) > 10
    assert convert(model, path, "2022.3").notes[-1] == "Needs OpenVINO 2022.3 or later"
    assert newest_opset(path) <= 10
    assert_same(run_ir(path, feed), run_onnx(model, feed))


def test_weights_are_widened_to_a_type_that_the_release_reads(tmp_path):
    nodes = "q = Cast <to = 22> (codes)  w = DequantizeLinear (q, s)  y = MatMul (x, w)"
    codes, path = (np.arange(64).reshape(8, 8) % 15 - 7).astype(np.int8), tmp_path / "m.xml"
    model, feed, _ = case("float[2,8] x", nodes, x=(2, 8), codes=codes, s=np.float32(0.5))
    for release, type in ("2023.3", "i4"), ("2022.3", "i8"):
        convert(model, path, release)
        assert etree.parse(path).xpath("//data[@shape='8,8']/@element_type") == [type]
        assert_same(run_ir(path, feed), [feed["x"] @ (codes * np.float32(0.5))])


@pytest.mark.parametrize(
    ("inputs", "nodes", "x", "release", "message"),
    [
        ("float[0,2] x", "y = Relu (x)", (0, 2), "2022.3", "'x': it needs OpenVINO 2023.3, .* a dim of 0"),
        (
            "int32[1] x",
            "[both] y = BitwiseAnd (x, x)",
            [1],
            "2022.3",
            "at 'both': .*needs OpenVINO 2023.3",
        ),
        ("string[1] x", "y = Shape (x)", ["a"], "2022.3", "'x': it needs OpenVINO 2023.3, not 2022.3"),
    ],
)
def test_what_a_release_lacks_is_refused_by_node(inputs, nodes, x, release, message, tmp_path):
    with pytest.raises(UnsupportedModelError, match=message):
        convert(case(inputs, nodes, x=x)[0], tmp_path / "m.xml", release)
    assert not list(tmp_path.iterdir())


def test_a_fault_that_is_not_worked_round_raises_the_release_that_is_needed(tmp_path):
    model, path = case("float[n,8,1] x", "y = DFT <onesided = 1> (x)", x=(2, 8, 1))[0], tmp_path / "m.xml"
    assert "2023.3 or later, because of the fault dynamic-fourier-transform" in convert(model, path).notes[-1]
    assert "RDFT" in layer_types(path)


@pytest.mark.parametrize(
    ("typed", "opset"), [("2022.3.2", 1), (" v2022.3 LTS", 1), ("2023.1", 1), ("2024", 12), ("2027.1", 12)]
)
def test_a_release_counts_as_the_tested_one_before_it(typed, opset, tmp_path):
    convert(NEWER_OPS["pad"][0], tmp_path / "m.xml", typed)
    assert etree.parse(tmp_path / "m.xml").xpath("//layer[@type='Pad']/@version") == [f"opset{opset}"]


@pytest.mark.parametrize("typed", ["2021.4", "latest", "24.6"])
def test_an_unknown_release_is_refused(typed, tmp_path):
    with pytest.raises(UsageError, match=r"takes a release such as 2024\.6"):
        convert(NEWER_OPS["pad"][0], tmp_path / "m.xml", typed)


def test_a_shared_constant_has_no_source_names_and_older_releases_get_copies(tmp_path):
    nodes = "a = Unsqueeze (x, k)  b = Unsqueeze (a, k)  y = Unsqueeze (b, k)"
    model, path = case("float[n] x", nodes, x=(2,), k=[0])[0], tmp_path / "m.xml"
    convert(model, path)
    assert layer_types(path).count("Const") == 1
    assert not etree.parse(path).xpath("//layer[@type='Const']/rt_info")
    convert(model, path, "2024.6")
    assert layer_types(path).count("Const") == 3
    assert path.with_suffix(".bin").stat().st_size == 8


def test_the_phase_of_an_empty_last_bin_is_a_number_when_the_transform_is_spelled_out(tmp_path):
    nodes = "f = DFT <onesided = 1> (x)"
    nodes += "  re, im = Split <axis = 2, num_outputs = 2> (f)  q = Div (im, re)  y = Atan (q)"
    model, feed, _ = case("float[n,2,1] x", nodes, x=np.ones((1, 2, 1), np.float32))
    convert(model, tmp_path / "m.xml", "2022.3")
    assert np.isfinite(run_ir(tmp_path / "m.xml", feed)[0]).all()
