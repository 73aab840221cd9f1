"""The chips' own ops: int8 quantization, products with compressed weights, and attention."""

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, size_of
from graphferry_ge._ops._rules import GeRules
from graphferry_ge._ops.elementwise import coded_type

rules = GeRules()

_FLOAT = ElementType.FLOAT
_ALL_TOKENS = 214748647


@rules.reads("AscendQuant")
def quantize(op: Builder, x: Value, *, scale: float, offset: float) -> Value:
    """The offset is added before the rounding."""
    steps = op.Round(op.Add(op.Mul(op.cast(x, _FLOAT), scale), offset))
    return op.Cast(op.Clip(steps, -128, 127), to=ElementType.INT8)


@rules.reads("AscendAntiQuant")
def antiquantize(op: Builder, x: Value, *, scale: float, offset: float, dtype: int) -> Value:
    return op.cast(op.Mul(op.Add(op.cast(x, _FLOAT), offset), scale), coded_type(dtype))


@rules.reads("AscendDequant")
def dequantize(
    op: Builder, x: Value, deq_scale: Value, *, relu_flag: bool, dtype: int, channels_first: bool = False
) -> Value:
    """Each scale is a float32 in the low half of a uint64."""
    packed = deq_scale.array()
    if packed is None or packed.dtype != np.uint64 or (packed >> np.uint64(32)).any():
        raise Unsupported("its deq_scale must be a uint64 constant with no shift or offset in the high half")
    scales = packed.astype(np.uint32).view(np.float32).reshape(-1, *[1] * (x.rank - 2) * channels_first)
    y = op.Mul(op.cast(x, _FLOAT), scales)
    return op.cast(op.Relu(y) if relu_flag else y, coded_type(dtype))


@rules.reads("WeightQuantBatchMatmulV2")
def weight_quant_matmul(
    op: Builder,
    x: Value,
    weight: Value,
    scale: Value,
    offset: Value | None,
    quant_scale: Value | None,
    quant_offset: Value | None,
    bias: Value | None,
    *,
    transpose_x: bool,
    transpose_weight: bool,
    antiquant_group_size: int,
) -> Value:
    """x @ ((weight + offset) * scale) + bias, summed in float32."""
    if quant_scale or quant_offset:
        raise Unsupported("an int8 result is not supported")
    depth_axis = int(transpose_weight)
    size = antiquant_group_size if size_of(scale.shape) != 1 else 0
    grid = {"axis": depth_axis, "block_size": size} if size else {"axis": 1 - depth_axis}
    scale = op.cast(scale if size else op.Reshape(scale, [-1]), _FLOAT)
    matrix = op.DequantizeLinear(weight, scale, **grid)
    if offset:
        ones = op.Expand(op.constant(1, ElementType.INT8), op.Shape(weight))
        shift = op.Mul(op.Reshape(op.cast(offset, _FLOAT), op.Shape(scale)), scale)
        matrix = op.Add(matrix, op.DequantizeLinear(ones, shift, **grid))
    wide, bias = op.cast(x, _FLOAT), bias and op.cast(bias, _FLOAT)
    return op.cast(op.Gemm(wide, matrix, bias, transA=int(transpose_x), transB=depth_axis), x.type)


@rules.reads("PromptFlashAttention")
def attention(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    shift: Value | None,
    hidden: Value | None,
    *others: Value | None,
    num_heads: int,
    num_key_value_heads: int,
    scale_value: float,
    pre_tokens: int,
    next_tokens: int,
    input_layout: str,
    inner_precise: int,
) -> Value:
    """True in its mask hides a position. With a mask, the two counts of tokens hide more."""
    if any(others) or input_layout != "BNSD" or (hidden and min(pre_tokens, next_tokens) < _ALL_TOKENS):
        raise Unsupported("it is supported in the layout BNSD, with no lengths, band or quantization")
    for x, heads in (q, num_heads), (k, num_key_value_heads or num_heads):
        if x.rank != 4 or (isinstance(x.shape[1], int) and x.shape[1] != heads):
            raise InvalidModelError(f"{x.fact} does not have {heads} heads")
    bias = shift and op.cast(shift, _FLOAT)
    if hidden:
        hidden = op.Unsqueeze(hidden, [1]) if hidden.rank == 3 else hidden
        hidden = op.Unsqueeze(hidden, [0, 1]) if hidden.rank == 2 else hidden
        bias = op.Where(op.cast(hidden, ElementType.BOOL), -np.inf, bias or op.constant(0.0))
    operands = *(op.cast(x, _FLOAT) for x in (q, k, v)), bias
    if q.shape[1] != k.shape[1]:
        return op.cast(op.Attention(*operands, scale=scale_value), q.type)
    return op.cast(op.call("graphferry.DotProductAttention", *operands, scale=scale_value, causal=0), q.type)
