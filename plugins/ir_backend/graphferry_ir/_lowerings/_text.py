"""Strings as IR can compute with them: as places in one vector of UTF-8 bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphferry.graph import Array, ElementType, Fact, Tensor, Value
from graphferry.opset import Builder, Target, unknown_shape

INT32 = ElementType.INT32
NO_BYTE = -1


def is_text(x: Value | None) -> bool:
    return x is not None and x.fact.type is ElementType.STRING


def greatest(op: Builder, x: Value) -> Value:
    """The greatest of some int32 counts, or 0 if there is none."""
    return op.ReduceMax(op.Concat(op.Reshape(x, [-1]), [0], axis=0), keepdims=0)


def _nothing(x: Value) -> Array | None:
    """An array of no strings, if `x` is known to be empty."""
    shape = x.fact.static_shape
    return np.empty(shape, object) if shape is not None and 0 in shape else None


class Text(NamedTuple):
    """A tensor of strings: for each, where it begins and ends in `bytes`."""

    begins: Value
    ends: Value
    bytes: Value

    @staticmethod
    def of(ir: Target, x: Value) -> Text:
        if x.node and x.node.op == "ir.StringTensorPack":  # Which also spares the runtime an empty tensor.
            return Text(*filter(None, x.node.inputs))
        strings = _nothing(x) if x.fact.value is None else x.array()
        if strings is None:
            places, all_bytes = Fact(INT32, x.fact.shape), Fact(ElementType.UINT8, unknown_shape(1))
            return Text(*ir.many("StringTensorUnpack", [places, places, all_bytes], x))
        encoded = [string.encode(errors="surrogateescape") for string in strings.flat]
        lengths = np.array([len(item) for item in encoded], np.int32)
        ends = lengths.cumsum(dtype=np.int32)
        begins, ends = (ends - lengths).reshape(strings.shape), ends.reshape(strings.shape)
        joined = Tensor.of(np.frombuffer(b"".join(encoded), np.uint8))
        return Text(ir.op.constant(begins), ir.op.constant(ends), ir.op.constant(joined))

    @staticmethod
    def of_rows(op: Builder, rows: Value) -> Text:
        """The strings whose bytes lie along the last axis, with NO_BYTE anywhere among them."""
        is_byte = op.Greater(rows, NO_BYTE)
        lengths = op.ReduceSum(op.cast(is_byte, INT32), [-1], keepdims=0)
        ends = op.Reshape(
            op.CumSum(op.Reshape(lengths, [-1]), op.constant(0)), op.Shape(lengths), allowzero=1
        )
        joined = op.Compress(rows, op.Reshape(is_byte, [-1]))
        return Text(op.Sub(ends, lengths), ends, op.cast(joined, ElementType.UINT8))

    @staticmethod
    def pooled(op: Builder, texts: Sequence[Text]) -> list[Text]:
        """The same strings, all in one vector of bytes."""
        joined = op.Concat(*(text.bytes for text in texts), axis=0)
        moved: list[Text] = []
        offset = op.constant(0, INT32)
        for text in texts:
            begins, ends = (op.Add(x, offset) if moved else x for x in text[:2])
            moved.append(Text(begins, ends, joined))
            offset = op.Add(offset, op.cast(op.dim(text.bytes, 0), INT32))
        return moved

    def strings(self, ir: Target, *, in_order: bool = False) -> Value:
        """The runtime wants the strings `in_order` in the bytes, and copes with none only as a constant."""
        if (empty := _nothing(self.begins)) is not None:
            return ir.op.constant(empty)
        text = self if in_order else Text.of_rows(ir.op, self.rows(ir.op))
        return ir.StringTensorPack(*text, out=Fact(ElementType.STRING, self.begins.fact.shape))

    def lengths(self, op: Builder) -> Value:
        return op.Sub(self.ends, self.begins)

    def rows(self, op: Builder, width: Value | None = None) -> Value:
        """The first bytes of each string along a new last axis, as int32, filled up with NO_BYTE."""
        columns = op.Range(0, width or greatest(op, self.lengths(op)), 1)
        places = op.Add(op.Unsqueeze(self.begins, [-1]), columns)
        places = op.Where(op.Less(places, op.Unsqueeze(self.ends, [-1])), places, -1)
        return op.Gather(op.Concat(op.cast(self.bytes, INT32), [NO_BYTE], axis=0), places)
