"""Turns the numbers that rules write into tensors."""

import functools
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Tensor

_LONGEST_KEPT = 8


def literal(value: Any, wanted: ElementType | None) -> Tensor:
    """Rules write the same few axes, shapes and factors thousands of times, so those are made once."""
    kind = type(value)
    if kind is int or (kind is float and value):  # As a key, 0.0 would equal -0.0.
        return _kept(value, wanted)
    if kind in (list, tuple) and len(value) <= _LONGEST_KEPT and {int}.issuperset(map(type, value)):
        return _kept(tuple(value), wanted)
    return _convert(value, wanted)


def _convert(value: Any, wanted: ElementType | None) -> Tensor:
    array = np.asarray(value)
    if wanted is None and not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64:
        wanted = ElementType.FLOAT if array.size else ElementType.INT64
    with np.errstate(all="ignore"):
        tensor = Tensor.of(array, wanted)
    if tensor.type.is_integer and tensor.storage is not array and not np.array_equal(tensor.numpy(), array):
        raise Unsupported(f"{tensor.type} cannot hold {value!r:.60}")
    return tensor


@functools.lru_cache(maxsize=512, typed=True)
def _kept(value: float | tuple[int, ...], wanted: ElementType | None) -> Tensor:
    tensor = _convert(value, wanted)
    tensor.numpy().flags.writeable = False  # Every model shares it.
    return tensor
