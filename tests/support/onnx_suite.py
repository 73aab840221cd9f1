"""Converts ONNX's own operator cases to IR, directly and through .air, in a process that they may crash.

python -m support.onnx_suite 'GLOB'     from the tests folder, prints the cases that fail
"""

import fnmatch
import itertools
import multiprocessing
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from lxml import etree
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from graphferry.errors import UnsupportedModelError
from graphferry_ge.opdesc import load
from support import _EXACT, TOOLKIT, core, openvino
from support.atc import miscompiled

ROUTES = (".xml", ".air")
_KEPT = 16
_COMPILED = {}
_RTOL = {"float16": 1e-2, "bfloat16": 3e-2}
_IR_TYPES = {
    "bool": "boolean", "bfloat16": "bf16", "float8_e4m3fn": "f8e4m3", "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0", "float4_e2m1fn": "f4e2m1", "object": "string",
}  # fmt: skip


def cases():
    """The cases whose inputs and outputs are tensors, and whose expected values are not random draws."""
    with warnings.catch_warnings(action="ignore"):
        found = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}
    return {
        name: case
        for name, case in found.items()
        if all(
            port.type.HasField("tensor_type") for port in [*case.model.graph.input, *case.model.graph.output]
        )
        and (not name.startswith(("bernoulli", "training_dropout")) or "zero_ratio" in name)
    }


def verdicts(selected):
    """For each case and route: both, then right, refused, miscompiled, wrong and so on, then the details."""
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(1, context)
    try:
        for (name, case), route in itertools.product(selected.items(), ROUTES):
            try:
                yield name, route, *pool.submit(_judge, case.model, case.data_sets, route).result()
            except BrokenProcessPool:
                yield name, route, "crashed", "the process died"
                pool = ProcessPoolExecutor(1, context)
    finally:
        pool.shutdown()


def _judge(model, data_sets, route):
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "model.xml")
        try:
            TOOLKIT.convert(model, written := xml.with_suffix(route))
            if route == ".air":
                if faults := miscompiled(load(written).graph):
                    return "miscompiled", faults[0]
                TOOLKIT.convert(written, xml)
        except UnsupportedModelError as error:
            return "refused", str(error)
        except Exception as error:  # The models are valid, so any other error is a fault of ours.
            return "error", repr(error)
        try:
            _run(xml, model.graph, data_sets)
        except AssertionError as error:
            return "wrong", str(error)
        except RuntimeError as error:
            return "unloadable", str(error)
    return "right", ""


def _compiled(xml, graph):
    """The compiled file, or a recent one that differs only in its inner names.

    Compiling takes most of the time, and the two routes, like a case and its expansion, often meet.
    """
    tree, interface = etree.parse(xml), {port.name for port in [*graph.input, *graph.output]}
    etree.strip_elements(tree, "rt_info")
    etree.strip_attributes(tree, "name")
    for port in tree.iter("port"):
        port.set("names", ",".join(sorted(interface.intersection(port.attrib.pop("names", "").split(",")))))
    key = etree.tostring(tree), xml.with_suffix(".bin").read_bytes()
    if key not in _COMPILED:
        if len(_COMPILED) == _KEPT:
            del _COMPILED[next(iter(_COMPILED))]
        _COMPILED[key] = core().compile_model(core().read_model(xml), "CPU", _EXACT)
    return _COMPILED[key]


def _run(xml, graph, data_sets):
    compiled = _compiled(xml, graph)
    request = compiled.create_infer_request()
    for inputs, outputs in data_sets:
        for info, value in zip(graph.input, inputs, strict=False):
            request.set_tensor(info.name, _tensor(_array(value)))
        request.infer()
        for info, port, value in zip(graph.output, compiled.outputs, outputs, strict=False):
            assert info.name in port.names, f"the output {info.name} is named {port.names}"
            _compare(request.get_tensor(port), _array(value))


def _array(value):
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def _ir_type(dtype):
    name = dtype.name
    return getattr(openvino.Type, _IR_TYPES.get(name) or name[0] + name.lstrip("afilnotu"))


def _tensor(array):
    if array.dtype == object:
        return openvino.Tensor(array.astype(str))
    tensor = openvino.Tensor(_ir_type(array.dtype), openvino.Shape(array.shape))
    if array.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = memoryview(numpy_helper.from_array(array).raw_data)
    return tensor


def _compare(tensor, expected):
    assert tensor.element_type == _ir_type(expected.dtype), f"the type is {tensor.element_type}"
    assert tuple(tensor.shape) == expected.shape, f"the shape is {tensor.shape}"
    if expected.dtype == object:
        np.testing.assert_array_equal(np.reshape(tensor.str_data, expected.shape), expected.astype(str))
        return
    proto = numpy_helper.from_array(expected)
    proto.raw_data = tensor.data.tobytes()
    got = numpy_helper.to_array(proto)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(got, expected)
        return
    rtol, wanted = _RTOL.get(expected.dtype.name, 1e-3), expected.astype(np.float64)
    scale = np.clip(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 0.1, 10)
    np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=rtol, atol=rtol * scale / 100)


if __name__ == "__main__":
    everything, counts = cases(), Counter()
    chosen = {name: everything[name] for name in fnmatch.filter(everything, [*sys.argv, "*"][1])}
    for name, route, verdict, details in verdicts(chosen):
        counts[f"{route} {verdict}"] += 1
        if verdict != "right":
            print(name, route, verdict, " ".join(details.split())[-200:], sep="\t")
    print(dict(sorted(counts.items())))
