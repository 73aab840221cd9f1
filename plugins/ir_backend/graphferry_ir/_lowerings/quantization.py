"""Quantization in the form from which the runtime makes int8 kernels."""

from collections import deque

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Node, Value
from graphferry.opset import Lowerings, Target, normal_axis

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
    levels = ir.FakeQuantize(
        ir.op.cast(x, ElementType.FLOAT),
        *(ir.op.constant(limit, ElementType.FLOAT) for limit in (*limits, low, high)),
        levels=256,
        auto_broadcast="numpy",
        out=Fact(ElementType.FLOAT, x.fact.shape),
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
