"""What an op's meaning takes from outside the op: from its neighbours, and from who wrote the file.

Both functions give further attributes for the op's node.
"""

from typing import Any

from graphferry.errors import InvalidModelError
from graphferry_ge.opdesc import OpDesc, get_weights
from graphferry_ge.opdesc._prototypes import INTEGER_PRODUCTS
from graphferry_ge.opdesc._weights import CONST_TYPES


def as_first_written(op: OpDesc) -> dict[str, Any]:
    """For a file of an early release, in which three ops mean what their namesakes do in ONNX."""
    return (
        {"as_onnx": True}
        if op.type in ("CommonGRU", "NonMaxSuppressionV6", "Resize")
        else as_neighbours_say(op)
    )


def as_compiled(op: OpDesc) -> dict[str, Any]:
    """For any other file, which means what ATC makes of it."""
    if op.type == "StridedSliceV2":
        _check_slice(op)
    if op.type == "Resize":
        return {"is_from_onnx": "resize_original_type" in op.attributes}
    return as_neighbours_say(op)


def as_neighbours_say(op: OpDesc) -> dict[str, Any]:
    """ATC takes an integer product's zero point from the AscendQuant before it."""
    source = op.inputs[0].source if op.inputs else None
    if source and op.type in INTEGER_PRODUCTS and source.op.type == "AscendQuant":
        return {"zero_point": source.op.attributes.get("offset")}
    if source and op.type == "AscendDequant":
        return {"channels_first": source.op.attributes.get("data_format") == "NCHW"}
    return {}


def _check_slice(op: OpDesc) -> None:
    """Refuse a slice whose constants ATC would overwrite while something else reads them."""
    sources = {port.name: port.source for port in op.inputs if port.source}
    constants = {name: x for name, x in sources.items() if name != "x" and x.op.type in CONST_TYPES}
    shared = [x.op for x in constants.values() if x.readers > 1]
    if not shared or "x" not in sources:
        return
    is_backward = "strides" in constants and (get_weights(constants["strides"].op)[0].numpy() < 0).any()
    if is_backward or len(sources["x"].desc.shape or ()) == 1:
        raise InvalidModelError(f"{op} shares {shared[0]} with other readers, but ATC overwrites it")
