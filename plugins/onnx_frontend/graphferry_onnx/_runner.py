"""Runs ONNX files on onnxruntime, for `verify`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.graph import Array, ElementType
from graphferry.plugin import Runner
from graphferry.sidefiles import SideFiles

if TYPE_CHECKING:
    import onnx

# Exporters stamp versions that are newer than the runtime, for features that they do not use.
_IR_VERSION = 10


def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError("running ONNX needs onnxruntime: pip install 'graphferry[verify]'") from error
    return onnxruntime


def _run(path: Path, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    runtime = _onnxruntime()
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    model.ir_version = _IR_VERSION
    shown = _cut(model.graph, inputs, [name for name in names if name not in inputs])
    passed = {name: inputs[name] for name in names if name in inputs}
    if not shown:
        return passed
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL  # Fusions approximate.
    options.log_severity_level = 4
    folder = _locate_side_files(model, path)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    try:  # The runtime's exceptions share no base but Exception.
        session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        raise Unsupported(_cause(error)) from error
    try:
        results = session.run(shown, {value.name: inputs[value.name] for value in model.graph.input})
    except Exception as error:
        raise InvalidModelError(_cause(error)) from error
    return passed | {name: r for name, r in zip(shown, results, strict=True) if isinstance(r, np.ndarray)}


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


def _cut(graph: onnx.GraphProto, inputs: Mapping[str, Array], names: Sequence[str]) -> list[str]:
    """Keep what leads from `inputs` to `names`, and return those of them that exist.

    Stored shapes go: they are often stale, and the conversion may have overridden those of the inputs.
    The inputs get their ranks, without which the runtime takes the result of Shape to be empty.
    """
    producers = {name: k for k, node in enumerate(graph.node) for name in node.output if name}
    weights = {tensor.name for tensor in graph.initializer}
    shown = [name for name in dict.fromkeys(names) if name in producers or name in weights]
    needed, kept, pending = set(), set(), list(shown)
    while pending:
        needed.add(name := pending.pop())
        if name in producers and name not in inputs and producers[name] not in kept:
            kept.add(producers[name])
            pending += _reads(graph.node[producers[name]])
    for k in reversed(range(len(graph.node))):
        if k in kept:
            graph.node[k].output[:] = [f"{n}/cut" if n in inputs else n for n in graph.node[k].output]
        else:
            del graph.node[k]
    for k in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[k].name) in inputs or name not in needed:
            del graph.initializer[k]
    del graph.input[:], graph.output[:], graph.value_info[:]
    for name in filter(needed.__contains__, inputs):
        type = graph.input.add(name=name).type.tensor_type
        type.elem_type = ElementType.of(inputs[name].dtype)
        type.shape.SetInParent()
        for _ in inputs[name].shape:
            type.shape.dim.add()
    for name in shown:
        graph.output.add(name=name)
    return shown


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _tensors(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer, *_tensors(attribute.g.node))


def _locate_side_files(model: onnx.ModelProto, path: Path) -> Path:
    """Point tensors at the files that the frontend would read. The runtime follows no links to them."""
    side_files, graph = SideFiles(path), model.graph
    nodes = [*graph.node, *(node for function in model.functions for node in function.node)]
    tensors = [tensor for tensor in (*graph.initializer, *_tensors(nodes)) if tensor.data_location]
    entries = [entry for tensor in tensors for entry in tensor.external_data if entry.key == "location"]
    targets = [side_files.locate(entry.value).file.path.resolve() for entry in entries]
    folder = Path(os.path.commonpath([target.parent for target in targets or [path.absolute()]]))
    for entry, target in zip(entries, targets, strict=True):
        entry.value = str(target.relative_to(folder))
    return folder


def _read_data(folder: Path, names: Sequence[str]) -> list[dict[str, Array]]:
    """ONNX's test-data layout: input_0.pb and so on, in the folder or in each test_data_set_N in it."""
    sets = []
    for place in sorted(folder.glob("test_data_set_*")) or [folder]:
        count = len(list(place.glob("input_*.pb")))
        tensors = [_read_tensor(place / f"input_{k}.pb") for k in range(count)]
        if names and not tensors:
            raise InvalidModelError(f"{place} holds no input_0.pb, and no test_data_set_0")
        by_name = len({name for name, _ in tensors if name}) == count and any(n in names for n, _ in tensors)
        sets.append(dict(tensors if by_name else zip(names, (array for _, array in tensors), strict=False)))
    return sets


def _read_tensor(path: Path) -> tuple[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor(path, format="protobuf")
        if tensor.data_location:
            raise ValueError("its data is in a side file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (OSError, DecodeError, KeyError, TypeError, ValueError) as error:
        raise InvalidModelError(f"{path} does not hold a tensor: {error}") from error


RUNNER = Runner("onnx", _run, "onnxruntime", read_data=_read_data)
