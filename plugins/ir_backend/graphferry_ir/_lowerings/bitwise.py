"""Ops on the bits of integers."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target, broadcast
from graphferry_ir._lowerings._integers import warn_of_wide_constants
from graphferry_ir._workarounds.kernels._inline import signed_shift

lowers = Lowerings()


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(ir: Target, a: Value, b: Value) -> Value:
    warn_of_wide_constants(ir, a, b)
    return ir.call(ir.node.op_type, a, b, auto_broadcast="numpy")


@lowers("BitwiseNot")
def invert(ir: Target, x: Value) -> Value:
    if x.type is ElementType.UINT64:
        ir.op.warn("OpenVINO's CPU device computes uint64 in 32 bits, too few for an inverted value")
    return ir.BitwiseNot(x)


@lowers("BitShift")
def shift(ir: Target, x: Value, count: Value, *, direction: str) -> Value:
    """IR leaves a count beyond the width undefined, and the CPU device shifts every type as an int32."""
    if direction not in ("LEFT", "RIGHT"):
        raise Unsupported(f"{direction=} is not supported")
    warn_of_wide_constants(ir, x)
    op, last = ir.op, x.type.bits - 1
    wide = x if x.type.bits == 64 else op.cast(x, ElementType.INT32)
    count = op.cast(count, wide.type)
    fits = op.And(op.GreaterOrEqual(count, 0), op.LessOrEqual(count, last))
    steps = op.Where(fits, count, last)
    if last > 31 and steps.fact.value is not None and steps.fact.value.numpy().max(initial=0) > 31:
        op.warn(f"OpenVINO's CPU device computes {x.type} in 32 bits, too few for this shift")
    moved = _shifted(ir, direction, wide, steps)
    if direction == "RIGHT" and x.type is ElementType.UINT32 and signed_shift.applies(ir):
        copies = _shifted(ir, "LEFT", ir.scalar(-2, like=wide), op.Sub(last, steps))
        moved = op.BitwiseAnd(moved, op.BitwiseNot(copies))
    always_fits = fits.fact.value is not None and fits.fact.value.numpy().all()
    if not always_fits and (direction == "LEFT" or x.type.is_unsigned):
        moved = op.Where(fits, moved, 0)
    return op.cast(moved, x.type)


def _shifted(ir: Target, direction: str, x: Value, steps: Value) -> Value:
    known = x.fact.shape is not None and steps.fact.shape is not None
    out = Fact(x.type, broadcast(x.shape, steps.shape) if known else None)
    return ir.call(f"Bitwise{direction.title()}Shift", x, steps, auto_broadcast="numpy", out=out)
