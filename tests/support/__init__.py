"""Builds small ONNX models, and runs them and their conversions on the real runtimes."""

import functools
import os
import tempfile
from pathlib import Path

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

import numpy as np
import onnx
import onnxruntime
import openvino
from lxml import etree
from onnx import helper, numpy_helper

import graphferry

TOOLKIT = graphferry.Toolkit()
_EXACT = {
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "INFERENCE_NUM_THREADS": 1,
}


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def describe(name, array, shape=None):
    """The value info of an array, or of its type with another shape."""
    array = np.asarray(array)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape if shape is None else shape
    )


def make_model(nodes, inputs, outputs, weights=None, *, opset=21, shapes=None, domains=None):
    """`inputs` and `weights` map names to arrays; `shapes` overrides the declared shapes of inputs."""
    graph = helper.make_graph(
        nodes,
        "test",
        [describe(name, array, (shapes or {}).get(name)) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    imports = {"": opset} | {n.domain: 1 for n in nodes if n.domain} | (domains or {})
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*i) for i in imports.items()], ir_version=10
    )


def parse(text, opset=21, **weights):
    """A model in ONNX's text syntax, with further weights given as arrays."""
    header = f'<ir_version: 10, opset_import: ["": {opset}]>' if not text.lstrip().startswith("<") else ""
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items()
    )
    return model


def run_onnx(model, feed):
    """The outputs that onnxruntime gives, with its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {name: np.asarray(array) for name, array in feed.items()})


@functools.cache
def core():
    return openvino.Core()


def run_ir(xml, feed):
    """The outputs that OpenVINO's CPU device gives, in float32 precision."""
    model = core().read_model(xml)
    compiled = core().compile_model(model, "CPU", _EXACT)
    assert all(a.names <= b.names for a, b in zip(model.outputs, compiled.outputs, strict=True))
    request = compiled.create_infer_request()
    for name, array in feed.items():
        array = np.array(array, order="C")
        request.set_tensor(name, openvino.Tensor(array.astype(str) if array.dtype == object else array))
    request.infer()
    return [
        t.str_data if t.element_type == openvino.Type.string else t.data.copy()
        for t in request.output_tensors
    ]


def run_converted(model, feed, *, via=None, toolkit=TOOLKIT, **options):
    """Convert to IR, by way of the suffix `via` if one is given, and run that."""
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "model.xml")
        toolkit.convert(model, xml.with_suffix(via or ".xml"), **options)
        if via:
            toolkit.convert(xml.with_suffix(via), xml)
        return run_ir(xml, feed)


def assert_same(got, expected, rtol=1e-4, atol=1e-5):
    assert len(got) == len(expected)
    for a, b in zip(got, map(np.asarray, expected), strict=True):
        assert a.shape == b.shape
        if b.dtype.kind in "OU":
            assert a.tolist() == b.tolist()
            continue
        assert a.dtype == b.dtype
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(a, b)


def check(model, feed, *, expected=None, rtol=1e-4, atol=1e-5, **options):
    """The converted model must give `expected`, or else what onnxruntime gives."""
    expected = run_onnx(model, feed) if expected is None else expected
    assert_same(run_converted(model, feed, **options), expected, rtol, atol)


def one_node(op, *operands, constant=(), free=(), names=None, outputs=1, opset=21, **attributes):
    """A model of one node, and its feed. The axes in `free` of its first input have no fixed size.

    The operands at the positions in `constant` are weights, the others inputs, and None is omitted.
    """
    domain, _, op_type = op.rpartition(".")
    names = ["" if x is None else names[k] if names else f"in{k}" for k, x in enumerate(operands)]
    arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    weights = {names[k]: arrays[names[k]] for k in constant if names[k]}
    feed = {name: array for name, array in arrays.items() if name not in weights}
    shapes = {
        name: [f"d{k}" if k in free else size for k, size in enumerate(array.shape)]
        for name, array in list(feed.items())[:1]
    }
    results = [f"out{k}" for k in range(outputs)]
    node = helper.make_node(op_type, names, results, name="subject", domain=domain, **attributes)
    return make_model([node], feed, results, weights, opset=opset, shapes=shapes), feed


def check_op(op, *operands, expected=None, rtol=1e-4, atol=1e-5, via=None, **form):
    """Check `one_node` twice: with fixed shapes, and with the first axis of its first input free."""
    fixed, free = (one_node(op, *operands, free=axes, **form) for axes in ((), (0,)))
    for model, feed in [fixed] if fixed[0] == free[0] else [fixed, free]:
        check(model, feed, expected=expected, rtol=rtol, atol=atol, via=via)


def layer_types(xml):
    """The type of each layer of an IR file, bodies included."""
    return [layer.get("type") for layer in etree.parse(xml).iter("layer")]
