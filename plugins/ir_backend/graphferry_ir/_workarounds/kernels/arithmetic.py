"""Float arithmetic that the CPU device computes in another way."""

import math
from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._int8.rounding import rounds_freely
from graphferry_ir._lowerings._integers import is_shape
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._lowerings.elementwise import divide
from graphferry_ir._workarounds._neighbours import (
    FACTORS,
    coming_from,
    ir_ops,
)
from graphferry_ir._workarounds._workaround import Workaround, with_fusion_barrier

lowers = Lowerings()


whole_quotient = Workaround(
    "quotient-under-whole-number", "`Div` multiplies by the reciprocal, so that 41 / 41 is floored to 0."
)
tied_quotient = Workaround(
    "quotient-off-tie", "`Div` multiplies by the reciprocal, which moves a tie of `Round`."
)
remainder = Workaround("remainder-at-infinity", "`Mod` gives NaN for an infinite divisor, and loses -0.")
clamped_infinity = Workaround(
    "infinite-constant-clamped", "An infinite constant becomes finite when a device narrows its type."
)
unordered = Workaround("nan-compares-greater", "NaN is greater than any number.", only_on="AVX-512")
last_axis_slopes = Workaround(
    "product-fused-as-prelu", "A `PRelu` spelled out with its channels last gets its slopes along axis 1."
)
lost_axes = Workaround(
    "number-loses-axes",
    "A constant of one element is made a scalar, and no longer adds its axes.",
)

_RECTIFIED = coming_from(ir_ops("Abs Minimum ReLU"), FACTORS | {"ir.Subtract"})


@lowers("Div")
@whole_quotient.lowering
def divide_before_truncation(ir: Target, a: Value, b: Value) -> Value | None:
    """Take the nearest whole number where it is the exact quotient."""
    if not a.type.is_float or not any(map(_truncates, ir.node.outputs[0].consumers)):
        return None
    if abs(math.frexp(number_in(b) or 0)[0]) == 0.5:  # A power of two has an exact reciprocal.
        return None
    op, quotient = ir.op, divide(ir, a, b)
    whole = op.Round(quotient)
    return op.Where(op.Equal(op.Mul(whole, b), a), whole, quotient)


def _truncates(node: Node) -> bool:
    result = node.outputs[0].fact.type if node.op in ("Cast", "CastLike") else None
    return node.op in ("Ceil", "Floor") or bool(result and result.is_integer)


@lowers("Mod")
@remainder.lowering
def float_remainder(ir: Target, a: Value, b: Value, *, fmod: int) -> Value | Sequence[Value | None] | None:
    if not a.type.is_float or 0 < (number_in(b) or 0) < math.inf:
        return None
    if fmod != 1:
        return ir.decomposed()
    rest = ir.Mod(a, b, auto_broadcast="numpy", out=ir.node.outputs[0].fact)
    return ir.op.Where(ir.op.Less(ir.op.Abs(a), ir.op.Abs(b)), a, rest)


@lowers("Equal")
@clamped_infinity.lowering
def equal_to_infinity(ir: Target, a: Value, b: Value) -> Value | None:
    for x, limit in ((a, b), (b, a)) if a.type.is_float else ():
        if (number := number_in(limit)) in (-math.inf, math.inf):
            return ir.op.call("GreaterOrEqual" if number == math.inf else "LessOrEqual", x, limit)
    return None


@lowers("Greater", "GreaterOrEqual")
@unordered.lowering
def compare_in_reverse(ir: Target, a: Value, b: Value) -> Value | None:
    return ir.op.call(ir.node.op.replace("Greater", "Less"), b, a) if a.type.is_float else None


@lowers("Mul")
@last_axis_slopes.lowering
def multiply_by_slopes(ir: Target, a: Value, b: Value) -> Value | None:
    """Give a vector the rank of the other factor, so that its axis is plain."""
    for slopes, x in (a, b), (b, a):
        is_vector = len(slopes.fact.shape or ()) == 1 and slopes.shape != (1,)
        if is_vector and len(x.fact.shape or ()) > 2 and _RECTIFIED.match(x):
            return ir.op.Mul(x, ir.op.Unsqueeze(slopes, list(range(x.rank - 1))))
    return None


@lowers("Round")
@tied_quotient.lowering
def round_quotient(ir: Target, quotient: Value) -> Value:
    """Round a quotient exactly, although the device multiplies by the reciprocal.

    FloorMod really divides. It finds the multiples of half the divisor on either side of the dividend;
    their mean is a tie just when the quotient is one, and otherwise rounds as the quotient does.
    """
    op, division = ir.op, quotient.node
    if not division or division.op != "ir.Divide" or quotient.type is not ElementType.FLOAT:
        raise Unsupported
    if rounds_freely(ir.node):
        raise Unsupported
    x, scale = division.inputs
    assert x is not None
    if scale and scale.fact.uniform and math.frexp(scale.fact.uniform)[0] == 0.5:
        raise Unsupported  # A power of two has an exact reciprocal.
    x = with_fusion_barrier(
        ir, x
    )  # Beside int8 kernels, the runtime would tear this arithmetic apart and give zeros.
    quotient = op.Div(x, scale)

    def rounded(y: Value) -> Value:
        return ir.Round(y, mode="half_to_even", out=quotient.fact)

    half = op.Mul(scale, 0.5)
    below, above = (ir.FloorMod(y, half, auto_broadcast="numpy", out=quotient.fact) for y in (x, op.Neg(x)))
    mean = op.Mul(rounded(op.Div(op.Add(op.Sub(x, below), op.Add(x, above)), half)), 0.25)
    is_finite = op.Less(op.Abs(op.Sub(mean, quotient)), 0.5)
    return rounded(op.Where(is_finite, mean, quotient))


@lowers("Add", "Div", "Max", "Min", "Mod", "Mul", "Pow", "Sub", "Where")
@lost_axes.lowering
def add_axes_first(ir: Target, *operands: Value, **attributes: Any) -> Value | None:
    varying = [x for x in operands if x.fact.value is None or x.fact.value.size != 1]
    if len(varying) in (0, len(operands)) or any(x.fact.shape is None for x in operands):
        return None
    rank = max(x.rank for x in operands)
    if any(x.rank == rank for x in varying) or is_shape(*operands):
        return None
    raised = [ir.op.Unsqueeze(x, range(rank - x.rank)) if x in varying else x for x in operands]
    return ir.op.call(ir.node.op, *raised, **attributes)
