"""If and Loop. The layout of their operands is described with the port maps, in `_write.bodies`."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Graph, Value, replace_value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings.movement import RANK_VARIES

lowers = Lowerings()

_ENDLESS = 2**31 - 1  # Exporters write a while loop with the greatest count there is.


@lowers("If")
def if_(
    ir: Target, condition: Value, *captured: Value, then_branch: Graph, else_branch: Graph
) -> Sequence[Value]:
    operands = ir.op.Reshape(condition, []), *captured
    return _emit(ir, "If", len(captured), *operands, then_branch=then_branch, else_branch=else_branch)


@lowers("Loop")
def loop(
    ir: Target, count: Value | None, condition: Value | None, *operands: Value, body: Graph
) -> Sequence[Value]:
    count, runs = loop_control(ir.op, count, condition)
    return emit_loop(ir, count, runs, operands, body.copy(), len(operands) - ir.node.captures)


def loop_control(op: Builder, count: Value | None, condition: Value | None) -> tuple[Value | None, Value]:
    """As scalars: the count, unless it is no limit, and whether the body runs at all."""
    runs = op.constant(True) if condition is None else op.Reshape(condition, [])
    if count is not None and max(count.ints() or [0]) < _ENDLESS:
        count = op.Reshape(op.cast(count, ElementType.INT64), [])
        runs = op.And(runs, op.Greater(count, 0))
    else:
        count = None
    if runs.ints() == (0,):
        raise Unsupported("the runtime gives a loop that never runs the wrong shapes")
    return count, runs


def never_breaks(body: Graph) -> bool:
    """Whether only the count ends the loop of a standard body."""
    return body.outputs[0] is body.inputs[1] or body.outputs[0].ints() == (1,)


def emit_loop(
    ir: Target, count: Value | None, runs: Value, operands: Sequence[Value], body: Graph, carried: int
) -> Sequence[Value]:
    """Add the layer, which takes a standard body over.

    IR passes a body no condition, which is true whenever it runs, and joins rows without stacking them.
    """
    op, inner = ir.op, ir.op.within(body)
    if count is not None and never_breaks(body) and not runs.ints():
        count, runs = op.Where(runs, count, 0), op.constant(True)
    condition = body.inputs.pop(1)
    first = Builder(body, None, next(iter(body), None))
    replace_value(condition, first.constant([True] if condition.fact.shape else True))
    kept, rows = body.outputs[: 1 + carried], body.outputs[1 + carried :]
    body.set_outputs([*kept, *(inner.Unsqueeze(row, [0]) for row in rows)])
    control = count or op.constant(-1), runs
    return _emit(ir, "Loop", len(operands) - carried, *control, *operands, body=body, carried=carried)


def _emit(ir: Target, op_type: str, captures: int, *operands: Value, **attributes: Any) -> Sequence[Value]:
    source = ir.node
    for value in source.outputs:
        if value.fact.kind != "tensor":
            raise Unsupported(f"IR has no {value.fact.kind} type")
        if value.fact.shape is None and value.is_used:
            ir.op.warn(RANK_VARIES)
    results = ir.many(op_type, [value.fact for value in source.outputs], *operands, **attributes)
    assert results[0].node is not None
    results[0].node.captures = captures
    return results
