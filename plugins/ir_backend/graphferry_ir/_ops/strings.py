"""Strings, which IR works on as bytes. ONNX can join bytes into strings, but cannot take one apart."""

import numpy as np

from graphferry.graph import Value
from graphferry.opset import Builder
from graphferry_ir._ops._rules import INT64, IrRules

rules = IrRules()


@rules.reads("StringTensorPack")
def pack_strings(op: Builder, begins: Value, ends: Value, symbols: Value) -> Value:
    """A loop appends one byte to each string, unless the parts are those of a tensor just unpacked."""
    source = begins.node
    if source and source.op_type == "StringTensorUnpack" and source.outputs == (begins, ends, symbols):
        return op.Identity(source.inputs[0])
    letters = np.array([*(bytes([k]).decode(errors="surrogateescape") for k in range(256)), ""], object)
    table, codes = op.constant(letters), op.dims(symbols, 256)
    begins, ends = op.cast(begins, INT64), op.cast(ends, INT64)

    def append(op: Builder, step: Value, texts: Value) -> list[Value]:
        places = op.Add(begins, step)
        code = op.Gather(codes, op.Where(op.Less(places, ends), places, -1))
        return [op.StringConcat(texts, op.Gather(table, code))]

    longest = op.ReduceMax(op.dims(op.Sub(ends, begins), 0), keepdims=0)
    return op.loop(longest, [op.Expand(letters[-1:].reshape(()), op.Shape(begins))], append)[0]
