"""Quantization in the form from which the runtime makes int8 kernels."""

import math
from collections import deque

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Lowerings, Target, normal_axis
from graphferry_ir._workarounds._codes import fake_quantize_would_move
from graphferry_ir._workarounds._walks import with_fusion_barrier

lowers = Lowerings()

_LOWEST = {ElementType.UINT8: 0, ElementType.INT8: -128}
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_INTEGER_PRODUCTS = frozenset({"QGemm", "QLinearConv", "QLinearMatMul"})
_RECURRENT = frozenset({"GRU", "LSTM", "RNN"})
_REACH = 64  # How many nodes are searched for a kernel.


@lowers("QuantizeLinear")
def quantize(
    ir: Target, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int, output_dtype: int
) -> Value:
    """FakeQuantize may round a tie the other way, so it is written only where it buys an int8 kernel.

    Weights are not for it: the decomposition folds, and they are stored at 8 bits.
    """
    result = ir.node.outputs[0]
    if x.fact.value or result.type not in _LOWEST or not x.type.is_float or not _reaches_kernel(result):
        raise Unsupported
    steps, zeros = scale.array(), zero_point.array() if zero_point else np.zeros(())
    if steps is None or zeros is None or steps.ndim > 1 or not np.all(np.isfinite(steps) & (steps > 0)):
        raise Unsupported
    low, high = _LOWEST[result.type], _LOWEST[result.type] + 255
    shape = [] if steps.size == 1 else [-1 if k == normal_axis(axis, x.rank) else 1 for k in range(x.rank)]
    limits = [((end - zeros.astype(float)) * steps.astype(float)).reshape(shape) for end in (low, high)]
    x = with_fusion_barrier(ir, x) if fake_quantize_would_move(x) else x
    levels = ir.FakeQuantize(
        ir.op.cast(x, ElementType.FLOAT),
        *(ir.op.constant(limit, ElementType.FLOAT) for limit in (*limits, low, high)),
        levels=256,
        auto_broadcast="numpy",
    )
    return ir.Convert(levels, destination_type=result.type)


def _reaches_kernel(quantized: Value) -> bool:
    pending, seen = deque(quantized.consumers), set[Node]()
    while pending and len(seen) < _REACH:
        if (node := pending.popleft()) in seen:
            continue
        if node.op_type in _INTEGER_PRODUCTS or (node.op in _PRODUCTS and _has_quantized_operand(node)):
            return True
        seen.add(node)
        pending.extend(user for value in node.outputs for user in value.consumers)
    return False


def _has_quantized_operand(product: Node) -> bool:
    """Only the first is looked at, since weights may have been lowered already."""
    x = product.inputs[0]
    return bool(x and x.node and x.node.op_type == "DequantizeLinear")


@lowers("DequantizeLinear")
def dequantize(
    ir: Target, x: Value, scale: Value, zero_point: Value | None = None, **attributes: int
) -> Value:
    """A recurrent layer needs plain weights. By way of int32 the runtime expands them as it loads them."""
    users = ir.node.outputs[0].consumers
    if not x.fact.value or x.type not in _LOWEST or not any(user.op in _RECURRENT for user in users):
        raise Unsupported
    codes, zeros = (v and ir.op.decompress(v, ElementType.INT32) for v in (x, zero_point))
    return ir.op.DequantizeLinear(codes, scale, zeros, **attributes)


@lowers("Round")
def round_quotient(ir: Target, quotient: Value) -> Value:
    """The runtime turns Divide into a product with the reciprocal, which can move a quotient off a tie.

    FloorMod really divides. It finds the multiples of half the divisor on either side of the dividend;
    their mean is a tie just when the quotient is one, and otherwise rounds as the quotient does.
    """
    op, division = ir.op, quotient.node
    if not division or division.op != "ir.Divide" or quotient.type is not ElementType.FLOAT:
        raise Unsupported
    x, scale = division.inputs
    assert x is not None
    if scale and scale.fact.uniform and math.frexp(scale.fact.uniform)[0] == 0.5:
        raise Unsupported  # A power of two has an exact reciprocal.
    x = with_fusion_barrier(
        ir, x
    )  # Beside int8 kernels, the runtime would tear this arithmetic apart and give zeros.
    quotient = op.Div(x, scale)

    def rounded(y: Value) -> Value:
        return ir.Round(y, mode="half_to_even", out=quotient.fact)

    half = op.Mul(scale, 0.5)
    below, above = (ir.FloorMod(y, half, auto_broadcast="numpy", out=quotient.fact) for y in (x, op.Neg(x)))
    mean = op.Mul(rounded(op.Div(op.Add(op.Sub(x, below), op.Add(x, above)), half)), 0.25)
    is_finite = op.Less(op.Abs(op.Sub(mean, quotient)), 0.5)
    return rounded(op.Where(is_finite, mean, quotient))
