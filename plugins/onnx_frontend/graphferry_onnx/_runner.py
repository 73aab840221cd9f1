"""Runs ONNX files on onnxruntime, for `verify`."""

from __future__ import annotations

import functools
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.graph import Array, ElementType, Expr, Fact
from graphferry.plugin import Outline, Runner, Session
from graphferry.sidefiles import SideFiles
from graphferry_onnx._text import parse_text

if TYPE_CHECKING:
    import onnx

# Exporters stamp versions that are newer than the runtime, for features that they do not use.
_IR_VERSION = 10
_APART = "/cut"  # Ends the name of what a node computes where its readers are fed something else.


class _Session(Session):
    """Loads the file again only when other tensors are fed or asked for."""

    def __init__(self, path: Path, device: str | None = None, precision: str | None = None) -> None:
        if (device or "CPU").upper() != "CPU":
            raise UsageError(f"ONNX files are verified on the CPU, not on {device}")
        self._path, self._is_exact = path, precision != "default"
        self.runtime = "onnxruntime" if self._is_exact else "onnxruntime (optimised)"
        self._is_installed = find_spec("onnxruntime") is not None
        self._loaded: dict[str, tuple[Any, list[str]]] = {}

    def run(
        self, inputs: Mapping[str, Array], names: Sequence[str], replaced: Mapping[str, Array] = {}
    ) -> dict[str, Array]:
        given = {**inputs, **replaced}
        wanted = {name + _APART * (name in replaced): name for name in names if name not in inputs}
        key = repr([[(name, array.dtype, array.ndim) for name, array in given.items()], wanted])
        if key not in self._loaded:
            self._loaded.clear()
            self._loaded[key] = self._load(given, list(wanted))
        session, shown = self._loaded[key]
        try:  # The runtime's exceptions share no base but Exception.
            fed = {value.name: given[value.name] for value in session.get_inputs()} if shown else {}
            results = session.run(shown, fed) if shown else []
        except Exception as error:
            raise InvalidModelError(_cause(error)) from error
        passed = {name: inputs[name] for name in names if name in inputs}
        return passed | {
            wanted[n]: r for n, r in zip(shown, results, strict=True) if isinstance(r, np.ndarray)
        }

    def _load(self, given: Mapping[str, Array], names: Sequence[str]) -> tuple[Any, list[str]]:
        if not self._is_installed:
            raise UsageError("running ONNX needs onnxruntime: pip install 'graphferry[verify]'")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime as runtime

        from graphferry_onnx._unsigned_weights import make_weights_unsigned

        model = _model(self._path)
        model.ir_version = _IR_VERSION
        if not (shown := _cut(model.graph, given, names)):
            return None, []
        for node in model.graph.node:
            if node.op_type == "ZipMap":  # It only puts labels beside the scores.
                node.op_type, node.domain = "Identity", ""
                del node.attribute[:]
        options = runtime.SessionOptions()
        if self._is_exact:  # Fusions approximate.
            make_weights_unsigned(model.graph)
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        folder = _locate_side_files(model, self._path)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return runtime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            ), shown
        except Exception as error:
            raise Unsupported(_cause(error)) from error


def _model(path: Path) -> onnx.ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return parse_text(path) or onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InvalidModelError(f"{path} is not valid ONNX: {error}") from error


def _outline(path: Path) -> Outline:
    graph, weights = _model(path).graph, Counter[ElementType]()
    tensors = [tensor for tensor in (*graph.initializer, *_tensors(graph.node)) if tensor.data_type]
    for tensor in tensors:
        weights[ElementType(tensor.data_type)] += math.prod(tensor.dims) * (len(tensor.dims) > 1)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {
        value.name: _fact(value.type.tensor_type) for value in graph.input if value.name not in constants
    }
    names = frozenset(name for node in graph.node for name in node.output if name)
    return Outline(inputs, [value.name for value in graph.output], {}, frozenset(weights), names, (), weights)


def _fact(type: onnx.TypeProto.Tensor) -> Fact:
    dims = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else Expr.unknown()
        for d in type.shape.dim
    ]
    return Fact(
        ElementType(type.elem_type) if type.elem_type else None,
        tuple(dims) if type.HasField("shape") else None,
    )


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


def _cut(graph: onnx.GraphProto, inputs: Mapping[str, Array], names: Sequence[str]) -> list[str]:
    """Keep what leads from `inputs` to `names`, and return those of them that exist.

    Stored shapes go: they are often stale, and the conversion may have overridden those of the inputs.
    The inputs get their ranks, without which the runtime takes the result of Shape to be empty.
    """
    for node in graph.node:
        node.output[:] = [name + _APART * (name in inputs) for name in node.output]
    producers = {name: k for k, node in enumerate(graph.node) for name in node.output if name}
    weights = {tensor.name for tensor in graph.initializer}
    shown = [name for name in dict.fromkeys(names) if name in producers or name in weights]
    needed, kept, pending = set(), set(), list(shown)
    while pending:
        needed.add(name := pending.pop())
        if name in producers and producers[name] not in kept:
            kept.add(producers[name])
            pending += _reads(graph.node[producers[name]])
    for k in reversed(range(len(graph.node))):
        if k not in kept:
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


def _read_data(folder: Path, names: Sequence[str], kind: str = "input") -> list[dict[str, Array]]:
    """ONNX's test-data layout: input_0.pb and so on, in the folder or in each test_data_set_N in it."""
    sets = []
    for place in sorted(folder.glob("test_data_set_*")) or [folder]:
        count = len(list(place.glob(f"{kind}_*.pb")))
        try:
            tensors = [_read_tensor(place / f"{kind}_{k}.pb") for k in range(count)]
        except InvalidModelError:
            if kind == "input":
                raise
            tensors = []  # An output may be a sequence or a map, and the source can often do without.
        if names and not tensors and kind == "input":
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


RUNNER = Runner(
    "onnx",
    lambda path, inputs, names: _Session(path).run(inputs, names),
    "onnxruntime",
    outline=_outline,
    read_data=_read_data,
    read_outputs=functools.partial(_read_data, kind="output"),
    session=_Session,
)
