"""Ops that work element by element."""

import functools

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target

lowers = Lowerings()

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Floor IsNaN Log Sigmoid Sign Sin Sinh Sqrt Tan Tanh
"""
_UNARY = {op: op for op in _SAME_NAME.split()} | {
    "Ceil": "Ceiling", "HardSwish": "HSwish", "Neg": "Negative", "Not": "LogicalNot", "Relu": "ReLU",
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


@lowers("Gelu")
def gelu(ir: Target, x: Value, *, approximate: str) -> Value:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"{approximate=} is not supported")
    return ir.Gelu(x, approximation_mode="TANH" if approximate == "tanh" else "ERF")
