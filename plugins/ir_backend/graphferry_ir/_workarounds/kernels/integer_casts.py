"""Casts between integers and booleans, which the device holds in other types than their own."""

from typing import Any

from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings.casts import cast
from graphferry_ir._vocabulary import TYPE_NAMES
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

high_bits = Workaround("cast-keeps-high-bits", "A cast to 2-, 4- or 16-bit integers does not wrap.")
several_outputs = Workaround(
    "cast-to-bool-does-not-load", "A cast to bool does not load behind a layer with several outputs."
)
boolean_bytes = Workaround(
    "cast-from-bool-dropped", "A cast from bool to uint8 is dropped, and a `Where` of both does not load."
)


@lowers("Cast")
@high_bits.lowering
def wrap(ir: Target, x: Value, *, to: int, **rounding: Any) -> Value | None:
    op, target = ir.op, ElementType(to)
    if x.type not in TYPE_NAMES or not _must_wrap(x.type, target):
        return None
    low = op.BitwiseAnd(op.cast(x, ElementType.INT32), (1 << target.bits) - 1)
    if not target.is_unsigned:
        half = 1 << (target.bits - 1)
        low = op.Sub(op.BitwiseXor(low, half), half)
    return cast(ir, low, to=to, **rounding)


@lowers("Cast")
@several_outputs.lowering
def compare_with_zero(ir: Target, x: Value, *, to: int, **rounding: Any) -> Value | None:
    if to != ElementType.BOOL or not x.type.is_integer or x.type not in TYPE_NAMES:
        return None
    whole = x if x.type.bits >= 8 else ir.op.cast(x, ElementType.INT32)
    return ir.NotEqual(whole, ir.scalar(0, like=whole), auto_broadcast="numpy")


@lowers("Cast")
@boolean_bytes.lowering
def select_byte(ir: Target, x: Value, *, to: int, **rounding: Any) -> Value | None:
    if to != ElementType.UINT8 or x.type is not ElementType.BOOL:
        return None
    return ir.op.Where(x, *(ir.op.constant(bit, ElementType.UINT8) for bit in (1, 0)))


def _must_wrap(source: ElementType, target: ElementType) -> bool:
    if not target.is_integer or target.bits not in (2, 4, 16):
        return False
    if not source.is_integer:
        return source.is_float and target.bits < 8
    return source.bits >= target.bits or (target.is_unsigned and not source.is_unsigned)
