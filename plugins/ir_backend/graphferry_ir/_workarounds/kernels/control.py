"""Where the runtime loses or overwrites what If and Loop hand on."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Graph, Value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings.control import emit_loop, if_, loop_control, never_breaks
from graphferry_ir._workarounds._workaround import Workaround, flag_from, unforeseen

lowers = Lowerings()

freed_result = Workaround(
    "if-result-freed", "A dynamic result of `If` is freed while it is needed, for a larger tensor's sake."
)
shared_memory = Workaround(
    "loop-state-overwritten",
    "A `Loop` that hands on another of its operands overwrites it first, or does not load.",
)
unchanged_state = Workaround(
    "loop-state-renamed", "A value that a `Loop` hands on unchanged takes the name of the first one away."
)
unread_state = Workaround(
    "loop-state-dropped", "A carried value that the body never reads is lost after no iterations."
)
fixed_state = Workaround(
    "loop-state-keeps-first-shape", "A carried value cannot change its shape unless its last value is used."
)
checked_placeholder = Workaround(
    "idle-branch-checked",
    "An `If` in a `Loop` does not load unless both branches fit the first carried values.",
)
stale_rows = Workaround(
    "idle-loop-repeats-rows", "After no iterations, a `Loop` gives the rows of its last run."
)
reserved_rows = Workaround(
    "loop-reserves-all-rows",
    "A `Loop` that may break sets memory aside for as many rows as its count allows.",
    devices=("CPU",),
)

_VIEWS = frozenset(
    "Cast Expand Flatten Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze".split()
)
_AFFORDABLE = 1 << 24  # The most elements of rows for which memory may be set aside.
_FREE_DIM = 1 << 10  # The size that is assumed for that.


@lowers("If")
@freed_result.lowering
def keep_results(ir: Target, condition: Value, *captured: Value, **branches: Graph) -> list[Value] | None:
    if not any(y.is_used and _free_axes(y) for y in ir.node.outputs):
        return None
    return [_kept_alive(ir, y) for y in if_(ir, condition, *captured, **branches)]


@lowers("Loop")
def guarded_loop(
    ir: Target, count: Value | None, condition: Value | None, *operands: Value, body: Graph
) -> list[Value]:
    """Lower a Loop with each of this module's remedies that it needs."""
    op, carried, outputs = ir.op, len(operands) - ir.node.captures, ir.node.outputs
    count, runs = loop_control(op, count, condition)
    body = body.copy()
    changing = [k for k in range(carried) if body.inputs[2 + k].fact.shape != operands[k].fact.shape]
    unread = {k for k in range(carried) if not body.inputs[2 + k].is_used}
    _copy_handed_on(ir, body, carried)
    if count and not never_breaks(body) and _is_too_much(count, body, carried) and reserved_rows.applies(ir):
        _break_at_count(op.within(body), count)
        operands = (*operands, count)
        count = None
    results = list(emit_loop(ir, count, runs, _with_open_sizes(ir, operands, body, changing), body, carried))
    places = {dim: (x, axis) for x in operands for axis, dim in enumerate(x.fact.shape or ())}
    for k in [] if runs.ints() else [y.index for y in outputs if y.is_used]:
        if k in unread and unread_state.applies(ir):
            results[k] = _either(op, runs, results[k], operands[k])
        elif k >= carried and outputs[k].fact.shape and stale_rows.applies(ir):
            results[k] = _either(op, runs, results[k], _no_rows(op, results[k], places))
    if (lost := [results[k] for k in changing if not outputs[k].is_used]) and fixed_state.applies(ir):
        flag = flag_from(op, *lost)
        return [op.Where(flag, y, y) if old.is_used else y for old, y in zip(outputs, results, strict=True)]
    return results


@lowers("Loop")
def without_dead_results(
    ir: Target, count: Value | None, condition: Value | None, *operands: Value, body: Graph
) -> list[Value | None]:
    """Drop the rows and carried values that nothing depends on, so that the runtime finds none to drop."""
    outputs, carried = ir.node.outputs, len(operands) - ir.node.captures
    used = {y.index for y in outputs if y.is_used}
    unchanged = {k for k in used if k < carried and body.inputs[2 + k] is _origin(body.outputs[1 + k])}
    given = {k: operands[k] for k in unchanged} if unchanged and unchanged_state.applies(ir) else {}
    used -= given.keys()
    needed = _needed(body, carried, used)
    kept = [k for k in range(len(outputs)) if k in used or (k < carried and body.inputs[2 + k] in needed)]
    if not given and len(kept) in (0, len(outputs)):
        raise Unsupported
    if used:
        live = count, condition, *(operands[k] for k in kept if k < carried), *operands[carried:]
        smaller = _reduced(body, carried, kept)
        made = ir.op.many("Loop", len(kept), *live, body=smaller, captures=ir.node.captures)
        given = dict(zip(kept, made, strict=True)) | given
    return [given.get(k) for k in range(len(outputs))]


def _reduced(body: Graph, carried: int, kept: Sequence[int]) -> Graph:
    """A copy of a body for only some of its loop's results."""
    body = body.copy()
    body.set_outputs([body.outputs[0], *(body.outputs[1 + k] for k in kept)])
    for node in reversed(body):
        if not any(y.is_used for y in node.outputs):
            body.remove(node)
    body.inputs[2 : 2 + carried] = [body.inputs[2 + k] for k in kept if k < carried]
    return body


def _free_axes(x: Value) -> list[int]:
    return [axis for axis, dim in enumerate(x.fact.shape or ()) if not isinstance(dim, int) and x.type.bits]


def _kept_alive(ir: Target, y: Value) -> Value:
    """The device does keep what is read by a layer whose shape depends on data: here, a slice of all."""
    if not (axes := _free_axes(y)[:1]):
        return y
    end = ir.Gather(ir.ShapeOf(y, output_type="i64", out=ElementType.INT64), axes, 0, batch_dims=0)
    return ir.Slice(y, [0], end, [1], axes, out=y.fact)


def _with_open_sizes(ir: Target, operands: Sequence[Value], body: Graph, changing: list[int]) -> list[Value]:
    """Hide the first sizes of the changing states that an If reads. Those of an empty one cannot be."""
    op, firsts = ir.op, list(operands)
    for k in changing:
        state, sizes = body.inputs[2 + k], firsts[k].fact.shape or [0]
        can_hide = 0 not in sizes and state.fact.shape and state.type.bits
        is_checked = any(reader.op == "If" for reader in state.consumers)
        is_needed = can_hide and is_checked and checked_placeholder.applies(ir)
        if is_needed and (shape := unforeseen(op, op.Shape(firsts[k]))):
            firsts[k] = ir.Reshape(firsts[k], shape, special_zero=False, out=state.fact)
    return firsts


def _copy_handed_on(ir: Target, body: Graph, carried: int) -> None:
    """A Select that the runtime cannot foresee is a copy that it does not optimise away."""
    op, results = ir.op.within(body), list(body.outputs)
    for k in range(1, 1 + carried):
        source = _viewed(value := results[k])
        if source.node is None and source is not body.inputs[1 + k] and shared_memory.applies(ir):
            results[k] = op.Where(op.GreaterOrEqual(op.Reshape(body.inputs[0], []), 0), value, value)
    body.set_outputs(results)


def _viewed(value: Value) -> Value:
    """The value whose memory the runtime may use for this one.

    Many ops vanish when they change nothing, such as a Pad of no width, so any op of one variable counts.
    """
    while node := (value := _origin(value)).node:
        variables = [x for x in node.inputs[: 1 if node.op in _VIEWS else None] if x and not x.fact.value]
        if len(variables) != 1:
            break
        value = variables[0]
    return value


def _origin(value: Value) -> Value:
    """The same value, from before the loops that hand it on unchanged."""
    while (loop := value.node) and loop.op in ("Loop", "Scan"):
        body, flags = loop.attributes["body"], int(loop.op == "Loop")  # The count and the condition.
        k = 2 * flags + value.index
        is_carried = k < len(loop.inputs) - loop.captures - loop.attributes.get("num_scan_inputs", 0)
        first = loop.inputs[k] if is_carried else None
        if first is None or _origin(body.outputs[k - flags]) is not body.inputs[k]:
            break
        value = first
    return value


def _needed(body: Graph, carried: int, results: Iterable[int]) -> set[Value]:
    """The values of a body that its condition and some of the loop's results depend on."""
    following = dict(zip(body.inputs[2 : 2 + carried], body.outputs[1:], strict=False))
    pending, needed = [body.outputs[0], *(body.outputs[1 + k] for k in results)], set[Value]()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += filter(None, value.node.inputs if value.node else [following.get(value)])
    return needed


def _is_too_much(count: Value, body: Graph, carried: int) -> bool:
    shapes = (row.fact.shape or () for row in body.outputs[1 + carried :])
    size = sum(math.prod(dim if isinstance(dim, int) else _FREE_DIM for dim in shape) for shape in shapes)
    return size * max(count.ints() or [_AFFORDABLE + 1]) > _AFFORDABLE


def _break_at_count(op: Builder, count: Value) -> None:
    body = op.graph
    is_short = op.Less(op.Add(body.inputs[0], 1), body.add_input("", count.fact))
    body.set_outputs([op.And(body.outputs[0], is_short), *body.outputs[1:]])


def _no_rows(op: Builder, rows: Value, places: Mapping[Dim, tuple[Value, int]]) -> Value:
    """An empty stack of such rows. `places` says which operand has a dim, and where."""
    dims = (d if isinstance(d, int) else op.dim(*places[d]) if d in places else 0 for d in rows.shape[1:])
    return op.Expand(op.constant(np.zeros((), rows.type.dtype)), op.dims(0, *dims))


def _either(op: Builder, condition: Value, *choices: Value) -> Value:
    branches: dict[str, Any] = {"then_branch": Graph(), "else_branch": Graph()}
    for k, branch in enumerate(branches.values()):
        branch.set_outputs([[branch.add_input("", value.fact) for value in choices][k]])
    return op.call("If", condition, *choices, captures=len(choices), **branches)
