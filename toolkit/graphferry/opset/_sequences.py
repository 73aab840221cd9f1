"""How sequences and optionals are spelt in tensors.

Each is rewritten until its producer is one of these ops, whose operands hold all that it contains.
Its consumers then read those operands, and the producer falls out of use.

    SequenceEmpty, SequenceConstruct(*items)    a sequence whose length is known
    Stacked(data, shapes?)                      a sequence of any length, along the first axis of `data`
    Maybe(present, content?)                    an optional

If the items of a Stacked may differ in shape, each is padded at its ends, and `shapes` has a row for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphferry.errors import Unknown, Unsupported
from graphferry.graph import ElementType, Node, Value
from graphferry.opset._builder import Builder

STACKED, MAYBE = "graphferry.Stacked", "graphferry.Maybe"
UNPACKED = frozenset({"SequenceConstruct", "SequenceEmpty", STACKED, MAYBE})
ONLY_INSIDE = "sequences and optionals convert only inside a model, not as its inputs or outputs"


def is_unpacked(value: Value) -> bool:
    return value.node is not None and value.node.op in UNPACKED


def spelling(value: Value) -> Node:
    """The producer of a sequence or an optional that has been rewritten."""
    if value.node is None and value.graph is not None and value.names:
        raise Unsupported(f"it reads {value.name!r} from outside: {ONLY_INSIDE}")
    if value.node is None or value.node.op not in UNPACKED:
        raise Unknown(f"what {value.name!r} holds could not be followed")
    return value.node


def items_of(sequence: Value) -> list[Value] | None:
    """The items of a sequence whose length is known."""
    node = spelling(sequence)
    return None if node.op == STACKED else [value for value in node.inputs if value]


def listed(op: Builder, items: Sequence[Value], type: ElementType) -> Value:
    return op.SequenceConstruct(*items) if items else op.SequenceEmpty(dtype=type)


class Stack(NamedTuple):
    """The operands of a Stacked."""

    data: Value
    shapes: Value | None = None

    @staticmethod
    def of(op: Builder, sequence: Value, rank: int = 0) -> Stack:
        """Any sequence as a stack. `rank` is that of the items, should it have none."""
        items = items_of(sequence)
        if items is None:
            data, *shapes = spelling(sequence).inputs
            assert data is not None
            return Stack(data, *shapes)
        if not items:
            return Stack(op.constant(np.empty((0,) * (rank + 1), sequence.type.dtype)))
        return Stack.join(op, [Stack(op.Unsqueeze(item, [0])) for item in items])

    @staticmethod
    def join(op: Builder, stacks: Sequence[Stack]) -> Stack:
        """The items of several stacks in turn."""
        first = stacks[0].data
        if any(stack.data.rank != first.rank for stack in stacks):
            raise Unsupported("tensors of different ranks need positions that are known beforehand")
        if all(stack.shapes is None and stack.data.shape[1:] == first.shape[1:] for stack in stacks):
            return Stack(op.Concat(*(stack.data for stack in stacks), axis=0))
        sizes = [op.Shape(stack.data, start=1) for stack in stacks]
        largest = op.Max(*sizes)
        padded = [
            op.Pad(stack.data, op.dims([0] * (first.rank + 1), op.Sub(largest, size)))
            for stack, size in zip(stacks, sizes, strict=True)
        ]
        return Stack(op.Concat(*padded, axis=0), op.Concat(*(stack.rows(op) for stack in stacks), axis=0))

    def rows(self, op: Builder) -> Value:
        """The shape of each item."""
        shape = op.dims(op.dim(self.data, 0), self.data.rank - 1)
        return self.shapes or op.Expand(op.Shape(self.data, start=1), shape)

    def take(self, op: Builder, positions: Value) -> Stack:
        return Stack(op.Gather(self.data, positions), self.shapes and op.Gather(self.shapes, positions))

    def sequence(self, op: Builder) -> Value:
        return op.call(STACKED, self.data, self.shapes)
