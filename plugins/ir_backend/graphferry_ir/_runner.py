"""Runs IR files on OpenVINO's CPU device, for `verify`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.graph import Array, Dim, ElementType, Expr, Fact, Tensor
from graphferry.plugin import Outline, Runner
from graphferry_ir._vocabulary import TYPE_NAMES
from graphferry_ir._write.names import tensor_name

# By default the device computes in bfloat16 where it can, and quantizes the operands of int4 weights.
_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
_TYPES = {name: type for type, name in TYPE_NAMES.items()}


def _openvino() -> Any:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    try:
        import openvino
    except ImportError as error:
        raise UsageError("running IR needs OpenVINO: pip install 'graphferry[verify]'") from error
    return openvino


def _run(path: Path, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    openvino = _openvino()
    core = openvino.Core()
    try:
        model = core.read_model(path)
        ports = {n: port for op in model.get_ordered_ops() for port in op.outputs() for n in port.get_names()}
        shown = [name for name in names if tensor_name(name) in ports]
        if not shown:
            return {}
        if not {tensor_name(name) for name in shown} <= {
            n for port in model.outputs for n in port.get_names()
        }:
            wanted = dict.fromkeys(ports[tensor_name(name)] for name in shown)
            model = openvino.Model(list(wanted), model.get_parameters())
        request = core.compile_model(model, "CPU", _EXACT).create_infer_request()
    except RuntimeError as error:
        raise Unsupported(_cause(error)) from error
    given = {tensor_name(name): array for name, array in inputs.items()}
    try:
        for port in model.inputs:
            if not (known := port.get_names() & given.keys()):
                raise InvalidModelError(
                    f"it has an input {min(port.get_names(), default='')!r} that the source lacks"
                )
            array = np.array(given[name := known.pop()], order="C")
            request.set_tensor(name, openvino.Tensor(array.astype(str) if array.dtype == object else array))
        request.start_async()  # Unlike `infer`, this makes no copies of the outputs.
        request.wait()
        return {name: _array(request.get_tensor(tensor_name(name))) for name in shown}
    except RuntimeError as error:
        raise InvalidModelError(_cause(error)) from error


def _array(tensor: Any) -> Array:
    type, shape = _TYPES[tensor.element_type.to_string()], tuple(tensor.shape)
    if type is ElementType.STRING:
        return np.asarray(tensor.str_data, object).reshape(shape)
    return Tensor.from_bytes(type, shape, tensor.data.tobytes()).numpy()


def _cause(error: RuntimeError) -> str:
    """Without the lines that only say where in OpenVINO's source it passed."""
    return " ".join(re.sub(r"(?m)^(Exception from|Check '.*' failed at) \S+$", "", str(error)).split())[:600]


def _outline(path: Path) -> Outline:
    inputs, outputs, types = {}, [], set()
    layers: dict[str, list[str]] = {}
    try:
        with path.open("rb") as file:
            for _, layer in etree.iterparse(file, tag="layer", resolve_entities=False, huge_tree=True):
                data, kind = layer.find("data"), layer.get("type")
                type = None if data is None else _TYPES.get(data.get("element_type"))
                types |= {type} if type else set()
                if len(list(layer.iterancestors())) == 2:  # Deeper ones belong to a body.
                    if kind == "Parameter":
                        names = _names(layer.xpath("string(output/port/@names)")) or [layer.get("name")]
                        inputs[names[0]] = Fact(type, _shape(layer.xpath("string(data/@shape)")))
                    outputs += _names(layer.get("output_names", ""))[:1]
                for source in layer.xpath("rt_info/attribute[@name='fused_names']/@value"):
                    for name in {str(source), *source.split(",")} if kind != "Const" else ():
                        layers.setdefault(name, []).append(layer.get("name"))
                layer.clear()
    except (etree.XMLSyntaxError, ValueError) as error:
        raise InvalidModelError(f"{path} is not valid IR: {error}") from error
    return Outline(inputs, outputs, layers, frozenset(types))


def _names(text: str) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name]


def _shape(text: str) -> tuple[Dim, ...] | None:
    return None if text == "..." else tuple(_dim(dim.strip()) for dim in text.split(",") if dim)


def _dim(text: str) -> Dim:
    low, dots, high = (".." if text in ("?", "-1") else text).partition("..")
    return Expr.unknown(int(low or 0), int(high) if high else math.inf) if dots else int(low)


RUNNER = Runner("ir", _run, "OpenVINO (CPU)", outline=_outline)
