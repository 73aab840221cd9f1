"""Changes of element type."""

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_TUNED_SIZE = 1 << 14  # Below this, importing numkong costs more than it saves.


@rules.facts("Cast")
def cast_facts(x: Value, *, to: int) -> Fact:
    return Fact(ElementType(to), x.fact.shape)


@rules.evaluates("Cast", elementwise=True)
def cast(x: Array, *, to: int) -> Array:
    source, target = ElementType.of(x.dtype), ElementType(to)
    if ElementType.STRING in (source, target) or target > ElementType.BFLOAT16:
        raise Unsupported(f"a cast from {source} to {target}")
    if (source, target) == (ElementType.FLOAT, ElementType.FLOAT16) and x.size >= _TUNED_SIZE:
        import numkong

        result = np.empty(x.shape, np.float16)
        numkong.astype(np.ascontiguousarray(x), "float16", out=result)
        return result
    return x.astype(target.dtype)


@rules.decomposes("CastLike")
def cast_like(op: Builder, x: Value, like: Value, *, saturate: int, round_mode: str) -> Value:
    if x.fact.type is like.type:
        return x
    return op.Cast(x, to=like.type, saturate=saturate, round_mode=round_mode)
