"""Turns an input into a constant. Folding then removes the branches that it rules out."""

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Array, ElementType, Graph, Tensor, Value, bounds, constant_node, replace_value


def freeze(graph: Graph, value: Value, array: Array) -> Tensor:
    """Put a constant in the place of an input, and return its value."""
    try:
        tensor = Tensor.of(_shaped(_typed(array, value), value))
    except InvalidModelError as error:
        raise InvalidModelError(
            f"the input {value.name!r}, {value.fact}, cannot be frozen: {error}"
        ) from None
    constant = graph.insert(constant_node(tensor, value.name), next(iter(graph), None)).outputs[0]
    constant.names = value.names
    replace_value(value, constant)
    graph.inputs.remove(value)
    return tensor


def _typed(array: Array, value: Value) -> Array:
    """Floats are rounded to the input's type. Any other change of value is refused."""
    if value.fact.kind != "tensor":
        raise InvalidModelError("it is not a tensor")
    given = ElementType.of(array.dtype)
    type = value.fact.type or given
    if array.size and (given is ElementType.STRING) != (type is ElementType.STRING):
        raise InvalidModelError(f"the value is {given}")
    if type is ElementType.STRING:
        return Tensor.of(array, type).numpy()
    if array.dtype.kind == "c" and type.dtype.kind != "c":
        raise InvalidModelError("the value is complex")
    with np.errstate(all="ignore"):
        cast = array.astype(type.dtype)
        if type.is_integer or type is ElementType.BOOL:
            lost = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
        else:
            lost = np.isfinite(array) != np.isfinite(cast)
    if lost.any():
        raise InvalidModelError(f"{type} cannot hold {array[lost].flat[0]}")
    return cast


def _shaped(array: Array, value: Value) -> Array:
    """A single number fills a fixed shape, with no copy."""
    shape, fixed = value.fact.shape, value.fact.static_shape
    if shape is None:
        return array
    if array.ndim == 0 and fixed is not None:
        try:
            return np.broadcast_to(array, fixed)
        except ValueError:
            raise InvalidModelError("its shape is too large") from None
    if array.ndim == 0:
        raise InvalidModelError(
            "one number can fill only a fixed shape, so fix its dims or give every element"
        )
    spans = map(bounds, shape)
    if array.ndim != len(shape) or any(not a <= n <= b for n, (a, b) in zip(array.shape, spans, strict=True)):
        raise InvalidModelError(f"the value has the shape {list(array.shape)}")
    return array
