"""The limits of element types, and small operands that are known as plain numbers."""

import math

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value


def extremes(type: ElementType) -> tuple[float, float]:
    """The least and the greatest value of a type, infinities included."""
    if type.is_float:
        return -math.inf, math.inf
    if type is ElementType.BOOL:
        return False, True
    if not type.is_integer:
        raise Unsupported(f"{type} values have no order")
    return (0, 2**type.bits - 1) if type.is_unsigned else (-(2 ** (type.bits - 1)), 2 ** (type.bits - 1) - 1)


def number_in(value: Value) -> float | None:
    """The one element of a constant operand; None if it has more, or is known only at run time."""
    tensor = value.fact.value
    if tensor is None or tensor.size != 1:
        return None
    number: float = tensor.numpy().item()
    return number


def working_type(type: ElementType) -> ElementType:
    """The type in which to take several steps of arithmetic, so that only the result is rounded."""
    return type if type is ElementType.DOUBLE else ElementType.FLOAT
