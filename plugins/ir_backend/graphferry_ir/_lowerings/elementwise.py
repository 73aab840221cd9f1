"""Arithmetic, comparison and logic, which work element by element."""

import functools
import math
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._integers import warn_of_wide_constants
from graphferry_ir._lowerings._numbers import number_in

lowers = Lowerings()

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Floor Log Sign Sin Sinh Sqrt Tan Tanh"
_UNARY = {op: op for op in _SAME_NAME.split()} | {"Ceil": "Ceiling", "Neg": "Negative", "Not": "LogicalNot"}
_ARITHMETIC = {"Add": "Add", "Mul": "Multiply", "Sub": "Subtract", "Sum": "Add"}
_BINARY = {
    "And": "LogicalAnd", "Greater": "Greater", "GreaterOrEqual": "GreaterEqual", "Less": "Less",
    "LessOrEqual": "LessEqual", "Max": "Maximum", "Min": "Minimum", "Or": "LogicalOr", "Xor": "LogicalXor",
}  # fmt: skip


@lowers(*_UNARY)
def unary(ir: Target, x: Value) -> Value:
    return ir.becomes(_UNARY[ir.node.op_type], x)


@lowers(*_BINARY)
def binary(ir: Target, *operands: Value) -> Value:
    return _chain(ir, _BINARY[ir.node.op_type], *operands)


@lowers("Equal")
def equal(ir: Target, a: Value, b: Value) -> Value:
    if not a.type.bits:
        raise Unsupported("IR does not compute with strings")
    warn_of_wide_constants(ir, a, b, sentinels=True)
    return _chain(ir, "Equal", a, b)


@lowers(*_ARITHMETIC)
def arithmetic(ir: Target, *operands: Value) -> Value:
    warn_of_wide_constants(ir, *operands)
    return _chain(ir, _ARITHMETIC[ir.node.op_type], *operands)


def _chain(ir: Target, op_type: str, *operands: Value) -> Value:
    if len(operands) == 2:
        return ir.becomes(op_type, *operands, auto_broadcast="numpy")
    return functools.reduce(lambda a, b: ir.call(op_type, a, b, auto_broadcast="numpy"), operands)


@lowers("Div")
def divide(ir: Target, a: Value, b: Value) -> Value:
    warn_of_wide_constants(ir, a, b)
    return ir.Divide(a, b, auto_broadcast="numpy", m_pythondiv=False, out=ir.node.outputs[0].fact)


@lowers("Mod")
def modulo(ir: Target, a: Value, b: Value, *, fmod: int) -> Value:
    if fmod not in (0, 1):
        raise Unsupported
    warn_of_wide_constants(ir, a, b)
    return ir.call("Mod" if fmod else "FloorMod", a, b, auto_broadcast="numpy")


@lowers("Pow")
def power(ir: Target, a: Value, b: Value) -> Value:
    op = ir.op
    if b.type.is_float and (a.type.is_integer or a.type.bits < min(b.type.bits, 32)):
        return op.cast(op.Pow(op.cast(a, b.type), b), a.type)
    warn_of_wide_constants(ir, a, b)
    return ir.Power(a, op.cast(b, a.type), auto_broadcast="numpy", out=ir.node.outputs[0].fact)


@lowers("Where")
def where(ir: Target, condition: Value, a: Value, b: Value) -> Value:
    if a.fact.type is ElementType.STRING:
        raise Unsupported("IR does not compute with strings")
    warn_of_wide_constants(ir, a, b, sentinels=True)
    return ir.becomes("Select", condition, a, b, auto_broadcast="numpy")


@lowers("Round")
def round_(ir: Target, x: Value) -> Value:
    return ir.Round(x, mode="half_to_even")


@lowers("IsInf", "IsNaN")
def classify(ir: Target, x: Value, **signs: Any) -> Value:
    if x.type.bits <= 8:
        return ir.op.call(ir.node.op, ir.op.cast(x, ElementType.FLOAT), **signs)
    signs = {name: bool(flag) for name, flag in signs.items()}
    return ir.call(ir.node.op, x, **signs)


@lowers("Clip")
def clip(ir: Target, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Clamp, which the runtime fuses into a convolution, takes only two finite and ordered numbers."""
    least, most = number_in(low), number_in(high)
    if least is None or most is None or not x.type.is_float or not -math.inf < least <= most < math.inf:
        raise Unsupported
    return ir.Clamp(x, min=least, max=most)
