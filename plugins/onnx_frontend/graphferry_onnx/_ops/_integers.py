"""The integer product that several of onnxruntime's ops begin with."""

from graphferry.graph import ElementType, Value
from graphferry.opset import Builder


def matmul_to_float(
    op: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = op.cast(op.MatMulInteger(a, b, a_zero, b_zero), ElementType.FLOAT)
    scale = op.Mul(op.cast(a_scale, ElementType.FLOAT), op.cast(b_scale, ElementType.FLOAT))
    y = op.cast(op.Mul(sums, scale), a_scale.type)
    return op.Add(y, bias) if bias else y
