"""A backend that writes the weights of a model as a .safetensors file.

The file is the length of a JSON header, that header, and then the bytes of each tensor with no gaps.
"""

import json
import math

from graphferry import Model, Unsupported, hookimpl
from graphferry.graph import ElementType, Value
from graphferry.plugin import Backend, Export, Option

GRAPHFERRY_API = 1

_METADATA = "__metadata__"
_TYPES = {
    ElementType.BOOL: "BOOL",
    ElementType.UINT8: "U8",
    ElementType.INT8: "I8",
    ElementType.UINT16: "U16",
    ElementType.INT16: "I16",
    ElementType.UINT32: "U32",
    ElementType.INT32: "I32",
    ElementType.UINT64: "U64",
    ElementType.INT64: "I64",
    ElementType.FLOAT8E4M3FN: "F8_E4M3",
    ElementType.FLOAT8E5M2: "F8_E5M2",
    ElementType.FLOAT16: "F16",
    ElementType.BFLOAT16: "BF16",
    ElementType.FLOAT: "F32",
    ElementType.DOUBLE: "F64",
}


@hookimpl
def graphferry_backends() -> list[Backend]:
    smallest = Option("min_elements", 0, "Leave out smaller constants, such as shapes and axes.")
    return [Backend("safetensors", [".safetensors"], write, lowers=False, options=[smallest])]


def write(model: Model, export: Export) -> None:
    weights = _weights(model, export.options["min_elements"])
    header = json.dumps({_METADATA: model.metadata, **_entries(weights)}).encode()
    header += b" " * (-len(header) % 8)
    file = export.open(export.path)
    file.write(len(header).to_bytes(8, "little") + header)
    for weight in weights.values():
        file.write_constant(export.resolve_constant(weight))


def _weights(model: Model, min_elements: int) -> dict[str, Value]:
    """The constants by distinct names. Wide types come first, which keeps every tensor aligned."""
    constants = [node.outputs[0] for node in model.graph.walk() if node.is_constant]
    weights: dict[str, Value] = {}
    for constant in sorted(constants, key=lambda constant: -constant.type.bits):
        if _size(constant) >= min_elements:
            name = constant.name or "constant"
            while name in weights or name == _METADATA:
                name += f"_{len(weights)}"
            weights[name] = constant
    return weights


def _entries(weights: dict[str, Value]) -> dict[str, object]:
    """The facts give every size, so the header can be written before any weight is read."""
    entries: dict[str, object] = {}
    end = 0
    for name, weight in weights.items():
        if weight.type not in _TYPES:
            raise Unsupported(f"the weight {name!r} is {weight.type}, which safetensors cannot hold")
        start, end = end, end + weight.type.nbytes(_size(weight))
        entries[name] = {"dtype": _TYPES[weight.type], "shape": weight.shape, "data_offsets": [start, end]}
    return entries


def _size(constant: Value) -> int:
    return math.prod(constant.fact.static_shape or ())
