"""Scan as a Loop, and the means to run a subgraph's nodes in another graph."""

from collections.abc import Sequence

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Graph, Value
from graphferry.graph._rewrite import inline
from graphferry.opset import Builder, OpRules, normal_axis
from graphferry.opset._builder import trial_facts
from graphferry.opset._facts.inference import infer_outputs

rules = OpRules()

_Ints = tuple[int, ...] | None


def run_body(op: Builder, body: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Add a copy of a subgraph's nodes that reads `arguments`, and return its results."""
    results, copies = inline(body, [op._own(value) for value in arguments], op.graph, op._before)
    op._created += copies
    for node in copies if op._ops else ():
        infer_outputs(node, op._ops, trial_facts, op._depth)  # type: ignore[arg-type]
    return results


def split_captures(op: Builder, operands: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    """The replaced node's own operands, and those that its subgraphs capture."""
    count = len(operands) - op.node.captures
    return operands[:count], operands[count:]


def move_first_axis(op: Builder, x: Value, axis: int) -> Value:
    """`x` with its first axis in another place."""
    if not axis:
        return x
    perm = list(range(1, x.rank))
    perm.insert(normal_axis(axis, x.rank), 0)
    return op.Transpose(x, perm=perm)


def _reverse(op: Builder, x: Value, axis: int) -> Value:
    return op.Slice(x, [-1], [-(2**63)], [axis], [-1])


@rules.decomposes("Loop")
def loop_that_never_runs(
    op: Builder, count: Value | None, condition: Value | None, *operands: Value, body: Graph
) -> list[Value]:
    if not any(limit and max(limit.ints() or [1]) <= 0 for limit in (count, condition)):
        raise Unsupported
    initial = split_captures(op, operands)[0]
    rows = [
        np.empty([0, *(dim if isinstance(dim, int) else 0 for dim in row.shape)], row.type.dtype)
        for row in body.outputs[1 + len(initial) :]
    ]
    return [*initial, *map(op.constant, rows)]


@rules.decomposes("Scan")
def scan(
    op: Builder,
    *operands: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: _Ints,
    scan_input_directions: _Ints,
    scan_output_axes: _Ints,
    scan_output_directions: _Ints,
) -> list[Value]:
    own, captured = split_captures(op, operands)
    initial, scanned = own[:-num_scan_inputs], list(own[-num_scan_inputs:])
    axes = scan_input_axes or (0,) * num_scan_inputs
    for k, backwards in enumerate(scan_input_directions or ()):
        if backwards:
            scanned[k] = _reverse(op, scanned[k], axes[k])

    def step(inner: Builder, iteration: Value, *state: Value) -> list[Value]:
        slices = [inner.Gather(x, iteration, axis=axis) for x, axis in zip(scanned, axes, strict=True)]
        return run_body(inner, body, [*state, *slices, *captured])

    results = list(op.loop(op.dim(scanned[0], axes[0]), initial, step))
    for k, backwards in enumerate(scan_output_directions or (), len(initial)):
        if backwards:
            results[k] = _reverse(op, results[k], 0)
    for k, axis in enumerate(scan_output_axes or (), len(initial)):
        results[k] = move_first_axis(op, results[k], axis)
    return results
