"""Ops that work element by element."""

import functools
import math

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target

lowers = Lowerings()

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Floor IsNaN Log Sign Sin Sinh Sqrt Tan Tanh
"""
_UNARY = {op: op for op in _SAME_NAME.split()} | {
    "Ceil": "Ceiling", "Neg": "Negative", "Not": "LogicalNot",
}  # fmt: skip
_BINARY = {
    "Add": "Add", "And": "LogicalAnd", "Equal": "Equal", "Greater": "Greater",
    "GreaterOrEqual": "GreaterEqual",
    "Less": "Less", "LessOrEqual": "LessEqual", "Max": "Maximum", "Min": "Minimum", "Mul": "Multiply",
    "Or": "LogicalOr", "Sub": "Subtract", "Sum": "Add", "Xor": "LogicalXor",
}  # fmt: skip


@lowers(*_UNARY)
def unary(ir: Target, x: Value) -> Value:
    return ir.call(_UNARY[ir.node.op_type], x)


@lowers(*_BINARY)
def binary(ir: Target, *operands: Value) -> Value:
    if not operands[0].type.bits:
        raise Unsupported("IR does not compute with strings")
    op = _BINARY[ir.node.op_type]
    return functools.reduce(lambda a, b: ir.call(op, a, b, auto_broadcast="numpy"), operands)


@lowers("Div")
def divide(ir: Target, a: Value, b: Value) -> Value:
    return ir.Divide(a, b, auto_broadcast="numpy", m_pythondiv=False)


@lowers("Pow")
def power(ir: Target, a: Value, b: Value) -> Value:
    if not a.type.is_float and b.type.is_float:
        return ir.op.cast(ir.op.Pow(ir.op.cast(a, b.type), b), a.type)
    return ir.Power(a, ir.op.cast(b, a.type), auto_broadcast="numpy")


@lowers("Where")
def where(ir: Target, condition: Value, a: Value, b: Value) -> Value:
    return ir.Select(condition, a, b, auto_broadcast="numpy")


@lowers("Round")
def round_(ir: Target, x: Value) -> Value:
    return ir.Round(x, mode="half_to_even")


@lowers("Mod")
def modulo(ir: Target, a: Value, b: Value, *, fmod: int) -> Value:
    return ir.call("Mod" if fmod else "FloorMod", a, b, auto_broadcast="numpy")


@lowers("IsInf")
def is_inf(ir: Target, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    return ir.IsInf(x, detect_negative=bool(detect_negative), detect_positive=bool(detect_positive))


@lowers("Clip")
def clip(ir: Target, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Clamp, which the runtime fuses into a convolution, takes only two finite and ordered numbers."""
    least, most = (bound and bound.array() for bound in (low, high))
    if least is None or most is None or not x.type.is_float:
        raise Unsupported("Clamp needs constant bounds and a float operand")
    if not -math.inf < float(least.item()) <= float(most.item()) < math.inf:
        raise Unsupported("Clamp needs finite bounds in order")
    return ir.Clamp(x, min=float(least.item()), max=float(most.item()))
