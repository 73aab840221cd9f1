import numpy as np
import pytest
from lxml import etree

from support import TOOLKIT, assert_same, noise, parse, run_ir, run_onnx

SCALED = "g (float[1] x) => (y) { y = Mul(x, w) }"


def compress(model, folder):
    report = TOOLKIT.convert(model, folder / "m.xml", compress_to_fp16=True)
    return report.compressed, report.kept_float32


def with_element(array, value):
    array.flat[-1] = value
    return array


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_weights_become_float16_behind_a_decompressing_convert(tmp_path, size):
    weight = noise(size)
    weight[:4] = np.inf, -np.inf, np.nan, 3e-6
    assert compress(parse(SCALED, w=weight), tmp_path) == (1, 0)
    assert (tmp_path / "m.bin").read_bytes() == weight.astype(np.float16).tobytes()
    convert = etree.parse(tmp_path / "m.xml").find(".//layer[@type='Convert']")
    assert convert.get("name") == "w"
    assert convert.find("rt_info/attribute[@name='decompression']") is not None
    assert_same(run_ir(tmp_path / "m.xml", {"x": np.ones(1, np.float32)}), [weight], rtol=1e-3)


@pytest.mark.parametrize(
    "weight",
    [
        pytest.param(with_element(noise(3_000_000), -1e5), id="one overflows"),
        pytest.param(
            with_element(with_element(noise(5000), np.nan)[::-1].copy(), 1e5), id="overflow beside NaN"
        ),
        pytest.param(np.arange(5000, dtype=np.float32), id="whole numbers would be skipped"),
        pytest.param(noise(5000) * np.float32(1e-6), id="all are tiny"),
        pytest.param(with_element(noise(8), 1e-12), id="one of a few would vanish"),
        pytest.param(np.float32([0.1]), id="a scalar"),
    ],
)
def test_values_that_would_not_survive_stay_float32(tmp_path, weight):
    assert compress(parse(SCALED, w=weight), tmp_path) == (0, 1)
    assert (tmp_path / "m.bin").read_bytes() == weight.tobytes()


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("a = Mul(x, w)  b = Cast<to=7>(a)  y = Expand(x, b)", id="feeds a shape"),
        pytest.param("a = Mul(x, w)  y = Cos(a)", id="is a frequency"),
        pytest.param("y = Less(x, w)", id="is a threshold"),
    ],
)
def test_constants_whose_place_forbids_rounding_stay_float32(tmp_path, body):
    model = parse(f"g (float[1] x) => (y) {{ {body} }}", w=np.float32([4 / 3, 1e-3]))
    assert compress(model, tmp_path) == (0, 1)
    feed = {"x": np.float32([3000])}
    assert_same(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed), atol=1e-3)


@pytest.mark.parametrize(("rows", "counts"), [(4, (2, 0)), (400, (1, 1))])
def test_small_constants_stay_float32_where_they_are_a_small_share(tmp_path, rows, counts):
    text = f"g (float[1,{rows}] x) => (y) {{ a = MatMul(x, w)  y = Add(a, bias) }}"
    assert compress(parse(text, w=noise(rows, 8), bias=noise(8)), tmp_path) == counts


def test_reading_a_shape_does_not_protect_the_weights_before_it(tmp_path):
    model = parse(
        "g (float[n,4] x) => (y) { a = MatMul(x, w)  s = Shape(a)  y = Expand(a, s) }", w=noise(4, 4)
    )
    assert compress(model, tmp_path) == (1, 0)
