"""Ops that make a tensor from a few numbers."""

import math

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Dim, ElementType, Expr, Fact, Tensor, Value, max_dim
from graphferry.opset import Builder, OpRules, unknown_shape
from graphferry.opset._facts.shapes import as_shape, dims_in, same_dim
from graphferry.opset._standard.indexing import positions

rules = OpRules()


def _fill(value: Tensor | None) -> Array:
    if value and value.size != 1:
        raise InvalidModelError("its value must have one element")
    return value.numpy().reshape(()) if value else np.zeros((), np.float32)


@rules.facts("ConstantOfShape")
def constant_of_shape_facts(shape: Value, *, value: Tensor | None) -> Fact:
    type = value.type if value else ElementType.FLOAT
    return Fact(type, None if shape.fact.static_shape is None else as_shape(dims_in(shape)))


@rules.evaluates("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Tensor | None) -> Array:
    return np.broadcast_to(_fill(value), shape.reshape(-1).tolist())


@rules.decomposes("ConstantOfShape")
def constant_of_shape_by_expand(op: Builder, shape: Value, *, value: Tensor | None) -> Value:
    return op.Expand(_fill(value), shape)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, end, step = start.item(), limit.item(), delta.item()
    if not step or not math.isfinite(end - first + step):
        raise InvalidModelError(f"the range from {first} to {end} by {step} has no end")
    return max(0, int(-((first - end) // step)) if isinstance(step, int) else math.ceil((end - first) / step))


@rules.facts("Range")
def range_facts(start: Value, limit: Value, delta: Value) -> Fact:
    first, end, step = start.array(), limit.array(), delta.array()
    length: Dim = Expr.unknown()
    if first is not None and end is not None and step is not None:
        length = _range_length(first, end, step)
    elif step is not None and start.type.is_integer and (stride := int(step.item())):
        span = dims_in(limit)[0] - dims_in(start)[0]
        length = (max_dim(span if stride > 0 else -span, 0) + abs(stride) - 1) // abs(stride)
    return Fact(start.fact.type, (length,))


@rules.evaluates("Range")
def range_(start: Array, limit: Array, delta: Array) -> Array:
    steps = np.arange(_range_length(start, limit, delta))
    return np.asarray(start.item() + steps * delta.item())


@rules.decomposes("Range")
def range_widened(op: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int) -> Value:
    """Half-precision ranges are worked out in the wider `stash_type`."""
    if not start.type.is_float or start.type.bits >= 32:
        raise Unsupported("only half-precision ranges have a simpler form")
    wide = ElementType.DOUBLE if stash_type == ElementType.DOUBLE else ElementType.FLOAT
    return op.cast(op.Range(*(op.cast(x, wide) for x in (start, limit, delta))), start.type)


@rules.facts("EyeLike")
def eye_like_facts(x: Value, *, dtype: int | None) -> Fact:
    shape = unknown_shape(2) if x.fact.shape is None else x.shape
    same_dim(len(shape), 2, "its input's rank and 2")
    return Fact(ElementType(dtype) if dtype else x.fact.type, shape)


@rules.decomposes("EyeLike")
def eye_like(op: Builder, x: Value, *, dtype: int | None, k: int) -> Value:
    rows, columns = (positions(op, op.dim(x, axis), axis, 2) for axis in (0, 1))
    return op.cast(op.Equal(op.Add(rows, k), columns), ElementType(dtype) if dtype else x.type)
