"""Integer arithmetic that the CPU device saturates, or computes in float32."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import ElementType, Value, bounds
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._integers import outgrows_floats, warn_of_wide_constants
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._lowerings.elementwise import divide
from graphferry_ir._workarounds._workaround import Workaround, with_fusion_barrier

lowers = Lowerings()


saturation = Workaround(
    "narrow-integers-saturate",
    "8-bit arithmetic saturates and rounds, and 16-bit overflows, where ONNX's wraps.",
)
rounding = Workaround(
    "integers-computed-as-floats", "`Div`, `Mod`, `Pow` and `Relu` round integers to float32."
)
selection = Workaround(
    "integers-selected-as-floats", "A `Where` that is fused with a comparison of floats rounds its integers."
)
dropped_abs = Workaround("abs-of-sizes-dropped", "`Abs` of a difference of dynamic dims is dropped.")

_EXPONENT_BITS = 5  # With a greater exponent, only the powers of -1, 0 and 1 fit in an int32.


@lowers("Abs", "Add", "Div", "Mul", "Neg", "Sub", "Sum")
@saturation.lowering
def widen(ir: Target, *operands: Value) -> Value | None:
    """Compute in int32. The cast back makes the result wrap."""
    type = operands[0].type
    if not type.is_integer or type.bits >= 32:
        return None
    return ir.op.cast(ir.op.call(ir.node.op, *(ir.op.cast(x, ElementType.INT32) for x in operands)), type)


@lowers("ScatterElements", "ScatterND")
@saturation.lowering
def widen_scatter(ir: Target, x: Value, indices: Value, updates: Value, **attributes: Any) -> Value | None:
    if not x.type.is_integer or x.type.bits >= 32 or attributes["reduction"] not in ("add", "mul"):
        return None
    data, terms = (ir.op.cast(y, ElementType.INT32) for y in (x, updates))
    return ir.op.cast(ir.op.call(ir.node.op, data, indices, terms, **attributes), x.type)


@lowers("Abs")
@dropped_abs.lowering
def greater_of_both_signs(ir: Target, x: Value) -> Value | None:
    if x.type not in (ElementType.INT32, ElementType.INT64):
        return None
    if x.fact.dims and all(bounds(dim)[0] >= 0 for dim in x.fact.dims):
        return None
    return ir.op.Max(x, ir.op.Neg(x))


@lowers("Div")
@rounding.lowering
def exact_quotient(ir: Target, a: Value, b: Value) -> Value | None:
    """Correct the device's quotient: by that of what it leaves over, and then by the remainder's sign."""
    if not outgrows_floats(a, b):
        return None
    op, estimate = ir.op, divide(ir, a, b)
    quotient = op.Add(estimate, divide(ir, op.Sub(a, op.Mul(estimate, b)), b))
    sign = op.Sign(a)
    overshot = op.Less(op.Mul(op.Sub(a, op.Mul(quotient, b)), sign), 0)
    return op.Where(overshot, op.Sub(quotient, op.Mul(sign, op.Sign(b))), quotient)


@lowers("Mod")
@rounding.lowering
def exact_remainder(ir: Target, a: Value, b: Value, *, fmod: int) -> Sequence[Value | None] | None:
    return ir.decomposed() if outgrows_floats(a, b) else None


@lowers("Relu")
@rounding.lowering
def exact_relu(ir: Target, x: Value) -> Sequence[Value | None] | None:
    return None if x.type.is_float else ir.decomposed()


@lowers("Pow")
@rounding.lowering
def exact_power(ir: Target, a: Value, b: Value) -> Value | None:
    """Multiply repeated squares."""
    if b.type.is_float or not outgrows_floats(a, b):
        return None
    op = ir.op
    warn_of_wide_constants(ir, a, b)
    if number_in(b) == 2 and not b.rank:
        return op.Mul(a, a)
    b = op.cast(b, a.type)
    # In floats, since the GPU device has no Power of integers.
    estimate = op.cast(op.Pow(op.cast(a, ElementType.FLOAT), op.cast(b, ElementType.FLOAT)), a.type)
    product, square = ir.scalar(1, like=a), a
    for bit in range(_EXPONENT_BITS):
        product = op.Where(op.Equal(op.BitwiseAnd(b, 1 << bit), 0), product, op.Mul(product, square))
        square = op.Mul(square, square)
    return op.Where(op.Equal(op.BitwiseAnd(b, (1 << _EXPONENT_BITS) - 1), b), product, estimate)


@lowers("Where")
@selection.lowering
def select_apart(ir: Target, condition: Value, a: Value, b: Value) -> Value | None:
    compared = condition.node.inputs if condition.node and condition.fact.dims is None else ()
    if not (a.fact.type and outgrows_floats(a, b)) or all(not x or x.type.is_integer for x in compared):
        return None
    warn_of_wide_constants(ir, a, b, sentinels=True)
    flags = with_fusion_barrier(ir, ir.op.Cast(condition, to=ElementType.INT32))
    return ir.Select(ir.op.Greater(flags, 0), a, b, auto_broadcast="numpy")
