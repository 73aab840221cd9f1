"""Ops that read and write elements by position, pad, and draw random numbers."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Fact, Value, bounds
from graphferry.opset import Lowerings, Target, known_dim, normal_axis, unknown_shape
from graphferry_ir._workarounds.kernels._inline import shared_stream

lowers = Lowerings()

_INT64 = ElementType.INT64
_REDUCTIONS = {"none": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@lowers("Pad")
def pad(ir: Target, x: Value, pads: Value, fill: Value | None = None, *, mode: str) -> Value:
    op, rank = ir.op, x.rank
    before, after = op.Slice(pads, [0], [rank]), op.Slice(pads, [rank], [2 * rank])
    if not rank:
        return x
    amounts = pads.ints() or pads.fact.dims
    if mode == "constant":
        value = ir.scalar(0, like=x) if fill is None or fill.fact.shape == (0,) else op.Reshape(fill, [])
        return ir.Pad(x, before, after, value, pad_mode=mode)
    if mode not in ("edge", "reflect") or amounts is None:
        raise Unsupported(f"IR has no {mode=} for pads of any size")
    if not all(_fits(amount, size, mode) for amount, size in zip(amounts, x.shape * 2, strict=True)):
        raise Unsupported("IR neither crops nor reflects more than once in this mode")
    return ir.Pad(x, before, after, pad_mode=mode)


def _fits(amount: Dim, size: Dim, mode: str) -> bool:
    """An axis of free size passes: if it proves too short to mirror, the runtime stops as others do."""
    return bounds(amount)[0] >= 0 and (mode == "edge" or amount == 0 or bounds(size - amount)[1] > 0)


@lowers("GatherElements")
def gather_elements(ir: Target, x: Value, indices: Value, *, axis: int) -> Value:
    axis = normal_axis(axis, x.rank)
    for k in range(x.rank):
        if k != axis and x.shape[k] != indices.shape[k]:  # ONNX lets the indices be the smaller on any axis.
            x = ir.op.Gather(x, ir.op.Range(0, ir.op.dim(indices, k), 1), axis=k)
    return ir.GatherElements(x, indices, axis=axis)


@lowers("GatherND")
def gather_nd(ir: Target, x: Value, indices: Value, *, batch_dims: int) -> Value:
    if not known_dim(indices, -1):
        raise Unsupported("IR takes no empty tuples of indices")
    return ir.GatherND(x, indices, batch_dims=batch_dims)


@lowers("ScatterElements")
def scatter_elements(
    ir: Target, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    if reduction not in _REDUCTIONS:
        raise Unsupported(f"{reduction=} is not supported")
    return ir.ScatterElementsUpdate(
        x, indices, updates, axis, reduction=_REDUCTIONS[reduction], use_init_val=True
    )


@lowers("ScatterND")
def scatter_nd(ir: Target, x: Value, indices: Value, updates: Value) -> Value:
    if not known_dim(indices, -1):
        raise Unsupported("IR takes no empty tuples of indices")
    return ir.ScatterNDUpdate(x, indices, updates)


@lowers("NonZero")
def non_zero(ir: Target, x: Value) -> Value:
    if x.type is ElementType.STRING:
        x = ir.op.Not(ir.op.Equal(x, ""))
    found = ir.NonZero(x, output_type="i64", out=_INT64)
    return ir.Slice(found, [0], [0], [1]) if x.fact.shape == () else found  # IR gives a scalar one axis.


@lowers("Unique")
def unique(ir: Target, x: Value, *, axis: int | None, sorted: int) -> Sequence[Value]:
    if x.type is ElementType.STRING:
        raise Unsupported("IR cannot sort strings")
    x, axis = (ir.op.Reshape(x, [-1]), 0) if axis is None else (x, normal_axis(axis, x.rank))
    count = unknown_shape(1)
    values = Fact(x.type, x.shape[:axis] + count + x.shape[axis + 1 :])
    facts = [values, *(Fact(_INT64, shape) for shape in (count, (x.shape[axis],), count))]
    types = {"index_element_type": "i64", "count_element_type": "i64"}
    return ir.many("Unique", facts, x, *[axis] if x.rank > 1 else [], sorted=bool(sorted), **types)


@lowers("RandomUniformLike")
def random_uniform(
    ir: Target, x: Value, *, dtype: int | None, low: float, high: float, seed: float | None
) -> Value:
    op, type = ir.op, ElementType(dtype) if dtype else x.type
    if not type.is_float:
        raise Unsupported(f"it cannot draw {type} numbers")

    def draw(global_seed: int, op_seed: int) -> Value:
        seeds: dict[str, Any] = {"global_seed": global_seed, "op_seed": op_seed}
        fact = Fact(ElementType.FLOAT, x.fact.shape)
        return ir.RandomUniform(op.Shape(x), 0.0, 1.0, output_type="f32", out=fact, **seeds)

    if seed is None:
        unit = draw(0, 0)  # The runtime then goes by the clock.
        if shared_stream.applies(ir):  # A stream of this node's own, added modulo 1, makes it independent.
            own = draw(2, zlib.crc32(ir.node.name.encode(errors="replace")))
            unit = op.Mod(op.Add(unit, own), 1, fmod=1)
    else:
        unit = draw(1, int.from_bytes(struct.pack("<f", seed), "little"))
    return op.cast(unit if (low, high) == (0, 1) else op.Add(op.Mul(unit, high - low), low), type)
