"""Changes of element type."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry_ge._lowerings._target import Ge, GeLowerings
from graphferry_ge.opdesc._descs import TYPE_CODES

lowers = GeLowerings()

_T = ElementType
_COMMON = frozenset(type for type in _T if type <= _T.BFLOAT16 and type is not _T.STRING)
_RECENT = {_T.FLOAT8E4M3FN: 448.0, _T.FLOAT8E5M2: 57344.0, _T.FLOAT4E2M1: 6.0}
"""The types that only recent releases cast, with the greatest value of each."""


@lowers("Cast")
def cast(ge: Ge, x: Value, *, to: int, saturate: int, round_mode: str) -> Value:
    op, target = ge.op, ElementType(to)
    if x.type > _T.BFLOAT16 and x.fact.value:
        x = op.postpone(op.cast(x, _stored_as(x.type)))
    for type in x.type, target:
        if type in _RECENT:
            op.warn(f"only recent releases of CANN, on their newest chips, have {type}")
        elif type not in _COMMON:
            raise Unsupported(f"GE has no cast from {x.type} to {target}")
    if x.type in _RECENT and target is not _T.FLOAT:
        return op.Cast(op.cast(x, _T.FLOAT), to=target, saturate=saturate)
    if most := _RECENT.get(target):  # GE does not say what becomes of a value out of range.
        if not saturate and target.bits == 8:
            raise Unsupported(f"GE's cast to {target} is not known to overflow as ONNX's does")
        x = op.cast(x, _T.FLOAT)
        x = op.Where(op.Less(x, -most), -most, op.Where(op.Greater(x, most), most, x))
    return x if x.type is target else ge.Cast(x, dst_type=TYPE_CODES[target])


def _stored_as(type: ElementType) -> ElementType:
    """The narrowest type that every release casts, and that holds all the values of another."""
    if type.is_integer:
        return _T.UINT8 if type.is_unsigned else _T.INT8
    return _T.FLOAT if type is _T.FLOAT8E8M0 else _T.FLOAT16


@lowers("BitCast")
def bit_cast(ge: Ge, x: Value, *, to: int) -> Value:
    target = ElementType(to)
    if not {x.type, target} <= _COMMON - {_T.BFLOAT16}:
        raise Unsupported(f"GE cannot read {x.type} as {target}")
    if x.fact.shape == ():  # Which GE refuses.
        return ge.op.Reshape(ge.op.BitCast(ge.op.Reshape(x, [1]), to=to), [])
    return ge.Bitcast(x, type=target)
