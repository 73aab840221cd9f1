"""Follows the edits to sequences of known length, without building each state of them in the graph.

A SequenceConstruct for each edit would cost the length of the list each time.
"""

from collections.abc import Sequence

from graphferry.graph import Node, Value, replace_node
from graphferry.opset import Builder, OpSet

# For each op that is followed, the operand that gives its position.
_POSITIONS = {"SequenceAt": 1, "SequenceErase": 1, "SequenceInsert": 2, "SequenceLength": 1}


class OpenLists:
    """The edited lists of one sweep. Until one is closed, a SequenceEmpty stands in for it."""

    def __init__(self, ops: OpSet) -> None:
        self._ops = ops
        self._open: dict[Value, list[Value | None]] = {}

    def absorb(self, node: Node) -> bool:
        """Take over an edit or a read at a known place. For any other node, close the lists that it reads."""
        sequence = node.inputs[0] if node.op in _POSITIONS else None
        items = self._items(sequence) if sequence and sequence.fact.type else None
        if sequence is None or items is None or (place := _place(node, len(items))) is None:
            self.close(node.inputs)
            return False
        if node.op == "SequenceAt":
            replace_node(node, [items[place]])
        elif node.op == "SequenceLength":
            op = Builder._replacing(node, self._ops)
            op.commit([op.constant(len(items))])
        else:
            edited = items if isinstance(items, list) and len(sequence._uses) == 1 else list(items)
            if node.op == "SequenceInsert":
                edited.insert(place, node.inputs[1])
            else:
                del edited[place]
            self._open[node.outputs[0]] = edited
            node.op_type, node.attributes = "SequenceEmpty", {"dtype": int(sequence.type)}
            node.set_inputs(())
        if not sequence.is_used:
            self._open.pop(sequence, None)
        return True

    def close(self, values: Sequence[Value | None] | None = None) -> None:
        """Build those of some values that are open lists, or by default all."""
        for value in list(self._open) if values is None else values:
            if value and value.node and (items := self._open.pop(value, None)):
                value.node.op_type, value.node.attributes = "SequenceConstruct", {}
                value.node.set_inputs(items)

    def _items(self, sequence: Value) -> Sequence[Value | None] | None:
        is_list = sequence.node and sequence.node.op in ("SequenceConstruct", "SequenceEmpty")
        return self._open.get(sequence, sequence.node.inputs) if sequence.node and is_list else None


def _place(node: Node, length: int) -> int | None:
    """Where in a list a node works, as Python counts, if that is known and in range."""
    position = next(iter(node.inputs[_POSITIONS[node.op] :]), None)
    last = length if node.op in ("SequenceInsert", "SequenceLength") else length - 1
    places = (last,) if position is None else position.ints()
    return places[0] if places and len(places) == 1 and -length <= places[0] <= last else None
