"""If and Loop. Captures stay the last operands, and the exporter hands them through a While."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.graph import ElementType, Expr, Fact, Graph, Value
from graphferry.opset import Builder
from graphferry_ge._format import SCAN_OUTPUT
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
    """A While whose state is the iteration, the condition, the carried values, and buffers of rows."""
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
    count = count and op.Reshape(op.cast(count, _INT64), [])
    is_counted = count is not None and all(x.ints() == (1,) for x in (body.outputs[0], state[1]))
    outside = {dim: (x, axis) for x in operands for axis, dim in enumerate(x.fact.shape or ())}
    sized = []
    for row in rows:
        dims = [d if isinstance(d, int) else op.dim(*outside[d]) if d in outside else None for d in row.shape]
        sized.append(is_sized := is_counted and None not in dims and row.type is not ElementType.STRING)
        state.append(_buffer(ge, row, op.Max(count, 0) if is_sized else 0, *(dim or 0 for dim in dims)))
        loose = (dim if isinstance(dim, int) else Expr.unknown() for dim in (None, *row.shape))
        fact = state[-1].fact if is_sized else Fact(row.type, tuple(loose))
        buffer = body.add_input("", fact.without_value())
        room = buffer if is_sized else _with_room(inner, buffer, iteration, row)
        results.append(_stored(Ge(inner, "ge", ge.options), room, iteration, row))
    body.inputs += captures
    if count:
        captured.append(count)
        body.add_input("", Fact(_INT64, ()))
    body.set_outputs(results)
    facts = [value.fact.without_value() for value in body.inputs[: len(state)]]
    test = _test(op, body, counts=count is not None)
    finals = list(_emit(ge, "While", facts, state + captured, len(captured), cond=test, body=body))
    return finals[2 : 2 + carried] + [
        buffer if is_sized else op.Slice(buffer, [0], op.dims(finals[0]))
        for buffer, is_sized in zip(finals[2 + carried :], sized, strict=True)
    ]


def _buffer(ge: Ge, row: Value, *dims: int | Value) -> Value:
    """Room for rows. TensorMove makes a copy that the loop may write to."""
    zero = np.full((), "" if row.type is ElementType.STRING else 0, row.type.dtype)
    zeros = ge.op.Expand(ge.op.constant(zero, row.type), ge.op.dims(*dims))
    return zeros if zeros.shape[0] == 0 else ge.TensorMove(zeros, out=zeros.fact)


def _with_room(op: Builder, buffer: Value, index: Value, row: Value) -> Value:
    """The buffer, more than doubled if it is full, so that all the copies together take linear time."""
    grown, same = op.within(Graph("full")), Graph("roomy")
    old, latest = (grown.graph.add_input("", x.fact.without_value()) for x in (buffer, row))
    same.set_outputs([same.add_input("", x.fact.without_value()) for x in (buffer, row)][:1])
    if row.fact.static_shape is None:  # Only the first row shows what shape the empty buffer has.
        old = grown.Reshape(old, grown.dims(grown.dim(old, 0), grown.Shape(latest)), allowzero=1)
    grown.graph.set_outputs([grown.Concat(old, old, grown.Unsqueeze(latest, [0]), axis=0)])
    is_full = op.GreaterOrEqual(index, op.dim(buffer, 0))
    return op.many("If", 1, is_full, buffer, row, captures=2, then_branch=grown.graph, else_branch=same)[0]


def _stored(ge: Ge, buffer: Value, index: Value, row: Value) -> Value:
    """The buffer with a row written. ScatterNdUpdate works in place, where other scatters copy it all."""
    operands = buffer, ge.op.Reshape(index, [1, 1]), ge.op.Unsqueeze(row, [0])
    scatter = "TensorScatterUpdate" if row.type is ElementType.STRING else "ScatterNdUpdate"
    return ge.call(scatter, *operands, out=buffer.fact, **{SCAN_OUTPUT: True})


def _test(op: Builder, body: Graph, *, counts: bool) -> Graph:
    """The graph that says whether to go on. Its last input is the trip count, if the loop `counts`."""
    test = op.within(Graph("cond"))
    iteration, going, *rest = [test.graph.add_input("", value.fact.without_value()) for value in body.inputs]
    going = test.And(going, test.Less(iteration, rest[-1])) if counts else going
    test.graph.set_outputs([test.Reshape(going, [])])
    return test.graph
