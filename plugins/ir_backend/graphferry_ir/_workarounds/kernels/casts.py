"""Casts between floats, which the CPU device holds in other types than their own."""

import math
from typing import Any

from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings.casts import cast
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

unrounded = Workaround(
    "half-cast-does-not-round", "A cast to float16 or bfloat16 keeps all the digits of float32."
)
clamped_input = Workaround("float64-input-clamped", "An infinite float64 input becomes ±3.4e38.")

_T = ElementType
_MOVERS = frozenset(
    """Abs Clip Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Max MaxPool Min Neg
    Pad ReduceMax ReduceMin Relu Reshape ScatterElements ScatterND Slice SpaceToDepth Split Squeeze Tile
    Transpose Trilu Unsqueeze Where""".split()
)
# Arithmetic is not among them: a float16 model only gains by more digits, and its layers must still fuse.
_OBSERVERS = frozenset(
    """ArgMax ArgMin BitCast Cast CastLike Ceil Equal Floor Greater GreaterOrEqual If IsInf Less
    LessOrEqual Loop Mod Round Scan Sign TopK Unique""".split()
)
_MAX_READERS = 32


@lowers("Cast")
@unrounded.lowering
def round_first(ir: Target, x: Value, *, to: int, **attributes: Any) -> Value | None:
    if to not in (_T.FLOAT16, _T.BFLOAT16) or x.type.bits <= 8 or not _shows_rounding(ir.node.outputs[0]):
        return None
    rounded = (_as_float16 if to == _T.FLOAT16 else _as_bfloat16)(ir.op, ir.op.cast(x, _T.FLOAT))
    return cast(ir, rounded, to=to, **attributes)


@lowers("Cast")
@clamped_input.lowering
def restore_infinities(ir: Target, x: Value, *, to: int, **attributes: Any) -> Value | None:
    """The infinity that the input is compared with is clamped alike."""
    if x.type is not _T.DOUBLE or to != _T.FLOAT or x.node:
        return None
    op, single = ir.op, cast(ir, x, to=to, **attributes)
    return op.Where(op.GreaterOrEqual(op.Abs(x), math.inf), op.Mul(single, math.inf), single)


def _shows_rounding(result: Value) -> bool:
    """Whether its elements reach, unchanged, an op that is there to see them as they are."""
    readers = list(result.consumers)
    for count, node in enumerate(readers):
        if node.op in _OBSERVERS:
            return True
        if node.op in _MOVERS and count < _MAX_READERS:
            readers += [reader for value in node.outputs for reader in value.consumers]
        elif node.op == "Sub" and all(
            x and x.node and x.node.op_type in ("Cast", "Convert") for x in node.inputs
        ):
            return True
    return False


def _shortened(op: Builder, size: Value, bits: int, least: float = 0) -> Value:
    """Drop the last bits of each significand by Veltkamp's splitting. Halves go to the even neighbour.

    No digit is kept that is smaller than the last of `least`.
    """
    large = op.Add(op.Mul(size, 2.0**bits), size)
    large = op.Max(large, least) if least else large
    return op.Sub(large, op.Sub(large, size))


def _as_float16(op: Builder, x: Value) -> Value:
    """Round to float16, whose subnormal numbers are as far apart as the float32 numbers near 0.75."""
    size = op.Abs(x)
    rounded = op.Mul(_shortened(op, size, 13, least=0.75), op.Sign(x))
    return op.Where(op.Less(size, 65520), rounded, op.Mul(x, math.inf))


def _as_bfloat16(op: Builder, x: Value) -> Value:
    """Round to bfloat16. Large numbers are scaled down meanwhile, or the splitting would overflow."""
    size = op.Abs(x)
    scale = op.Where(op.Less(size, 2.0**64), op.Sign(x), op.Mul(op.Sign(x), 2.0**32))
    rounded = _shortened(op, op.Where(op.Less(size, 2.0**64), size, op.Mul(size, 2.0**-32)), 16)
    return op.Where(op.Less(size, math.inf), op.Mul(rounded, scale), x)
