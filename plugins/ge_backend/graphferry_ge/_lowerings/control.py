"""If and Loop. Captures stay the last operands, and `_exporter` hands them through a While."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.graph import ElementType, Expr, Fact, Graph, Value
from graphferry.opset import Builder
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_INT64 = ElementType.INT64


def _emit(
    ge: Ge,
    op_type: str,
    facts: Sequence[Fact | None],
    operands: Sequence[Value],
    captures: int,
    **graphs: Any,
) -> Sequence[Value]:
    results = ge.many(op_type, facts, *operands, **graphs)
    assert results[0].node is not None
    results[0].node.captures = captures
    return results


@lowers("If")
def if_(ge: Ge, condition: Value, *captured: Value, **branches: Graph) -> Sequence[Value]:
    """To GE any tensor that is not empty is true, whatever it holds, so the condition must be a scalar."""
    operands = [ge.op.Reshape(condition, []), *captured]
    return _emit(ge, "If", [None] * len(ge.node.outputs), operands, len(captured), **branches)


@lowers("Loop")
def loop(ge: Ge, count: Value | None, condition: Value | None, *operands: Value, body: Graph) -> list[Value]:
    """A While whose state is the iteration, the condition, the carried values, and the rows so far."""
    op, body = ge.op, body.copy()
    inner, carried = op.within(body), len(operands) - ge.node.captures
    captured, captures = list(operands[carried:]), body.inputs[2 + carried :]
    del body.inputs[2 + carried :]
    iteration, going = body.inputs[:2]
    state = [
        op.constant(np.zeros(iteration.fact.static_shape or (), np.int64)),
        op.Reshape(condition or op.constant(True), op.dims(going.fact.static_shape or ())),
        *operands[:carried],
    ]
    results = [
        inner.Add(iteration, 1),
        inner.Reshape(body.outputs[0], inner.dims(going.fact.static_shape or ())),
        *body.outputs[1 : 1 + carried],
    ]
    rows = body.outputs[1 + carried :]
    for row in rows:
        _collect(op, inner, row, state, results)
    body.inputs += captures
    if count:
        captured.append(op.Reshape(op.cast(count, _INT64), []))
        body.add_input("", Fact(_INT64, ()))
    body.set_outputs(results)
    facts = [value.fact.without_value() for value in body.inputs[: len(state)]]
    test = _test(op, body, counts=count is not None)
    finals = list(_emit(ge, "While", facts, state + captured, len(captured), cond=test, body=body))
    collected = iter(finals[2 + carried :])
    return finals[2 : 2 + carried] + [
        next(collected)
        if row.fact.static_shape is not None
        else _stack(op, row, finals[0], next(collected), next(collected))
        for row in rows
    ]


def _collect(op: Builder, inner: Builder, row: Value, state: list[Value], results: list[Value]) -> None:
    """Add the state in which a row is collected. Rows of no fixed shape are kept flat, beside their shape."""
    fixed = row.fact.static_shape
    state.append(op.constant(np.empty((0, *(fixed or ())), row.type.dtype), row.type))
    earlier = inner.graph.add_input("", Fact(row.type, (Expr.unknown(), *(fixed or ()))))
    latest = inner.Reshape(row, [-1]) if fixed is None else inner.Unsqueeze(row, [0])
    results.append(inner.Concat(earlier, latest, axis=0))
    if fixed is None:
        state.append(op.dims([0] * row.rank))
        inner.graph.add_input("", Fact(_INT64, (row.rank,)))
        results.append(inner.Shape(row))


def _stack(op: Builder, row: Value, count: Value, flat: Value, shape: Value) -> Value:
    dims = [dim if isinstance(dim, int) else op.Gather(shape, k) for k, dim in enumerate(row.shape)]
    return op.Reshape(flat, op.dims(count, *dims), allowzero=1)


def _test(op: Builder, body: Graph, *, counts: bool) -> Graph:
    """The graph that says whether to go on. Its last input is the trip count, if the loop `counts`."""
    test = op.within(Graph("cond"))
    iteration, going, *rest = [test.graph.add_input("", value.fact.without_value()) for value in body.inputs]
    going = test.And(going, test.Less(iteration, rest[-1])) if counts else going
    test.graph.set_outputs([test.Reshape(going, [])])
    return test.graph
