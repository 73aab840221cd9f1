"""The names, facts and metadata that callers see of a model."""

import re
from collections.abc import Container, Mapping

from graphferry.errors import InvalidModelError
from graphferry.graph import Expr, Fact, bounds
from graphferry_ir._read.attributes import TYPES, element_type, shape_of
from graphferry_ir._read.document import Document, Layer, split_names
from graphferry_ir._read.wiring import Wiring


def input_name(parameter: Layer) -> str:
    """Version 10 has no names of tensors, and a port may have several."""
    names = parameter.outputs[0].names
    return names[0] if names and parameter.name not in names else parameter.name


def input_fact(parameter: Layer, dim_names: str) -> Fact:
    """`dim_names` is what the writer keeps under `input_dims`."""
    if not {"shape", "element_type"} <= parameter.data.keys():
        raise InvalidModelError("it needs a shape and an element_type")
    shape, names = shape_of(parameter.data["shape"]), dim_names.split(",")
    if shape and dim_names and len(names) == len(shape):
        shape = tuple(
            dim
            if isinstance(dim, int) or name in ("", "?")
            else Expr.symbol(name, int(bounds(dim)[0]), bounds(dim)[1])
            for dim, name in zip(shape, names, strict=True)
        )
    return Fact(element_type(parameter.data["element_type"]), shape)


def output_name(result: Layer, wiring: Wiring, taken: Container[str]) -> str:
    """Of a tensor's names, the one that the Result is named after, or else one that no other port has."""
    producer, index = wiring.only_source(result)
    names = split_names(result.notes["output_names"]) or producer.outputs[index].names
    fallback = producer.result_name(index)
    for liked in re.sub(r"/(sink_port_\d+|result)$", "", result.name), fallback:
        if liked in names and (liked not in taken or len(names) == 1):
            return liked
    return next((name for name in names if name not in taken), names[0] if names else fallback)


def state_names(read: Layer) -> tuple[str, str]:
    """The names of a variable's input and output. Its id is often those two in a row."""
    variable = read.data["variable_id"]
    if cache := re.fullmatch(r"(past_key_values\..+)(present\..+)", variable):
        return cache[1], cache[2]
    for name in (*read.outputs[0].names, read.name):
        if variable.startswith(name) and variable != name:
            return name, variable.removeprefix(name)
    return variable, f"{variable}.next"


def state_fact(read: Layer) -> Fact:
    """Before 2023.3 only the port described a variable."""
    port, data = read.outputs[0], read.data
    type = TYPES.get(data.get("variable_type", "").lower()) or element_type(port.precision)
    shape = shape_of(data.get("variable_shape", "..."))
    return Fact(type, shape_of(",".join(port.dims)) if shape is None else shape)


def metadata(document: Document, parameters: Mapping[str, Layer]) -> dict[str, str]:
    """The source framework's metadata, Model API's `model_info`, and the layouts of the inputs."""
    found = {}
    for path, text in document.info.items():
        if path[0] in ("framework", "model_info") and len(path) > 1:
            found[".".join(path[path[0] == "framework" :])] = text
    for name, parameter in parameters.items():
        if re.fullmatch(r"\[\w(,\w)*\]", layout := parameter.notes.get("layout", "")):
            found[f"layout.{name}"] = layout[1::2]
    return found
