"""Ops that write elements by position."""

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, normal_axis
from graphferry.opset._standard.indexing import as_rows, coordinates, positions

rules = OpRules()


@rules.facts("ScatterElements", "ScatterND", "TensorScatter")
def scatter_facts(x: Value, *operands: Value | None) -> Fact:
    return x.fact.without_value()


@rules.evaluates("ScatterElements")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int) -> Array:
    result = x.copy()
    result[coordinates(indices, axis)] = updates
    return result


@rules.evaluates("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@rules.decomposes("ScatterND")
def scatter_nd_by_elements(op: Builder, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    rows, offsets = as_rows(op, x, indices)
    shape = op.dims(op.Size(offsets), op.Shape(rows, start=1))
    targets = op.Expand(op.Reshape(offsets, [-1] + [1] * (rows.rank - 1)), shape)
    written = op.ScatterElements(rows, targets, op.Reshape(updates, shape, allowzero=1), reduction=reduction)
    return op.Reshape(written, op.Shape(x), allowzero=1)


@rules.decomposes("ScatterElements")
def scatter_mean(
    op: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    """The mean of each group, in which the element of the data counts once."""
    if reduction != "mean":
        raise Unsupported(f"{reduction=} is not supported")
    wide = ElementType.FLOAT if x.type.is_float and x.type.bits < 32 else x.type
    values = op.cast(x, wide), op.cast(updates, wide)
    ones = [op.Expand(op.constant(1, wide), op.Shape(value)) for value in values]
    total, count = (op.ScatterElements(a, indices, b, axis=axis, reduction="add") for a, b in (values, ones))
    if x.type.is_integer:  # The mean rounds down, and Div toward zero.
        total = op.Sub(total, op.Mod(total, count))
    return op.cast(op.Div(total, count), x.type)


@rules.decomposes("TensorScatter")
def tensor_scatter(
    op: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    if mode not in ("linear", "circular"):
        raise Unsupported(f"{mode=} is not supported")
    if not (axis := normal_axis(axis, cache.rank)):
        raise InvalidModelError("its axis cannot be that of the batch")
    places = positions(op, op.dim(update, axis), axis, cache.rank)
    if starts is not None:
        places = op.Add(places, op.Unsqueeze(op.cast(starts, ElementType.INT64), range(1, cache.rank)))
    if mode == "circular":
        places = op.Mod(places, op.dim(cache, axis))
    return op.ScatterElements(cache, op.Expand(places, op.Shape(update)), update, axis=axis)
