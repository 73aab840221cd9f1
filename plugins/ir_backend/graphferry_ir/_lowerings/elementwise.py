"""Arithmetic, comparison and logic, which work element by element."""

import functools
import math
from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._integers import is_shape, outgrows_floats, warn_of_wide_constants
from graphferry_ir._workarounds._codes import prevent_int8_propagation
from graphferry_ir._workarounds._walks import (
    follows_convolution,
    follows_rectifier,
    is_weight,
    with_fusion_barrier,
)

lowers = Lowerings()

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Floor Log Sign Sin Sinh Sqrt Tan Tanh"
_UNARY = {op: op for op in _SAME_NAME.split()} | {"Ceil": "Ceiling", "Neg": "Negative", "Not": "LogicalNot"}
_ARITHMETIC = {"Add": "Add", "Mul": "Multiply", "Sub": "Subtract", "Sum": "Add"}
_BINARY = {
    "And": "LogicalAnd", "Greater": "Greater", "GreaterOrEqual": "GreaterEqual", "Less": "Less",
    "LessOrEqual": "LessEqual", "Max": "Maximum", "Min": "Minimum", "Or": "LogicalOr", "Xor": "LogicalXor",
}  # fmt: skip
# The CPU device turns an infinite constant of these types into the last finite float32.
_CLAMPED = (ElementType.BFLOAT16, ElementType.DOUBLE)
_EXPONENT_BITS = 5  # With a greater exponent, only the powers of -1, 0 and 1 fit in an int32.


@lowers(*_UNARY)
def unary(ir: Target, x: Value) -> Value:
    if ir.node.op_type == "Abs" and x.node and x.node.op_type == "Concat" and len(x.fact.shape or ()) == 1:
        x = (
            x if is_shape(x) else with_fusion_barrier(ir, x)
        )  # The runtime would change the vector for all its readers.
    return ir.call(_UNARY[ir.node.op_type], x)


@lowers(*_BINARY)
def binary(ir: Target, *operands: Value) -> Value:
    return _chain(ir, _BINARY[ir.node.op_type], *operands)


@lowers("Equal")
def equal(ir: Target, a: Value, b: Value) -> Value:
    if not a.type.bits:
        raise Unsupported("IR does not compute with strings")
    for x, limit in ((a, b), (b, a)) if a.type in _CLAMPED else ():
        if (number := _number_in(limit)) in (-math.inf, math.inf):
            return _chain(ir, "GreaterEqual" if number == math.inf else "LessEqual", x, limit)
    warn_of_wide_constants(ir, a, b, sentinels=True)
    return _chain(ir, "Equal", a, b)


@lowers(*_ARITHMETIC)
def arithmetic(ir: Target, *operands: Value) -> Value:
    if _is_narrow(operands[0]):
        return _as_int32(ir, *operands)
    warn_of_wide_constants(ir, *operands)
    if ir.node.op_type == "Mul":
        return _chain(ir, "Multiply", _as_slope(ir, *operands), _as_slope(ir, *operands[::-1]))
    return _chain(ir, _ARITHMETIC[ir.node.op_type], *_as_terms(ir, operands))


def _as_slope(ir: Target, factor: Value, other: Value) -> Value:
    """The runtime may make a PReLU of a product, and would then lay a vector along axis 1, not the last."""
    is_vector = len(factor.fact.shape or ()) == 1 and factor.shape != (1,)
    if is_vector and len(other.fact.shape or ()) > 2 and follows_rectifier(other):
        return ir.op.Unsqueeze(factor, list(range(other.rank - 1)))
    return factor


def _as_terms(ir: Target, terms: Sequence[Value]) -> Sequence[Value]:
    """The device fuses a sum into a convolution, but not rightly if a value of the run is broadcast in it."""
    whole = ir.node.outputs[0].fact.shape
    spread = [x for x in terms if x.fact.shape and x.fact.shape != whole and not is_weight(x)]
    if not spread or not whole:
        return terms
    is_over_batch = any(x.rank < len(whole) or x.shape[0] == 1 for x in spread)
    if is_over_batch and len(whole) > 2 and not isinstance(whole[0], int):  # Wrong in floats too.
        terms = [with_fusion_barrier(ir, x) if follows_convolution(x) else x for x in terms]
    return [prevent_int8_propagation(ir, x) for x in terms]


def _is_narrow(x: Value) -> bool:
    return x.type.is_integer and x.type.bits < 32


def _as_int32(ir: Target, *operands: Value) -> Value:
    """The CPU device would saturate and round. The cast back makes the result wrap."""
    wide = [ir.op.cast(x, ElementType.INT32) for x in operands]
    return ir.op.cast(ir.op.call(ir.node.op, *wide), operands[0].type)


def _chain(ir: Target, op_type: str, *operands: Value) -> Value:
    return functools.reduce(lambda a, b: ir.call(op_type, a, b, auto_broadcast="numpy"), operands)


@lowers("Div")
def divide(ir: Target, a: Value, b: Value) -> Value:
    if _is_narrow(a):
        return _as_int32(ir, a, b)
    warn_of_wide_constants(ir, a, b)
    op, quotient = ir.op, _divide(ir, a, b)
    if outgrows_floats(a, b):
        return _exact_quotient(ir, a, b, quotient)
    if a.type.is_float and not _is_power_of_two(b) and any(map(_truncates, ir.node.outputs[0].consumers)):
        # The CPU device multiplies by the reciprocal, so that 41 / 41 comes out just under 1.
        whole = op.Round(quotient)
        return op.Where(op.Equal(op.Mul(whole, b), a), whole, quotient)
    return quotient


def _divide(ir: Target, a: Value, b: Value) -> Value:
    return ir.Divide(a, b, auto_broadcast="numpy", m_pythondiv=False, out=ir.node.outputs[0].fact)


def _exact_quotient(ir: Target, a: Value, b: Value, estimate: Value) -> Value:
    """Dividing what the estimate leaves over brings it within one, and the remainder's sign settles that."""
    op = ir.op
    quotient = op.Add(estimate, _divide(ir, op.Sub(a, op.Mul(estimate, b)), b))
    sign = op.Sign(a)
    overshot = op.Less(op.Mul(op.Sub(a, op.Mul(quotient, b)), sign), 0)
    return op.Where(overshot, op.Sub(quotient, op.Mul(sign, op.Sign(b))), quotient)


def _truncates(node: Node) -> bool:
    result = node.outputs[0].fact.type if node.op in ("Cast", "CastLike") else None
    return node.op in ("Ceil", "Floor") or bool(result and result.is_integer)


def _number_in(x: Value | None) -> float | None:
    tensor = x and x.fact.value
    return float(tensor.numpy().item()) if tensor and tensor.size == 1 else None


def _is_power_of_two(x: Value) -> bool:
    return abs(math.frexp(_number_in(x) or 0)[0]) == 0.5


@lowers("Mod")
def modulo(ir: Target, a: Value, b: Value, *, fmod: int) -> Value:
    if fmod not in (0, 1) or outgrows_floats(a, b):
        raise Unsupported
    if a.type.is_float and not 0 < (_number_in(b) or 0) < math.inf:  # IR errs at infinity and on -0.
        if not fmod:
            raise Unsupported
        rest = ir.Mod(a, b, auto_broadcast="numpy", out=ir.node.outputs[0].fact)
        return ir.op.Where(ir.op.Less(ir.op.Abs(a), ir.op.Abs(b)), a, rest)
    warn_of_wide_constants(ir, a, b)
    return ir.call("Mod" if fmod else "FloorMod", a, b, auto_broadcast="numpy")


@lowers("Pow")
def power(ir: Target, a: Value, b: Value) -> Value:
    op = ir.op
    if b.type.is_float and (a.type.is_integer or a.type.bits < min(b.type.bits, 32)):
        return op.cast(op.Pow(op.cast(a, b.type), b), a.type)
    warn_of_wide_constants(ir, a, b)
    b = op.cast(b, a.type)
    estimate = ir.Power(a, b, auto_broadcast="numpy", out=ir.node.outputs[0].fact)
    if not outgrows_floats(a, b):
        return estimate
    if _number_in(b) == 2 and not b.rank:
        return op.Mul(a, a)
    product, square = ir.scalar(1, like=a), a
    for bit in range(_EXPONENT_BITS):
        product = op.Where(op.Equal(op.BitwiseAnd(b, 1 << bit), 0), product, op.Mul(product, square))
        square = op.Mul(square, square)
    return op.Where(op.Equal(op.BitwiseAnd(b, (1 << _EXPONENT_BITS) - 1), b), product, estimate)


@lowers("Where")
def where(ir: Target, condition: Value, a: Value, b: Value) -> Value:
    if a.fact.type is ElementType.STRING:
        raise Unsupported("IR does not compute with strings")
    warn_of_wide_constants(ir, a, b, sentinels=True)
    if a.fact.type and outgrows_floats(a, b) and _may_compare_floats(condition):
        # Fused with such a comparison, the integers would pass through float32.
        condition = ir.op.Greater(with_fusion_barrier(ir, ir.op.Cast(condition, to=ElementType.INT32)), 0)
    return ir.Select(condition, a, b, auto_broadcast="numpy")


def _may_compare_floats(condition: Value) -> bool:
    sources = condition.node.inputs if condition.node and condition.fact.dims is None else ()
    return any(x and x.fact.type and not x.fact.type.is_integer for x in sources)


@lowers("Round")
def round_(ir: Target, x: Value) -> Value:
    return ir.Round(x, mode="half_to_even")


@lowers("IsInf", "IsNaN")
def classify(ir: Target, x: Value, **signs: int) -> Value:
    """These become comparisons: fused, IR's own ops can spoil the operand for its other readers."""
    if x.type.bits <= 8:
        return ir.op.call(ir.node.op, ir.op.cast(x, ElementType.FLOAT), **signs)
    if ir.node.op == "IsInf":
        raise Unsupported
    return _chain(ir, "NotEqual", x, x)


@lowers("Clip")
def clip(ir: Target, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Clamp, which the runtime fuses into a convolution, takes only two finite and ordered numbers."""
    least, most = _number_in(low), _number_in(high)
    if least is None or most is None or not x.type.is_float or not -math.inf < least <= most < math.inf:
        raise Unsupported
    return ir.Clamp(x, min=least, max=most)
