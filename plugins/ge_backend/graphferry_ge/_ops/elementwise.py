"""Ops that work element by element: arithmetic, activations, casts and random numbers."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder
from graphferry_ge._format import TRUTH
from graphferry_ge._ops._rules import GeRules
from graphferry_ge._vocabulary import TWINS
from graphferry_ge.opdesc._descs import CODED_TYPES

rules = GeRules()

_STANDARD = {name: op for op, name in TWINS.items()} | {
    "ClipByValue": "Clip",
    "Identity": "Identity",
    "IsInf": "IsInf",
    "Maximum": "Max",
    "Minimum": "Min",
    "Pow": "Pow",
    "TensorMove": "Identity",
}
_WEIGHT_SIZE = 1024


def coded_type(code: int) -> ElementType:
    if code not in CODED_TYPES:
        raise Unsupported(f"GE's element type {code} is not supported")
    return CODED_TYPES[code]


@rules.reads(*_STANDARD)
def twin(op: Builder, *operands: Value) -> Value:
    return op.call(_STANDARD[op.node.op_type], *operands)


@rules.reads(TRUTH)
def truth(op: Builder, x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return op.Greater(op.Size(x), 0) if x.rank else op.cast(x, ElementType.BOOL)


@rules.reads("RealDiv", "TruncateDiv")
def divide(op: Builder, a: Value, b: Value) -> Value:
    if a.type.is_float != (op.node.op_type == "RealDiv"):
        raise Unsupported(f"it is not supported for {a.type}")
    return op.Div(a, b)


@rules.reads("Mod", "FloorMod")
def modulo(op: Builder, a: Value, b: Value) -> Value:
    return op.Mod(a, b, fmod=int(op.node.op_type == "Mod"))


@rules.reads("LeftShift", "RightShift")
def shift(op: Builder, x: Value, amount: Value) -> Value:
    return op.BitShift(x, amount, direction=op.node.op_type.removesuffix("Shift").upper())


@rules.reads("LeakyRelu")
def leaky_relu(op: Builder, x: Value, *, negative_slope: float) -> Value:
    return op.LeakyRelu(x, alpha=negative_slope)


@rules.reads("PRelu")
def prelu(op: Builder, x: Value, weight: Value) -> Value:
    """As in PyTorch and Caffe, a vector of slopes runs along axis 1."""
    if weight.rank > 1:
        raise Unsupported("its slopes must be a scalar or a vector")
    return op.PRelu(x, op.Reshape(weight, [-1] + [1] * (x.rank - 2) if x.rank else []))


@rules.reads("Elu")
def elu(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.Elu(x, alpha=alpha)


@rules.reads("HardSigmoid")
def hard_sigmoid(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return op.HardSigmoid(x, alpha=alpha, beta=beta)


@rules.reads("Swish")
def swish(op: Builder, x: Value, *, scale: float) -> Value:
    return op.Swish(x, alpha=scale)


@rules.reads("Gelu", "GeluV2")
def gelu(op: Builder, x: Value, *, approximate: str = "tanh") -> Value:
    return op.Gelu(x, approximate=approximate)


@rules.reads("Cast")
def cast(op: Builder, x: Value, *, dst_type: int) -> Value:
    """A weight that is stored narrow stays so."""
    type, stored = coded_type(dst_type), x.fact.value
    if stored and stored.size > _WEIGHT_SIZE and type.is_float and stored.type.bits < type.bits:
        return op.decompress(x, type)
    return op.Cast(x, to=type)


@rules.reads("Bitcast")
def bit_cast(op: Builder, x: Value, *, type: ElementType) -> Value:
    if x.type.bits != type.bits:
        raise Unsupported(f"{x.type} and {type} differ in width")
    return op.BitCast(x, to=type)


@rules.reads("RandomUniform", "RandomStandardNormal")
def random(op: Builder, shape: Value, *, dtype: ElementType, seed: int, seed2: int) -> Value:
    """Two seeds of 0 are none. Others become one number that float32 holds exactly."""
    mixed = float((seed * 1_000_003 + seed2) % 16_777_213) if seed or seed2 else None
    kind = "RandomUniformLike" if op.node.op_type == "RandomUniform" else "RandomNormalLike"
    return op.call(kind, op.ConstantOfShape(op.cast(shape, ElementType.INT64)), dtype=dtype, seed=mixed)
