"""Changes of element type. Convert does the plain ones; what it would get wrong is settled before it."""

import math

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Fact, Tensor, Value
from graphferry.opset import Lowerings, Target
from graphferry.postponed import make_postponed_constant
from graphferry_ir._releases import first_with_type, release_of
from graphferry_ir._vocabulary import type_name

lowers = Lowerings()

_T = ElementType
# For each type that IR lacks, the narrowest of its own that holds every value.
_WIDER = {
    _T.INT2: _T.INT4, _T.FLOAT6E2M3: _T.FLOAT8E4M3FN, _T.FLOAT6E3M2: _T.FLOAT8E4M3FN,
    _T.FLOAT8E4M3FNUZ: _T.FLOAT16, _T.FLOAT8E5M2FNUZ: _T.FLOAT16,
}  # fmt: skip
# The same for the types that older releases lack.
_OLDER = {
    _T.UINT2: _T.UINT4, _T.UINT4: _T.UINT8, _T.INT4: _T.INT8, _T.FLOAT4E2M1: _T.FLOAT16,
    _T.FLOAT8E4M3FN: _T.FLOAT16, _T.FLOAT8E5M2: _T.FLOAT16, _T.FLOAT8E8M0: _T.FLOAT,
}  # fmt: skip
_GREATEST = {_T.FLOAT8E4M3FN: 448.0, _T.FLOAT8E5M2: 57344.0}


@lowers("Cast")
def cast(ir: Target, x: Value, *, to: int, saturate: int, round_mode: str) -> Value:
    target = ElementType(to)
    if _T.STRING in (x.type, target):
        raise Unsupported("IR cannot convert between strings and numbers")
    if x.fact.value is not None and (stored := _stored_type(ir, x.type)) is not x.type:
        x = _widened(ir, x.fact.value, stored, x.name)
    type_name(x.type)
    if target is _T.BOOL and x.type.is_float:  # Convert makes NaN false.
        real = x if x.type.bits > 8 else ir.op.cast(x, _T.FLOAT)
        return ir.NotEqual(real, ir.scalar(0, like=real), auto_broadcast="numpy")
    if target is _T.FLOAT8E8M0:
        x = _power_of_two(ir, ir.op.cast(x, _T.FLOAT), saturate, round_mode)
    elif target in _GREATEST and saturate:
        x = _clamped(ir, ir.op.cast(x, _T.FLOAT), -_GREATEST[target], _GREATEST[target])
    return _convert(ir, x, target)


def _stored_type(ir: Target, type: ElementType) -> ElementType:
    """The narrowest type of the chosen release that holds every value of a type."""
    type = _WIDER.get(type, type)
    while type in _OLDER and first_with_type(type) > release_of(ir.options):
        type = _OLDER[type]
    return type


def _widened(ir: Target, tensor: Tensor, wider: ElementType, name: str) -> Value:
    def make() -> Array:
        return tensor.numpy().astype(np.float32 if wider.is_float else np.int8).astype(wider.dtype)

    return make_postponed_constant(ir.op.graph, wider, tensor.shape, make, f"{name}/widened")


def _convert(ir: Target, x: Value, type: ElementType) -> Value:
    return ir.Convert(x, destination_type=type_name(type), out=Fact(type, x.fact.shape))


def _clamped(ir: Target, x: Value, least: float, most: float) -> Value:
    """Unlike Clamp, this keeps NaN."""
    op = ir.op
    return op.Where(op.Less(x, least), least, op.Where(op.Greater(x, most), most, x))


def _power_of_two(ir: Target, x: Value, saturate: int, round_mode: str) -> Value:
    """Convert finds a neighbouring power of two, and comparisons then choose the one that is asked for."""
    if round_mode not in ("down", "nearest", "up"):
        raise Unsupported(f"{round_mode=} is not supported")
    op = ir.op
    size = op.Abs(x)
    held = _clamped(ir, size, 2.0**-127, 2.0**127)
    near = _convert(ir, _convert(ir, held, _T.FLOAT8E8M0), _T.FLOAT)
    power = op.Where(op.Greater(near, held), op.Mul(near, 0.5), near)
    if round_mode != "down":
        rises = op.Greater(held, power) if round_mode == "up" else op.GreaterOrEqual(held, op.Mul(power, 1.5))
        power = op.Where(rises, op.Mul(power, 2), power)
    return power if saturate else op.Where(op.Equal(held, size), power, math.nan)
