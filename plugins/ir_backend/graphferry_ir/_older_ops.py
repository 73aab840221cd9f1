"""IR's newer ops, in terms of those that older releases read.

Each function takes the facts of the results, then the op's operands and attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Operand, Target

_Outputs: TypeAlias = Sequence[Fact | ElementType | None]
_Results: TypeAlias = tuple[Value, ...]


def _pad(ir: Target, outputs: _Outputs, *operands: Operand, pad_mode: str) -> _Results:
    """Pad-1 does not crop. It need not: a negative pad has become a Slice by now."""
    return ir.many("Pad", outputs, *operands, pad_mode=pad_mode, version="opset1")


def _top_k(ir: Target, outputs: _Outputs, x: Value, k: Value, *, stable: bool, **rest: Any) -> _Results:
    """TopK-3 has no stable sort."""
    if stable and k.ints() != (0,):
        raise Unsupported("this release has no stable TopK")
    return ir.many("TopK", outputs, x, k, **rest, version="opset3")


def _interpolate(
    ir: Target, outputs: _Outputs, x: Value, target: Value, axes: Sequence[int], **rest: Any
) -> _Results:
    """Interpolate-4 takes both sizes and scales, and reads only those that its mode names."""
    by_sizes = rest["shape_calculation_mode"] == "sizes"
    sizes, scales = (target, [1.0] * len(axes)) if by_sizes else ([1] * len(axes), target)
    return ir.many("Interpolate", outputs, x, sizes, scales, axes, **rest, version="opset4")


def _scatter_elements(
    ir: Target, outputs: _Outputs, x: Value, indices: Value, updates: Value, axis: int, **rest: Any
) -> _Results:
    """ScatterElementsUpdate-3 only overwrites, and counts indices only from the front."""
    if rest["reduction"] != "none":
        raise Unsupported("a scatter with a reduction needs OpenVINO 2023.3")
    op = ir.op
    indices = op.Where(op.Less(indices, 0), op.Add(indices, op.cast(op.dim(x, axis), indices.type)), indices)
    return ir.many("ScatterElementsUpdate", outputs, x, indices, updates, axis, version="opset3")


def _mask(ir: Target, outputs: _Outputs, x: Value, mask: Value, **broadcasting: Any) -> _Results:
    """A run of bits is the difference of two remainders."""
    bits = mask.ints() if x.type is not ElementType.BOOL and mask.fact.shape == () else None
    low = bits[0] & -bits[0] if bits else 0
    if (
        not bits
        or low <= 0
        or (high := bits[0] + low).bit_count() != 1
        or high > 2 ** min(x.type.bits - 2, 24)
    ):
        raise Unsupported("BitwiseAnd needs OpenVINO 2023.3, unless it takes one run of low bits")
    rest = ir.op.Mod(x, high)
    return (rest if low == 1 else ir.op.Sub(rest, ir.op.Mod(x, low)),)


OLDER_FORMS: dict[str, Callable[..., _Results]] = {
    "BitwiseAnd": _mask,
    "Interpolate": _interpolate,
    "Pad": _pad,
    "ScatterElementsUpdate": _scatter_elements,
    "TopK": _top_k,
}
