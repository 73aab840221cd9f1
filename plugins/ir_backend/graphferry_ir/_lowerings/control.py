"""If and Loop. The layout of their operands is described with the port maps, in `_bodies`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Graph, Value, replace_value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings.movement import RANK_VARIES

lowers = Lowerings()

_VIEWS = frozenset(
    "Cast Expand Flatten Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze".split()
)


def _emit(
    ir: Target, op_type: str, captures: int, *operands: Value | None, **attributes: Any
) -> Sequence[Value]:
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


def _keep_buffer_alive(ir: Target, result: Value) -> Value:
    """The CPU device may free a branch's result of free size while it is needed, for a larger tensor's sake.

    It does keep one that is read by a layer whose shape depends on data: here, a slice that takes all.
    """
    free = [axis for axis, dim in enumerate(result.fact.shape or ()) if not isinstance(dim, int)]
    if not free or not result.type.bits:
        return result
    end = ir.Gather(ir.ShapeOf(result, output_type="i64", out=ElementType.INT64), free[:1], 0, batch_dims=0)
    return ir.Slice(result, [0], end, [1], free[:1], out=result.fact)


@lowers("If")
def if_(
    ir: Target, condition: Value, *captured: Value, then_branch: Graph, else_branch: Graph
) -> Sequence[Value]:
    operands = ir.op.Reshape(condition, []), *captured
    results = _emit(ir, "If", len(captured), *operands, then_branch=then_branch, else_branch=else_branch)
    return [
        _keep_buffer_alive(ir, y) if old.consumers else y
        for old, y in zip(ir.node.outputs, results, strict=True)
    ]


@lowers("Loop")
def loop(
    ir: Target, count: Value | None, condition: Value | None, *operands: Value, body: Graph
) -> Sequence[Value]:
    op, captures = ir.op, ir.node.captures
    carried = len(operands) - captures
    count = None if count is None or _is_endless(count) else op.Reshape(op.cast(count, ElementType.INT64), [])
    runs = op.constant(True) if condition is None else op.Reshape(condition, [])
    if count is not None:
        runs = op.And(runs, op.Greater(count, 0))
    if runs.ints() == (0,):
        raise Unsupported("the runtime gives a loop that never runs the wrong shapes")
    inner = op.within(body := body.copy())
    _adapt(inner, carried)
    if count is None:
        control = op.constant(-1), runs
    elif body.outputs[0].ints() == (1,):
        control = count if runs.ints() else op.Where(runs, count, 0), op.constant(True)
    else:  # The runtime sets memory aside for as many rows as the count allows.
        is_short = inner.Less(inner.Add(body.inputs[0], 1), body.add_input("", count.fact))
        body.set_outputs([inner.And(body.outputs[0], is_short), *body.outputs[1:]])
        control, operands, captures = (op.constant(-1), runs), (*operands, count), captures + 1
    results = list(_emit(ir, "Loop", captures, *control, *operands, body=body, carried=carried))
    for k in range(0 if runs.ints() else len(results)):
        if k >= carried:
            results[k] = _rows_or_none(op, runs, results[k], operands)
        elif not body.inputs[1 + k].is_used:  # The runtime drops such a value, and with it the first one.
            results[k] = _either(op, runs, results[k], operands[k])
    return results


def _rows_or_none(op: Builder, runs: Value, rows: Value, operands: Sequence[Value]) -> Value:
    """After no iterations the runtime gives the rows of its last run, or makes every free dim 0."""
    if rows.fact.shape is None:
        return rows
    known = {dim: (x, axis) for x in operands for axis, dim in enumerate(x.fact.shape or ())}
    dims = (d if isinstance(d, int) else op.dim(*known[d]) if d in known else 0 for d in rows.shape[1:])
    return _either(op, runs, rows, op.Expand(op.constant(np.zeros((), rows.type.dtype)), op.dims(0, *dims)))


def _is_endless(count: Value) -> bool:
    """Exporters write a while loop with the greatest count there is."""
    return max(count.ints() or [0]) >= 2**31 - 1


def _adapt(op: Builder, carried: int) -> None:
    """IR passes a body no condition, which is true whenever it runs, and joins rows without stacking."""
    body = op.graph
    condition = body.inputs.pop(1)
    first = Builder(body, None, next(iter(body), None))
    replace_value(condition, first.constant([True] if condition.fact.shape else True))
    iteration, *state = body.inputs[: 1 + carried]
    go_on, *results = body.outputs
    for k, value in enumerate(results):
        if k >= carried:
            results[k] = op.Unsqueeze(value, [0])
        elif (source := _viewed(value)) in state and source is not state[k]:
            # The runtime hands values on one by one, and would overwrite this one first. A Select that
            # it cannot foresee is a copy that it does not optimise away.
            results[k] = op.Where(op.GreaterOrEqual(op.Reshape(iteration, []), 0), value, value)
    body.set_outputs([go_on, *results])


def _viewed(value: Value) -> Value:
    """The value whose memory the runtime may use for this one."""
    while value.node and value.node.op in _VIEWS and value.node.inputs[0]:
        value = value.node.inputs[0]
    return value


def _either(op: Builder, condition: Value, *choices: Value) -> Value:
    branches: dict[str, Any] = {"then_branch": Graph(), "else_branch": Graph()}
    for k, branch in enumerate(branches.values()):
        branch.set_outputs([[branch.add_input("", value.fact) for value in choices][k]])
    return op.call("If", condition, *choices, captures=len(choices), **branches)
