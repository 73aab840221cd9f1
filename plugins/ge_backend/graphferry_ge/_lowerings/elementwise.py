"""Ops that work element by element: arithmetic, activations and random numbers."""

import functools
import struct

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import broadcast, size_of
from graphferry_ge._lowerings._target import Ge, GeLowerings
from graphferry_ge._vocabulary import TWINS

lowers = GeLowerings()

_FOLDS = {"Max": "Maximum", "Min": "Minimum", "Sum": "Add"}


@lowers(*TWINS)
def twin(ge: Ge, *operands: Value) -> Value:
    if ge.node.op_type == "IsNaN" and ge.chip in ("310P", "310B"):  # Whose AI Core has no IsNan.
        return ge.op.Not(ge.op.Equal(*operands, *operands))
    return ge.call(TWINS[ge.node.op_type], *operands)


@lowers(*_FOLDS)
def fold(ge: Ge, *operands: Value) -> Value:
    def combine(a: Value, b: Value) -> Value:
        known = a.fact.shape is not None and b.fact.shape is not None
        fact = Fact(a.type, broadcast(a.shape, b.shape) if known else None)
        return ge.call(_FOLDS[ge.node.op_type], a, b, out=fact)

    return functools.reduce(combine, operands)


@lowers("Xor")
def exclusive_or(ge: Ge, a: Value, b: Value) -> Value:
    return ge.op.Not(ge.op.Equal(a, b))


@lowers("Div")
def divide(ge: Ge, a: Value, b: Value) -> Value:
    return ge.RealDiv(a, b) if a.type.is_float else ge.TruncateDiv(a, b)


@lowers("Mod")
def modulo(ge: Ge, a: Value, b: Value, *, fmod: int) -> Value:
    return ge.Mod(a, b) if fmod else ge.FloorMod(a, b)


@lowers("Pow")
def power(ge: Ge, a: Value, b: Value) -> Value:
    if b.type.is_float and not a.type.is_float:
        return ge.op.cast(ge.op.Pow(ge.op.cast(a, b.type), b), a.type)
    return ge.Pow(a, b)


@lowers("BitShift")
def shift(ge: Ge, x: Value, amount: Value, *, direction: str) -> Value:
    """GE leaves open what an amount outside the width does. ONNX shifts every bit out."""
    if direction not in ("LEFT", "RIGHT"):
        raise Unsupported(f"{direction=} is not supported")
    op, op_type, most = ge.op, f"{direction.title()}Shift", x.type.bits - 1
    if (known := amount.ints()) and 0 <= min(known) <= max(known) <= most:
        return ge.call(op_type, x, amount)
    fits = op.Equal(op.BitwiseAnd(amount, most), amount)
    shifted = ge.call(op_type, x, op.Where(fits, amount, most))
    return shifted if direction == "RIGHT" and not x.type.is_unsigned else op.Where(fits, shifted, 0)


@lowers("IsInf")
def is_inf(ge: Ge, x: Value) -> Value:
    return ge.IsInf(x)


@lowers("Clip")
def clip(ge: Ge, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    least, most = (bound and bound.array() for bound in (low, high))
    if least is None or most is None or not least.item() <= most.item():
        raise Unsupported("ClipByValue needs two bounds that are known to be in order")
    return ge.ClipByValue(x, ge.op.Reshape(low, []), ge.op.Reshape(high, []))


@lowers("LeakyRelu")
def leaky_relu(ge: Ge, x: Value, *, alpha: float) -> Value:
    return ge.LeakyRelu(x, negative_slope=alpha)


@lowers("PRelu")
def prelu(ge: Ge, x: Value, slope: Value) -> Value:
    """GE's slopes are a vector along the channels."""
    aligned = (1,) * (x.rank - slope.rank) + slope.shape
    if not x.type.is_float or size_of(aligned[:1] + aligned[2:]) != 1:
        raise Unsupported("PRelu takes one slope, or one for each channel")
    return ge.PRelu(x, ge.op.Reshape(slope, [-1]))


@lowers("Elu")
def elu(ge: Ge, x: Value, *, alpha: float) -> Value:
    return ge.Elu(x, alpha=alpha)


@lowers("HardSigmoid")
def hard_sigmoid(ge: Ge, x: Value, *, alpha: float, beta: float) -> Value:
    return ge.HardSigmoid(x, alpha=alpha, beta=beta)


@lowers("Swish")
def swish(ge: Ge, x: Value, *, alpha: float) -> Value:
    return ge.Swish(x, scale=alpha)


@lowers("Gelu")
def gelu(ge: Ge, x: Value, *, approximate: str) -> Value:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"{approximate=} is not supported")
    if ge.chip in ("910B", "310P"):
        return ge.GeluV2(x, approximate=approximate)
    if approximate == "none":  # ATC fuses the spelled-out form by itself.
        raise Unsupported("the 310B has only the tanh form of Gelu")
    return ge.Gelu(x)


@lowers("RandomUniformLike")
def uniform(ge: Ge, x: Value, *, dtype: int | None, low: float, high: float, seed: float | None) -> Value:
    return _draw(ge, "RandomUniform", x, high - low, low, seed)


@lowers("RandomNormalLike")
def normal(ge: Ge, x: Value, *, dtype: int | None, mean: float, scale: float, seed: float | None) -> Value:
    return _draw(ge, "RandomStandardNormal", x, scale, mean, seed)


def _draw(ge: Ge, op_type: str, like: Value, scale: float, offset: float, seed: float | None) -> Value:
    """GE takes two seeds of 0 as none."""
    op, type = ge.op, ge.node.outputs[0].type
    if not type.is_float:
        raise Unsupported(f"it cannot draw {type} numbers")
    drawn = ElementType.FLOAT if type is ElementType.BFLOAT16 else type
    bits = 0 if seed is None else int.from_bytes(struct.pack("<f", seed), "little", signed=True)
    y = ge.call(op_type, op.Shape(like), out=drawn, dtype=drawn, seed=int(seed is not None), seed2=bits)
    y = y if scale == 1 else op.Mul(y, scale)
    return op.cast(op.Add(y, offset) if offset else y, type)
