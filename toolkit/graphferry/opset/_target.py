"""The builder that a lowering is given."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Graph, Node, Value
from graphferry.opset._builder import Builder, Emitter, Operand

_OF_TYPE = {type: Fact(type) for type in (None, *ElementType)}


class Target:
    """Adds a backend's own ops, as nodes whose domain is the backend's name: `ir.MatMul(a, b)`.

    Their attributes reach the writer as they are. A Python number becomes a float32 or int64 constant,
    so use `scalar` where an operand's type must match another's.

    The toolkit does not know these ops. The values that a lowering returns take over the facts of the
    node's outputs; any other has the type of its first operand and no shape, unless `out` says more.
    `op` adds standard ops, which have full facts and are folded or lowered in their turn.
    """

    def __init__(self, op: Builder, backend: str, options: Mapping[str, Any] = {}) -> None:
        self.op = op
        self.options = options
        """A value for each option of the backend and of its passes."""
        self._backend = backend

    def __init_subclass__(cls) -> None:
        if "many" in vars(cls) and "becomes" not in vars(cls):  # It adapts ops, so all must pass through it.
            cls.becomes = cls.call  # type: ignore[method-assign]

    @property
    def node(self) -> Node:
        """The node that is being lowered."""
        return self.op.node

    def __getattr__(self, op_type: str) -> Emitter:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.call, op_type)

    def call(
        self, op_type: str, /, *inputs: Operand, out: Fact | ElementType | None = None, **attributes: Any
    ) -> Value:
        """Add an op with one output, whose fact or type is `out`."""
        return self.many(op_type, [out], *inputs, **attributes)[0]

    def becomes(self, op_type: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Add the op whose result the lowering returns, as `call` does.

        If it is the only op and has the node's own operands, the node is changed in place, which is quicker.
        """
        op = self.op
        node = op.node
        result = node.outputs[0]
        is_known = result.fact.type and result.fact.shape is not None and len(node.outputs) == 1
        is_simple = not (
            op._created or op._in_place or node.captures or Graph in map(type, attributes.values())
        )
        if not (is_known and is_simple and _are_same(inputs, node.inputs)):
            return self.call(op_type, *inputs, **attributes)
        op._in_place = op_type, attributes
        return result

    def many(
        self,
        op_type: str,
        outputs: Sequence[Fact | ElementType | None],
        /,
        *inputs: Operand,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        """Add an op with one output for each fact or type given."""
        op = self.op
        operands = op._operands("", inputs)
        node = op._add(Node(op_type, operands, attributes, outputs=len(outputs), domain=self._backend))
        for value in node.outputs:
            if isinstance(out := outputs[value.index], Fact):
                value.fact = out.without_value()
            else:
                value.fact = _OF_TYPE[out or (operands[0].fact.type if operands and operands[0] else None)]
        return node.outputs

    def decomposed(self) -> Sequence[Value | None]:
        """Build the node by its op's decompositions, which passes over any further lowering."""
        reasons = []
        for rule in self.op._ops.find("decomposition", self.node.op) if self.op._ops else ():
            try:
                return self.op._apply(rule)
            except Unsupported as reason:
                reasons.append(str(reason))
        raise Unsupported("; ".join(filter(None, reasons)))

    def count(self, name: str) -> None:
        """Count one use of a named rewrite for `Report.rewrites`, unless the rule then declines."""
        self.op._counts.append(name)

    def scalar(self, value: float, *, like: Value) -> Value:
        """A constant with the type of another value."""
        return self.op.constant(value, like.type)


def _are_same(given: Sequence[Operand], operands: Sequence[Value | None]) -> bool:
    return len(given) == len(operands) and all(map(operator.is_, given, operands))
