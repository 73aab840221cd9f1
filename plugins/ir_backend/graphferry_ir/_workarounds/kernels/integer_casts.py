"""Casts between integers and booleans, which the device holds in other types than their own."""

from typing import Any

from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings.casts import cast
from graphferry_ir._vocabulary import TYPE_NAMES
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

high_bits = Workaround("cast-keeps-high-bits", "A cast to 2-, 4- or 16-bit integers does not wrap.")
saturated_bytes = Workaround(
    "cast-to-8-bits-saturates",
    "A cast of integers to 8 bits saturates.",
    only_on="2022.3, 2023.3, 2024.6",
    fixed_in="2025.4",
)
several_outputs = Workaround(
    "cast-to-bool-does-not-load", "A cast to bool does not load behind a layer with several outputs."
)
boolean_bytes = Workaround(
    "cast-from-bool-dropped", "A cast from bool to uint8 is dropped, and a `Where` of both does not load."
)


@lowers("Cast")
@high_bits.lowering
def wrap(ir: Target, x: Value, *, to: int, **rounding: Any) -> Value | None:
    return (
        cast(ir, _low_bits(ir.op, x, to), to=to, **rounding) if _must_wrap(x.type, to, (2, 4, 16)) else None
    )


@lowers("Cast")
@saturated_bytes.lowering
def wrap_bytes(ir: Target, x: Value, *, to: int, **rounding: Any) -> Value | None:
    return cast(ir, _low_bits(ir.op, x, to), to=to, **rounding) if _must_wrap(x.type, to, (8,)) else None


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


def _low_bits(op: Builder, x: Value, to: int) -> Value:
    """As int32, what a narrower integer type keeps of a value."""
    target, wide = ElementType(to), op.cast(x, ElementType.INT32)
    mask, half = (1 << target.bits) - 1, 1 << (target.bits - 1)
    if target.is_unsigned:
        return op.BitwiseAnd(wide, mask)
    return op.Sub(op.BitwiseAnd(op.Add(wide, half), mask), half)


def _must_wrap(source: ElementType, to: int, widths: tuple[int, ...]) -> bool:
    target = ElementType(to)
    if source not in TYPE_NAMES or not target.is_integer or target.bits not in widths:
        return False
    if not source.is_integer:
        return source.is_float and target.bits < 8
    return source.bits >= target.bits or (target.is_unsigned and not source.is_unsigned)
