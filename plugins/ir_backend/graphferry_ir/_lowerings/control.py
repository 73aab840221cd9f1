"""If and Loop. The layout of their operands is described with the port maps, in `_bodies`."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Graph, Value, replace_value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings.movement import RANK_VARIES

lowers = Lowerings()


def _emit(ir: Target, op_type: str, *operands: Value | None, **attributes: Any) -> Sequence[Value]:
    source = ir.node
    for value in source.outputs:
        if value.fact.kind != "tensor":
            raise Unsupported(f"IR has no {value.fact.kind} type")
        if value.fact.shape is None and value.is_used:
            ir.op.warn(RANK_VARIES)
    results = ir.many(op_type, [value.fact for value in source.outputs], *operands, **attributes)
    assert results[0].node is not None
    results[0].node.captures = source.captures
    return results


@lowers("If")
def if_(
    ir: Target, condition: Value, *captured: Value, then_branch: Graph, else_branch: Graph
) -> Sequence[Value]:
    return _emit(
        ir, "If", ir.op.Reshape(condition, []), *captured, then_branch=then_branch, else_branch=else_branch
    )


@lowers("Loop")
def loop(
    ir: Target, count: Value | None, condition: Value | None, *operands: Value, body: Graph
) -> Sequence[Value]:
    op, carried = ir.op, len(operands) - ir.node.captures
    count = op.constant(-1) if count is None else op.Max(op.Reshape(op.cast(count, ElementType.INT64), []), 0)
    condition = op.constant(True) if condition is None else op.Reshape(condition, [])
    body = body.copy()
    _adapt(op.within(body), carried)
    return _emit(ir, "Loop", count, condition, *operands, body=body, carried=carried)


def _adapt(op: Builder, carried: int) -> None:
    """IR passes a body no condition, which is true whenever it runs, and joins rows without stacking."""
    body = op.graph
    condition = body.inputs.pop(1)
    first = Builder(body, None, next(iter(body), None))
    replace_value(condition, first.constant([True] if condition.fact.shape else True))
    rows = [op.Unsqueeze(row, [0]) for row in body.outputs[1 + carried :]]
    body.set_outputs([*body.outputs[: 1 + carried], *rows])
