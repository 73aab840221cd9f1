"""--weights int8 and int4, judged by the numbers that the runtime computes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from lxml import etree

import graphferry
from graphferry.cli import main
from graphferry.errors import UsageError
from graphferry.graph import ElementType, SourceFile, Tensor
from graphferry.passes._compression import streaming
from support import TOOLKIT, core, noise, parse, run_converted, run_ir, run_onnx

ERRORS = {"int8": 0.009, "int4": 0.1}  # Rounding normal weights to the nearest of evenly spread levels.


def error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def product(weight, form="MatMul(x, w)", depth=None, type="float"):
    return parse(f"g ({type}[n,{depth or weight.shape[-2]}] x) => (y) {{ y = {form} }}", w=weight)


def saved(model, folder):
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def reads(model, folder, monkeypatch, weights):
    """How many times over a conversion reads its source."""
    source, counts, fill = saved(model, folder), [], SourceFile.fill
    monkeypatch.setattr(SourceFile, "fill", lambda *args: (counts.append(args[-1].nbytes), fill(*args))[1])
    TOOLKIT.convert(source, folder / "m.xml", weights=weights)
    return sum(counts) / source.stat().st_size


def formats(report):
    return {weight.name: (weight.format, weight.group_size) for weight in report.weights}


def kernel_weights(xml):
    """The types in which the CPU device holds the weights of its linear layers."""
    nodes = (
        core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).get_runtime_model().get_ops()
    )
    layers = [node for node in nodes if node.get_rt_info()["layerType"].astype(str) == "FullyConnected"]
    return sorted(node.get_input_element_type(1).get_type_name() for node in layers)


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_stays_compressed_and_its_error_is_reported(tmp_path, weights, transposed):
    weight, bits = noise(256, 96), int(weights[3])
    model = product(weight.T, "Gemm<transB=1>(x, w)", 256) if transposed else product(weight)
    report = TOOLKIT.convert(model, tmp_path / "m.xml", weights=weights)
    found = error(*run_ir(tmp_path / "m.xml", {"x": np.eye(256, dtype=np.float32)}), weight)
    (record,) = report.weights
    assert ERRORS[weights] / 2 < found < ERRORS[weights]
    assert record.error == pytest.approx(found, rel=0.1)
    assert record.nbytes_before == weight.nbytes
    assert record.nbytes <= (tmp_path / "m.bin").stat().st_size < weight.size * (bits + 0.4) / 8
    assert kernel_weights(tmp_path / "m.xml") == [f"u{bits}"]


def test_the_search_beats_rounding_between_the_extremes():
    weight = noise(64, 512)
    step = (weight.max(0) - weight.min(0)) / 15
    zero = np.rint(-weight.min(0) / step)
    plain = np.clip(np.rint(weight / step), -zero, 15 - zero) * step
    (found,) = run_converted(product(weight), {"x": np.eye(64, dtype=np.float32)}, weights="int4")
    assert error(found, weight) ** 2 < 0.94 * error(plain, weight) ** 2


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("via", [None, ".air"])
@pytest.mark.parametrize(
    ("form", "x", "w"),
    [
        ("MatMul(x, w)", (2, 3, 128), (128, 33)),
        ("MatMul(x, w)", (2, 3, 128), (2, 128, 16)),
        ("MatMul(w, x)", (128, 5), (17, 128)),
        ("Gemm<transA=1, alpha=2.0>(w, x)", (128, 5), (128, 17)),
        ('Einsum<equation="ij,kj->ik">(x, w)', (3, 128), (32, 128)),
        ("Conv(x, w)", (1, 8, 6, 6), (24, 8, 3, 3)),
        ("Conv<group=2>(x, w)", (1, 16, 6, 6), (24, 8, 3, 3)),
        ("ConvTranspose(x, w)", (1, 24, 4, 4), (24, 8, 3, 3)),
    ],
)
def test_every_form_of_layer_is_compressed(weights, via, form, x, w):
    model, feed = parse(f"g (float{list(x)} x) => (y) {{ y = {form} }}", w=noise(*w)), {"x": noise(*x)}
    limit = ERRORS["int8" if "Conv" in form else weights]
    found = error(run_converted(model, feed, via=via, weights=weights), run_onnx(model, feed))
    assert limit / 3 < found < limit * 1.2


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize(("dtype", "number"), [(np.float16, 10), (ml_dtypes.bfloat16, 16)])
@pytest.mark.parametrize(
    "body", ["v = Cast<to=1>(w)  y = MatMul(x, v)", "h = Cast<to={}>(x)  p = MatMul(h, w)  y = Cast<to=1>(p)"]
)
def test_sources_in_16_bits(weights, dtype, number, body):
    weight = noise(128, 32).astype(dtype)
    model = parse(f"g (float[n,128] x) => (y) {{ {body.format(number)} }}")
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", number, weight.shape, weight.tobytes(), raw=True)
    )
    found = error(*run_converted(model, {"x": np.eye(128, dtype=np.float32)}, weights=weights), weight)
    assert ERRORS[weights] / 3 < found < ERRORS[weights]


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("factor", [1e-20, 1e-7, 1e-3, 1e6, 1e20])
def test_the_error_does_not_depend_on_the_magnitude(weights, factor):
    weight = noise(128, 32) * np.float32(factor)
    weight[:, 0], weight[:, 1] = 0, factor
    (found,) = run_converted(product(weight), {"x": np.eye(128, dtype=np.float32)}, weights=weights)
    assert ERRORS[weights] / 3 < error(found, weight) < ERRORS[weights]
    assert not found[:, 0].any()


@pytest.mark.parametrize(
    ("depth", "asked", "expected"),
    [(96, None, ("int4", 48)), (128, 32, ("int4", 32)), (576, 128, ("int4", 96)), (100, 25, ("int8", 0)),
     (101, None, ("int8", 0)), (32, None, ("int4", 0)), (128, -1, ("int4", 0)), (66, 2, ("int4", 2))],
)  # fmt: skip
def test_groups_fit_the_rows(tmp_path, depth, asked, expected):
    weight = noise(depth, 41)
    report = TOOLKIT.convert(product(weight), tmp_path / "m.xml", weights="int4", group_size=asked)
    assert formats(report) == {"w": expected}
    assert any("so those have" in note for note in report.notes) == (depth not in (66, 128))
    assert error(*run_ir(tmp_path / "m.xml", {"x": np.eye(depth, dtype=np.float32)}), weight) < 0.11


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(("depth", "group"), [(100, 25), (101, 101), (100, 50)])
def test_a_source_with_odd_groups_of_4_bits_is_right(transposed, depth, group):
    codes, scales = np.abs(4 * noise(depth, 40)).astype(np.uint8) % 16, np.abs(noise(depth // group, 40))
    weight = codes * np.repeat(scales, group, 0)
    text = f"""g (float[n,{depth}] x) => (y) {{
        c = Cast<to=21>(q)  w = DequantizeLinear<axis={transposed}, block_size={group}>(c, s)
        y = Gemm<transB={transposed}>(x, w)
    }}"""
    model = parse(text, q=codes.T if transposed else codes, s=scales.T if transposed else scales)
    assert error(*run_converted(model, {"x": np.eye(depth, dtype=np.float32)}), weight) < 1e-6


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 3e38])
def test_a_weight_that_cannot_be_rounded_is_left_alone(tmp_path, weights, place, bad):
    weight = noise(640, 128)
    weight.flat[place] = bad
    model = parse(
        "g (float[n,640] x) => (y, z) { y = MatMul(x, w)  z = MatMul(x, v) }", w=weight, v=noise(640, 8)
    )
    report = TOOLKIT.convert(saved(model, tmp_path), tmp_path / "m.xml", weights=weights)
    assert list(formats(report)) == ["v"]
    assert weight.tobytes() in (tmp_path / "m.bin").read_bytes()
    assert any(note.endswith(": w.") for note in report.notes)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.bin", "m.onnx", "m.xml"]


def test_a_table_whose_rows_are_also_normalized_is_an_embedding(tmp_path):
    model = parse("g (int64[n] i) => (y) { a = Gather(w, i)  s = Mul(a, a)  y = Add(a, s) }", w=noise(64, 64))
    assert formats(TOOLKIT.convert(model, tmp_path / "m.xml", weights="int4")) == {"w": ("int4", 0)}


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("transposed", [0, 1])
def test_onnx_that_is_written_runs(tmp_path, weights, transposed):
    model, feed = product(noise(128, 128), f"Gemm<transB={transposed}>(x, w)"), {"x": noise(9, 128)}
    TOOLKIT.convert(model, tmp_path / "m.onnx", weights=weights)
    found = error(run_onnx(onnx.load(tmp_path / "m.onnx"), feed), run_onnx(model, feed))
    assert ERRORS[weights] / 2 < found < ERRORS[weights]


def test_an_air_file_that_must_widen_4_bits_says_so(tmp_path):
    model = product(noise(128, 64))
    (warning,) = TOOLKIT.convert(model, tmp_path / "m.air", weights="int4").warnings
    assert "cannot store the weights as they were compressed, so they grow by 9" in warning
    assert not TOOLKIT.convert(model, tmp_path / "m.air", weights="int8").warnings


def test_float16_keeps_named_weights(tmp_path):
    report = TOOLKIT.convert(
        product(noise(64, 64)), tmp_path / "m.xml", weights="fp16", options={"keep_float": "w"}
    )
    assert (report.compressed, report.kept_float32) == (0, 1)


def test_float16_starts_again_for_a_late_large_element(tmp_path):
    weight = noise(640, 128)
    weight[-1, -1] = 1e5
    report = TOOLKIT.convert(saved(product(weight), tmp_path), tmp_path / "m.xml", weights="fp16")
    assert (report.compressed, report.kept_float32) == (0, 1)
    assert (tmp_path / "m.bin").read_bytes() == weight.tobytes()


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("a = MatMul(x, w)  y = Sin(a)", id="frequencies"),
        pytest.param("a = MatMul(x, w)  y = Add(a, w)", id="read by another op"),
        pytest.param("a = Gather(w, i)  y = Mul(a, x)", id="a rotary table"),
        pytest.param("v = DequantizeLinear(q, s)  y = MatMul(x, v)", id="already quantized"),
    ],
)
def test_other_constants_are_left_alone(tmp_path, body):
    constants = {"w": noise(64, 64), "q": noise(64, 64, dtype=np.int8), "s": np.float32(0.1)}
    model = parse(f"g (float[64,64] x, int64[64] i) => (y) {{ {body} }}", **constants)
    report = TOOLKIT.convert(model, tmp_path / "m.xml", weights="int4")
    assert not report.weights
    assert "no weight was compressed" in report.warnings[-1]


@pytest.mark.parametrize("weights", [*ERRORS, "fp16"])
@pytest.mark.parametrize("form", ["MatMul(x, w)", "Gemm<transB=1>(x, w)"])
def test_a_weight_is_read_once(tmp_path, monkeypatch, weights, form):
    assert 1 <= reads(product(noise(1024, 1024), form), tmp_path, monkeypatch, weights) < 1.15


def test_weights_whose_zero_points_begin_alike_are_read_once(tmp_path, monkeypatch):
    """The writer compares such constants with what it has written, and then asks for them again."""
    first, second = np.abs(noise(2, 600, 1100))
    second[0, -1] = -1
    model = parse("g (float[n,600] x) => (y, z) { y = MatMul(x, v)  z = MatMul(x, w) }", v=first, w=second)
    assert reads(model, tmp_path, monkeypatch, "int8") < 1.15


@pytest.mark.parametrize("type", [ElementType.UINT4, ElementType.UINT8])
@pytest.mark.parametrize("shape", [(40, 64, 1), (3, 64, 50), (2, 600, 9), (2, 600, 3000), (3, 5000, 1)])
def test_any_order_of_reading_gives_the_same_parts(monkeypatch, type, shape):
    monkeypatch.setattr(streaming, "_TILE", 1024 if shape[2] < 3000 else 2000)
    monkeypatch.setattr(streaming, "_HELD", 7500)
    monkeypatch.setattr(streaming, "_SLAB_TILE", 2000)
    weight = noise(*shape) if shape[2] < 3000 else noise(1, 520, 2500)
    parts = streaming.Quantization(
        Tensor.of(weight), type, ElementType.FLOAT16, 100, lambda _: None, streaming.Workspace()
    ).tensors()
    backwards = [part.numpy() for part in parts[::-1]][::-1]
    codes, scales, zeros = (
        np.concatenate([p.reshape(-1) for p in part.pieces()]).reshape(part.shape) for part in parts
    )
    assert [part.tobytes() for part in backwards] == [codes.tobytes(), scales.tobytes(), zeros.tobytes()]
    assert error((codes.astype(float) - zeros.astype(float)) * scales, weight) < 2.7 / 2**type.bits


def language_model(head, leak=""):
    """A table, a norm, attention's values, a gated unit, a norm and a tied head, with a few loud channels."""
    gain = np.ones(128, np.float32)
    gain[[5, 70]] = 30
    up, table = noise(128, 256, seed=1) / 99, noise(512, 128)
    up[:, 9] *= 60
    text = f"""g (int64[n] ids) => (y{leak}) {{
        r = Gather(table, ids)  h = Mul(r, gain)
        v = MatMul(h, values)  ht = Transpose(r)  scores = MatMul(r, ht)
        shares = Softmax(scores)  o = MatMul(shares, v)
        m = Mul(o, ones)  g = MatMul(m, gate)  s = Sigmoid(g)  a = Mul(g, s)
        u = MatMul(m, up)  b = Add(u, bias)
        p = Mul(a, b)  d = MatMul(p, down)  e = Mul(d, gain)  {head}
    }}"""
    weights = {"table": table, "copy": table.T, "values": noise(128, 128) / 40, "gate": noise(128, 256) / 9}
    vectors = {"gain": gain, "ones": np.ones(128, np.float32), "bias": noise(256) / 9}
    return parse(text, up=up, down=noise(256, 128), **weights, **vectors), {"ids": np.arange(0, 512, 8)}


TIED = "t = Transpose(table)  y = MatMul(e, t)"


@pytest.mark.parametrize("head", [TIED, "y = MatMul(e, copy)", "y = Gemm<transB=1>(e, table)"])
@pytest.mark.parametrize("wants", [(), ("tie-weights",)])
def test_a_tied_weight_is_stored_once_at_8_bits(tmp_path, head, wants):
    class Plugin:
        @graphferry.hookimpl
        def graphferry_backends(self):
            write = TOOLKIT._registry.backend("ir", "").write
            return [
                graphferry.plugin.Backend("other", [".ir"], write, wants=wants, dialect="ir", options=options)
            ]

    options = TOOLKIT._registry.backend("ir", "").options
    model, feed = language_model(head)
    report = graphferry.Toolkit([Plugin()]).convert(model, tmp_path / "m.xml", to="other", weights="int4")
    assert formats(report) == {"table": ("int8", 0)} | dict.fromkeys(
        ["values", "gate", "up", "down"], ("int4", 64)
    )
    assert (tmp_path / "m.bin").stat().st_size < 1.05 * sum(weight.nbytes for weight in report.weights)
    assert error(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed)) < 0.25


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize(
    "before",
    [
        "h = Mul(x, gain)",
        "k = Mul(gain, x)  h = Add(k, shift)",
        "k = LayerNormalization(x, gain, shift)  h = Flatten(k)",
        "g = MatMul(x, gate)  a = Gelu(g)  k = Gemm(x, up, shift)  h = Mul(a, k)",
        "g = MatMul(x, gate)  a = Gelu(g)  u = MatMul(x, up)  k = Add(u, shift)  h = Mul(k, a)",
    ],
)
def test_balancing_lowers_the_error(tmp_path, weights, before):
    gain = np.ones(128, np.float32)
    gain[[5, 70]] = 30
    constants = {
        "gain": gain,
        "shift": noise(128),
        "gate": noise(128, 128),
        "up": noise(128, 128, seed=1) * gain,
    }
    weight = noise(128, 512) / np.sqrt(gain)[:, None]
    model = parse(f"g (float[n,128] x) => (y) {{ {before}  y = MatMul(h, w) }}", w=weight, **constants)
    feed, errors = {"x": noise(64, 128)}, []
    for balance in False, True:
        options = {"balance": balance, "all_layers": True}
        report = TOOLKIT.convert(model, tmp_path / "m.xml", weights=weights, options=options)
        errors.append(error(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed)))
    assert report.rewrites["balance-channels"] == 1
    assert errors[1] < 0.8 * errors[0]
    names = ",".join(port.get("names", "") for port in etree.parse(tmp_path / "m.xml").iter("port")).split(
        ","
    )
    assert {"x", "y", "h", "k", "w"}.intersection(names) == {"x", "y"}


@pytest.mark.parametrize(
    "before",
    [
        pytest.param("h = LayerNormalization(x, gain, loud)", id="the bias"),
        pytest.param("a = MatMul(x, writer)  s = Add(x, a)  h = RMSNormalization(s, gain)", id="the stream"),
        pytest.param(
            "a = MatMul(x, writer)  t = Add(a, x)  q = Mul(t, t)  m = ReduceMean(q, last)"
            "  r = Sqrt(m)  n = Div(t, r)  h = Mul(gain, n)",
            id="a norm that is spelt out",
        ),
        pytest.param(
            "a = MatMul(x, writer)"
            "  h = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, a, gain)",
            id="a fused norm",
        ),
    ],
)
def test_loud_channels_are_found_without_a_gain(tmp_path, before):
    loud = np.zeros(128, np.float32)
    loud[[5, 70]] = 60
    constants = {"gain": np.full(128, 2, np.float32), "loud": loud, "last": np.array([-1])}
    text = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    text += f"g (float[1,n,128] x) => (y) {{ {before}  y = MatMul(h, w) }}"
    model = parse(text, w=noise(128, 512), writer=noise(128, 128) * (1 + 2 * loud) / 11, **constants)
    feed, errors = {"x": noise(1, 64, 128)}, []
    for balance in False, True:
        options = {"balance": balance, "all_layers": True, "keep_int8": "writer" * ("writer" in before)}
        TOOLKIT.convert(model, tmp_path / "m.xml", weights="int4", options=options)
        errors.append(error(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed)))
    assert errors[1] < 0.9 * errors[0]


@pytest.mark.parametrize("shape", [(2, 64, 300), (600, 64, 1)])
def test_the_search_spares_important_channels(shape):
    weight, importance = noise(*shape), np.ones((2, 64, 1), np.float32)
    importance[0, 7] = importance[1, 50] = 100
    each, errors = np.resize(importance, (shape[0], 64, 1)), []
    for given in None, importance:
        arguments = ElementType.UINT4, ElementType.FLOAT16, 100, lambda _: None, streaming.Workspace(), given
        parts = streaming.Quantization(Tensor.of(weight), *arguments).tensors()
        codes, scales, zeros = (part.numpy().astype(float) for part in parts)
        errors.append((((codes - zeros) * scales - weight) ** 2 * each).sum())
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize("leak", "hubpe")
def test_balancing_changes_no_value_that_is_seen_elsewhere(leak):
    model, feed = language_model(TIED, leak=f", {leak}")
    for got, expected in zip(run_converted(model, feed, weights="int8"), run_onnx(model, feed), strict=True):
        assert error(got, expected) < 0.03


def test_the_values_of_an_attention_get_8_bits_where_there_is_room(tmp_path):
    body = "k = MatMul(x, keys)  v = MatMul(x, values)  t = Transpose(k)  s = MatMul(k, t)  p = Softmax(s)"
    body += "  o = MatMul(p, v)  a = MatMul(x, large)  y = MatMul(a, last)"
    weights = {
        "keys": noise(128, 16),
        "values": noise(128, 16),
        "large": noise(128, 1024),
        "last": noise(1024, 64),
    }
    model = parse(f"g (float[n,128] x) => (o, y) {{ {body} }}", **weights)

    def wide(**options):
        report = TOOLKIT.convert(model, tmp_path / "m.xml", weights="int4", options=options)
        return {
            name: format for name in weights if (format := formats(report).get(name, [None])[0]) != "int4"
        }

    assert wide() == {"values": "int8", "last": "int8"}
    assert wide(all_layers=True, keep_int8="k*s, last,", keep_float="large") == {
        "keys": "int8", "last": "int8", "large": None,
    }  # fmt: skip


def test_the_last_gated_unit_gets_8_bits_as_far_as_there_is_room(tmp_path):
    unit = "g{0} = MatMul({1}, gate{0})  a{0} = Relu(g{0})  u{0} = MatMul({1}, up{0})  p{0} = Mul(a{0}, u{0})"
    unit += "  d{0} = MatMul(p{0}, down{0})  "
    body = unit.format(1, "x") + unit.format(2, "d1") + "y = MatMul(d2, head)"
    weights = {f"{name}{k}": noise(64, 64) for k in (1, 2) for name in ("gate", "up", "down")}
    model = parse(f"g (float[n,64] x) => (y) {{ {body} }}", head=noise(64, 3600), **weights)
    report = TOOLKIT.convert(model, tmp_path / "m.xml", weights="int4")
    assert {weight.name for weight in report.weights if weight.format == "int8"} == {"up2", "down2", "head"}


def test_weights_that_branches_share_are_stored_once(tmp_path):
    branches = "then_branch = a () => (p) { p = MatMul(x, w) }, "
    branches += "else_branch = b () => (q) { n = Neg(x)  q = MatMul(n, w) }"
    model = parse(f"g (float[n,128] x, bool c) => (y) {{ y = If<{branches}>(c) }}", w=noise(128, 64))
    (record,) = TOOLKIT.convert(model, tmp_path / "m.xml", weights="int4").weights
    assert (tmp_path / "m.bin").stat().st_size < 1.05 * record.nbytes
    for c in True, False:
        feed = {"x": noise(9, 128), "c": np.array(c)}
        assert error(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed)) < 0.11


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "int3"}, "one of int8, int4, fp16"),
        ({"weights": "int4", "group_size": -5}, "at least 2"),
        ({"group_size": 64}, "needs weights"),
        ({"weights": "int4", "compress_to_fp16": True}, "twice"),
        ({"weights": "int4", "options": {"weights": "int8"}}, "twice"),
        ({"weights": "int4", "options": {"keep_float": "typo"}}, "'typo' names no weight"),
    ],
)
def test_wrong_options_are_refused(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        TOOLKIT.convert(product(noise(64, 64)), tmp_path / "m.xml", **arguments)
    assert not list(tmp_path.iterdir())


def test_the_command_gives_sizes_and_errors(tmp_path):
    source = saved(product(noise(128, 64)), tmp_path)
    result = CliRunner().invoke(
        main, ["convert", str(source), str(tmp_path), "--weights", "INT4", "--group-size", "32"]
    )
    assert "Weights: 32.8 kB -> 4.7 kB (1 as int4)\nLargest errors:\n" in result.output
    assert "%  int4  w in " in result.output
