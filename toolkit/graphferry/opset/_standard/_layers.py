"""Small things that the decompositions of layers share."""

from collections.abc import Collection

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder


def widened(op: Builder, x: Value) -> Value:
    """`x` as float32 or float64, in which squares and long sums do not overflow."""
    return x if x.type is ElementType.DOUBLE else op.cast(x, ElementType.FLOAT)


def per_channel(op: Builder, vector: Value, rank: int) -> Value:
    """A vector, shaped to broadcast along axis 1 of a tensor of this rank."""
    return op.Reshape(vector, [1, -1, *[1] * (rank - 2)]) if rank > 1 else vector


def narrowed(op: Builder, x: Value, type: ElementType) -> Value:
    """A computed float as its operand's type again. Integers round to the nearest and saturate."""
    if type.is_integer and x.type.is_float:
        x = op.Round(x)
        if type.bits < 32:
            limits = np.iinfo(type.dtype)
            x = op.Clip(x, limits.min, limits.max)
    return op.cast(x, type)


def choose(name: str, value: str, choices: Collection[str]) -> None:
    """Refuse an attribute whose value is none of the choices."""
    if value not in choices:
        raise Unsupported(f"{name}={value!r} is not one of {', '.join(choices)}")


def no_products(*operands: Value | None) -> int:
    """The cost rule of an op that is no matrix product, whatever it decomposes into."""
    return 0
