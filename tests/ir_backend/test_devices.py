"""What files hold for float16 devices and for the NPU. test_targets.py runs them on the former."""

import numpy as np
import pytest
from lxml import etree

from graphferry.errors import UnsupportedModelError
from support import TOOLKIT, core, parse
from support.reproducers import case, reproducers


def precise_layers(model, path):
    TOOLKIT.convert(model, path)
    return sorted(etree.parse(path).xpath("//layer[rt_info/attribute/@name='precise']/@type"))


def test_only_the_way_from_a_square_to_its_root_is_precise(tmp_path):
    nodes = "a = MatMul (x, w)  q = Mul (a, a)  s = ReduceSum (q)  r = Sqrt (s)  y = Tanh (r)"
    model = case("float[2,4] x", nodes, x=(2, 4), w=(4, 4))[0]
    assert precise_layers(model, tmp_path / "m.xml") == ["Multiply", "ReduceSum", "Sqrt"]


def test_every_way_from_an_input_to_a_comparison_is_precise(tmp_path):
    pairs = [f"g{k} = Gather <axis = 1> (x, place)  y{k} = Less (g{k}, limit)" for k in range(60)]
    joined = (
        "a, b = Split <num_outputs = 2> (x)  c = Abs (a)  j = Concat <axis = 0> (b, c)  y = Less (j, limit)"
    )
    outputs = ", ".join(f"y{k}" for k in range(60))
    text = f"g (float[2,4] x) => (y, {outputs}) {{ {joined} {' '.join(pairs)} }}"
    model = parse(text, place=np.int64(1), limit=np.float32(5001))
    expected = ["Abs", "Concat", *["Gather"] * 60, *["Less"] * 61, "VariadicSplit"]
    assert precise_layers(model, tmp_path / "m.xml") == expected


def test_a_mask_leaves_attention_in_float16(tmp_path):
    nodes = "f = Cast <to = 1> (k)  m = Mul (f, least)  s = Add (x, m)  y = Softmax (s)"
    model = case("float[2,4] x, int64[4] k", nodes, x=(2, 4), k=[0, 0, 1, 1], least=np.float32(-3e38))[0]
    assert precise_layers(model, tmp_path / "m.xml") == []


@pytest.mark.parametrize(
    ("shape", "nodes", "message"),
    [
        ("n,4", "y = Relu (x)", "the input 'x' has free dims"),
        ("2,4", "[found] y = NonZero (x)", "'found' (NonZero): the NPU needs fixed shapes"),
    ],
)
def test_the_npu_gets_a_warning_of_free_shapes(shape, nodes, message, tmp_path):
    model, path = case(f"float[{shape}] x", nodes, x=(2, 4))[0], tmp_path / "m.xml"
    assert not TOOLKIT.convert(model, path).warnings
    (warning,) = TOOLKIT.convert(model, path, options={"device": "NPU"}).warnings
    assert message in warning


def test_no_work_around_makes_a_fixed_shape_free(tmp_path):
    path, free = tmp_path / "m.xml", {}
    for name, build in reproducers().items():
        warnings = TOOLKIT.convert(build()[0], path, options={"device": "NPU"}).warnings
        if not any("NPU" in warning for warning in warnings):
            ports = (port for layer in core().read_model(path).get_ops() for port in layer.outputs())
            free[name] = any(port.get_partial_shape().is_dynamic for port in ports)
    assert len(free) > 30
    assert [name for name, is_free in free.items() if is_free] == ["strings-mangled"]


def test_a_device_narrows_the_work_arounds(tmp_path):
    model, path = reproducers()["broadcast-to-five-axes"]()[0], tmp_path / "m.xml"
    for device, is_on in ("", True), ("GPU", True), ("CPU", False):
        report = TOOLKIT.convert(model, path, options={"device": device} if device else {})
        assert ("broadcast-to-five-axes" in report.rewrites) == is_on


def test_strings_are_refused_for_the_gpu(tmp_path):
    with pytest.raises(UnsupportedModelError, match="GPU device has no ops on strings"):
        TOOLKIT.convert(reproducers()["strings-mangled"]()[0], tmp_path / "m.xml", options={"device": "GPU"})
