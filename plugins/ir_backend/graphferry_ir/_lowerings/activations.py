"""Activation functions that the runtime has, and can fuse into the layer before."""

import math

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target

lowers = Lowerings()

_PLAIN = {
    "HardSwish": "HSwish", "Mish": "Mish", "Relu": "ReLU", "Sigmoid": "Sigmoid", "Softplus": "SoftPlus",
    "Softsign": "SoftSign",
}  # fmt: skip


@lowers(*_PLAIN)
def plain(ir: Target, x: Value) -> Value:
    return ir.becomes(_PLAIN[ir.node.op_type], x)


@lowers("Gelu")
def gelu(ir: Target, x: Value, *, approximate: str) -> Value:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"{approximate=} is not supported")
    return ir.becomes("Gelu", x, approximation_mode="TANH" if approximate == "tanh" else "ERF")


@lowers("Elu")
def elu(ir: Target, x: Value, *, alpha: float) -> Value:
    return ir.Elu(x, alpha=alpha)


@lowers("Swish")
def swish(ir: Target, x: Value, *, alpha: float) -> Value:
    return ir.Swish(x) if alpha == 1 else ir.Swish(x, ir.scalar(alpha, like=x))


@lowers("HardSigmoid")
def hard_sigmoid(ir: Target, x: Value, *, alpha: float, beta: float) -> Value:
    if not math.isclose(alpha, 1 / 6, rel_tol=1e-6) or beta != 0.5:
        raise Unsupported("HSigmoid has a fixed slope and offset")
    return ir.HSigmoid(x)


@lowers("LeakyRelu")
def leaky_relu(ir: Target, x: Value, *, alpha: float) -> Value:
    return ir.PReLU(x, ir.op.constant([alpha] if x.fact.shape else alpha, x.type))


@lowers("PRelu")
def prelu(ir: Target, x: Value, slope: Value) -> Value:
    """IR matches a vector of slopes to the channel axis and ONNX to the last, so the ranks are made equal."""
    if not x.type.is_float or slope.rank > x.rank:
        raise Unsupported("PReLU takes floats, and a slope that broadcasts to them")
    return ir.PReLU(
        x, ir.op.Unsqueeze(slope, list(range(x.rank - slope.rank))) if slope.rank < x.rank else slope
    )
