"""Runs IR files on OpenVINO, for `verify`."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.graph import Array, ElementType, Tensor
from graphferry.plugin import Runner, Session
from graphferry_ir._outline import outline
from graphferry_ir._vocabulary import TYPE_NAMES
from graphferry_ir._write.names import tensor_name

# By default a device computes in half precision where it can, and quantizes caches and some operands.
_EXACT = {
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "KV_CACHE_PRECISION": "f32",
}
_TYPES = {name: type for type, name in TYPE_NAMES.items()}


class _Session(Session):
    """Compiles the file again only when other tensors are fed or asked for."""

    def __init__(self, path: Path, device: str | None = None, precision: str | None = None) -> None:
        if find_spec("openvino") is None:
            raise UsageError("running IR needs OpenVINO: pip install 'graphferry[verify]'")
        self._path, self._device = path, (device or "CPU").upper()
        self._is_exact = precision == "f32" or (precision is None and not self._device.startswith("NPU"))
        self.runtime = f"OpenVINO ({self._device}{'' if self._is_exact else ', default precision'})"
        self._compiled: tuple[object, Any, dict[str, Any]] | None = None

    @cached_property
    def _openvino(self) -> Any:
        os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
        import openvino

        return openvino

    @cached_property
    def _core(self) -> Any:
        core = self._openvino.Core()
        if self._device != "CPU" and not any(d.startswith(self._device) for d in core.available_devices):
            devices = ", ".join(core.available_devices)
            raise UsageError(f"OpenVINO finds no device {self._device} to verify on; it has {devices}")
        return core

    @cached_property
    def _model(self) -> Any:
        return self._core.read_model(self._path)

    def arithmetic(self) -> ElementType:
        if self._is_exact:
            return ElementType.FLOAT
        constants = (op for op in self._model.get_ops() if op.get_type_name() == "Constant")
        if self._model.get_variables() or any(
            op.get_element_type().bitwidth <= 8
            and op.get_element_type() != self._openvino.Type.boolean
            and len(op.shape) > 1
            for op in constants
        ):
            return ElementType.INT8
        hint = self._core.get_property(self._device, "INFERENCE_PRECISION_HINT")
        return _TYPES.get(hint.to_string(), ElementType.FLOAT16)

    def run(
        self, inputs: Mapping[str, Array], names: Sequence[str], replaced: Mapping[str, Array] = {}
    ) -> dict[str, Array]:
        given = {tensor_name(name): array for name, array in {**inputs, **replaced}.items()}
        key = [(name, array.ndim) for name, array in given.items()], list(names), list(replaced)
        if not self._compiled or self._compiled[0] != key:
            self._compiled = None  # So that two are never in memory.
            try:
                self._compiled = key, *self._compile(given, list(map(tensor_name, names)), replaced)
            except RuntimeError as error:
                raise Unsupported(_cause(error)) from error
        _, compiled, places = self._compiled
        if not places:
            return {}
        try:
            request = compiled.create_infer_request()
            for number, port in enumerate(compiled.inputs):
                request.set_input_tensor(number, self._tensor(_value_for(port, given), port))
            states = {state.name: state for state in request.query_state()}
            for variable, state in states.items():
                if (name := _state_names(variable, given)[0]) in given:
                    state.state = self._tensor(given[name])
            request.start_async()  # Unlike `infer`, this makes no copies of the outputs.
            request.wait()
            return {
                name: _array(states[place].state if place in states else request.get_output_tensor(place))
                for name in names
                if (place := places.get(tensor_name(name))) is not None
            }
        except RuntimeError as error:
            raise InvalidModelError(_cause(error)) from error

    def _check_states(self, given: Mapping[str, Array]) -> None:
        for info in (variable.get_info() for variable in self._model.get_variables()):
            name = _state_names(info.variable_id, given)[0]
            if name in given and not info.data_shape.compatible(self._shape(given[name])):
                raise Unsupported(
                    f"its state {name!r} is laid out as {info.data_shape}, unlike the source's, so it cannot "
                    "be set; verify a conversion that is not stateful"
                )

    def _compile(
        self, given: Mapping[str, Array], names: Sequence[str], replaced: Mapping[str, Array]
    ) -> tuple[Any, dict[str, Any]]:
        """The compiled model, and for each name that it shows the number of an output or a variable."""
        self._check_states(given)
        model = self._model
        places: dict[str, Any] = {n: k for k, port in enumerate(model.outputs) for n in port.get_names()}
        for variable in (variable.get_info().variable_id for variable in model.get_variables()):
            places.setdefault(_state_names(variable, given)[1], variable)
        inner = _ports(model).keys() - {name for port in model.inputs for name in port.get_names()}
        if replaced or inner & given.keys() or inner & set(names) - places.keys():
            model, places = self._cut(model.clone(), given, names, set(map(tensor_name, replaced)))
        if not (places := {name: places[name] for name in names if name in places}):
            return None, {}
        known = self._core.get_property(self._device, "SUPPORTED_PROPERTIES")
        settings = {key: value for key, value in _EXACT.items() if self._is_exact and key in known}
        return self._core.compile_model(model, self._device, settings), places

    def _cut(
        self, model: Any, given: Mapping[str, Array], names: Sequence[str], replaced: set[str]
    ) -> tuple[Any, dict[str, Any]]:
        """A model without state that starts at the given tensors and ends at the named ones."""
        ports = _ports(model)
        for op in model.get_ordered_ops():
            if op.get_type_name() in ("ReadValue", "Assign"):
                old, new = _state_names(op.get_attributes()["variable_id"], given)
                ports |= (
                    {old: op.output(0)} if op.get_type_name() == "ReadValue" else {new: op.input_value(0)}
                )
        ends = {name: ports[name] for name in names if name in ports}
        for name, array in given.items():
            port = ports.get(name)
            if port is None or port.get_node().get_type_name() == "Parameter":
                continue
            shape = port.get_partial_shape()
            if shape.rank.is_dynamic:
                shape = self._openvino.PartialShape([-1] * array.ndim)
            if shape.compatible(self._shape(array)):
                start = self._openvino.op.Parameter(port.get_element_type(), shape).output(0)
                start.set_names({name})
                for reader in port.get_target_inputs():
                    reader.replace_source_output(start)
                ends |= {name: start} if name in ends and name not in replaced else {}
        if not ends:
            return model, {}
        results = [self._openvino.op.Result(port) for port in ends.values()]
        return self._openvino.Model(results, _parameters(results)), {name: k for k, name in enumerate(ends)}

    def _shape(self, array: Array) -> Any:
        return self._openvino.PartialShape(list(array.shape))

    def _tensor(self, array: Array, port: Any = None) -> Any:
        type = _TYPES.get(port.get_element_type().to_string()) if port else None
        dtype = str if array.dtype == object else type.dtype if type else None
        return self._openvino.Tensor(np.array(array, dtype, order="C"))


def _ports(model: Any) -> dict[str, Any]:
    ops = (op for op in model.get_ordered_ops() if op.get_type_name() != "Result")
    return {name: port for op in ops for port in op.outputs() for name in port.get_names()}


def _parameters(results: Sequence[Any]) -> list[Any]:
    """Those on which results depend."""
    pending, seen = list(results), {}
    while pending:
        for node in (port.get_node() for port in pending.pop().input_values()):
            if node.get_instance_id() not in seen:
                seen[node.get_instance_id()] = node
                pending.append(node)
    return [node for node in seen.values() if node.get_type_name() == "Parameter"]


def _state_names(variable: str, given: Mapping[str, Array]) -> tuple[str, str]:
    """The input and the output that a variable stands for. Its name joins theirs."""
    old = max((name for name in given if variable.startswith(name)), key=len, default=variable)
    return old, variable.removeprefix(old) or f"{variable}.next"


def _value_for(port: Any, given: Mapping[str, Array]) -> Array:
    """The value of an input. Those that a stateful decoder adds follow from the others."""
    names = port.get_names() or {port.get_node().get_friendly_name()}
    if known := names & given.keys():
        return given[known.pop()]
    tokens = given.get("input_ids", next(iter(given.values()), np.zeros((1, 1))))
    if "beam_idx" in names:
        return np.arange(len(tokens))
    pasts = [array.shape[2] for array in given.values() if array.ndim == 4]
    mask = given.get("attention_mask", np.ones((len(tokens), sum([*pasts[:1], *tokens.shape[1:2]]))))
    if "attention_mask" in names:
        return mask
    if "position_ids" in names:
        return np.asarray(mask.cumsum(-1) - 1).clip(0)[:, -tokens.shape[1] :]
    raise InvalidModelError(f"it has an input {min(names)!r} that the source lacks")


def _array(tensor: Any) -> Array:
    type, shape = _TYPES[tensor.element_type.to_string()], tuple(tensor.shape)
    if type is ElementType.STRING:
        return np.asarray(tensor.str_data, object).reshape(shape)
    return Tensor.from_bytes(type, shape, tensor.data.tobytes()).numpy()


def _cause(error: RuntimeError) -> str:
    """Without the lines that only say where in OpenVINO's source it passed."""
    return " ".join(re.sub(r"(?m)^(Exception from|Check '.*' failed at) \S+$", "", str(error)).split())[:600]


RUNNER = Runner(
    "ir",
    lambda path, inputs, names: _Session(path).run(inputs, names),
    "OpenVINO (CPU)",
    outline=outline,
    session=_Session,
)
