"""Builds IR with OpenVINO's own API, and compares its conversion on onnxruntime with OpenVINO's results."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from support import _EXACT, TOOLKIT, onnxruntime, openvino


def parameter(name, array, shape=None):
    node = openvino.opset13.parameter(list(array.shape) if shape is None else shape, array.dtype, name=name)
    node.output(0).set_names({name})
    return node


def save_ir(folder, build, *arrays, free=()):
    """Save what `build` makes of one Parameter for each array. The axes `free` of the first have no size."""
    shapes = [[-1 if k in free else dim for k, dim in enumerate(array.shape)] for array in arrays[:1]]
    parameters = [parameter(f"x{k}", array, None if k else shapes[0]) for k, array in enumerate(arrays)]
    built = build(*parameters)
    outputs = built if isinstance(built, list) else built.outputs()
    openvino.save_model(openvino.Model(outputs, parameters), folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"


def to_onnx(source, **options):
    """The conversion of a file, once it has passed ONNX's full check."""
    path = TOOLKIT.convert(source, source.with_name("converted.onnx"), options=options).files[0]
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def compiled(path):
    return openvino.Core().compile_model(path, "CPU", _EXACT)


def check_ir(build, *arrays, free=(), atol=1e-5):
    """Require the same results of a model and of its conversion. Returns the ops that were written."""
    with tempfile.TemporaryDirectory() as folder:
        source = save_ir(Path(folder), build, *arrays, free=free)
        expected, model = compiled(source)(list(arrays)).to_tuple(), to_onnx(source)
    results = session_of(model).run(None, {f"x{k}": array for k, array in enumerate(arrays)})
    for got, wanted in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=atol)
    return [node.op_type for node in model.graph.node]
