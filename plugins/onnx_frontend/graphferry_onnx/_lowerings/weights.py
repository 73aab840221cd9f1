"""Quantized and shared weights, in forms that onnxruntime does not rebuild at each inference.

It makes MatMulNBits of a DequantizeLinear that feeds a MatMul directly, and runs any other as it stands.
"""

from typing import Any

from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target
from graphferry_onnx._lowerings.standard import Results, standard

lowers = Lowerings()

_BYTES = (ElementType.INT8, ElementType.UINT8)
_TIED = {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}


@lowers("DequantizeLinear")
def dequantize(onnx: Target, x: Value, scale: Value, zero: Value | None = None, **attributes: Any) -> Results:
    """Widen a narrow scale first. Otherwise onnxruntime makes a MatMulNBits that it cannot load."""
    op, type = onnx.op, onnx.node.outputs[0].fact.type
    if type is not ElementType.FLOAT or scale.fact.type not in (ElementType.FLOAT16, ElementType.BFLOAT16):
        return standard(onnx)
    return op.DequantizeLinear(x, op.decompress(scale, type), zero, **attributes | {"output_dtype": None})


def _stored_matrix(x: Value) -> tuple[list[Value], int, int] | None:
    """The operands, axis and block size of the dequantizer that makes a matrix of stored 8-bit codes.

    Few ops take codes of 4 bits.
    """
    if x.node is None or x.node.op != "onnx.DequantizeLinear" or len(x.fact.shape or ()) != 2:
        return None
    operands, attributes = [value for value in x.node.inputs if value], x.node.attributes
    codes, scale = operands[0].fact, operands[1].fact
    if not codes.value or codes.type not in _BYTES or not scale.shape or scale.type is not x.type:
        return None
    return operands, attributes.get("axis", 1) % 2, attributes.get("block_size", 0)


@lowers("Gather")
def look_up(onnx: Target, table: Value, indices: Value, *, axis: int) -> Results:
    """Gather(Dequantize(codes))  ->  Dequantize(Gather(codes))."""
    found = _stored_matrix(table)
    if not found or axis != 0 or indices.fact.shape is None:
        return standard(onnx)
    (operands, along, block), op = found, onnx.op
    is_by_row = along == (1 if block else 0) and operands[1].shape[0] == table.shape[0]
    if not is_by_row or 0 < onnx.options["opset"] < 13:
        return standard(onnx)
    flat = op.Reshape(indices, [-1])
    rows = op.DequantizeLinear(*(op.Gather(x, flat) for x in operands), axis=along, block_size=block)
    return op.Reshape(rows, op.dims(op.Shape(indices), op.dim(table, 1)))


@lowers("Transpose")
def transpose(onnx: Target, x: Value, *, perm: tuple[int, ...] | None) -> Results:
    """Transpose(Dequantize(codes))  ->  Dequantize(Transpose(codes)), for a table that a product shares.

    The file holds the codes once, and the runtime transposes them as it loads. It fuses no dequantizer that
    shares an operand, so a vector is reshaped, which makes a copy.
    """
    found = _stored_matrix(x)
    if not found or perm == (0, 1):
        return standard(onnx)
    operands, axis, block = found

    def flipped(value: Value) -> Value:
        fact = Fact(value.type, value.shape[::-1])
        return onnx.Transpose(value, out=fact) if value.rank == 2 else onnx.Reshape(value, [-1], out=fact)

    return onnx.op.DequantizeLinear(*map(flipped, operands), axis=1 - axis, block_size=block)


@lowers("Gemm")
def tied_product(onnx: Target, x: Value, table: Value, *bias: Value | None, **attributes: Any) -> Results:
    """A Gemm of another rank than 2 reads a shared table, which the runtime transposes as it loads."""
    if len(x.fact.shape or ()) == 2 or bias or attributes != _TIED or table.fact.shape is None:
        return standard(onnx)
    if not table.fact.value:
        return onnx.op.MatMul(x, onnx.op.Transpose(table))
    return onnx.op.MatMul(x, onnx.Transpose(table, out=Fact(table.type, table.shape[::-1])))
