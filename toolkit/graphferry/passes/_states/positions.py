"""Makes a decoder that counts positions from its cache or its mask read them from `position_ids`.

The source's own nodes stay. They are run for one sequence that spans the positions in use, which is a
single row while decoding, and each token looks up its row. A plain count needs no such table.
"""

import functools
from collections.abc import Iterator, Set

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Graph, Node, Value
from graphferry.graph._graph import copy_node
from graphferry.opset import Builder, OpSet
from graphferry.opset._apply import infer_node
from graphferry.passes._states.ports import LENGTH, Ports
from graphferry.passes._states.probes import Prober, Sizes

_BROADCASTS = ("Add", "Div", "Mul", "Sub")


def _uses_of_past(graph: Graph, needed: Set[Value], prober: Prober) -> Iterator[tuple[Node, Value]]:
    """Where what was counted meets the tokens, masks of attention aside."""
    for node in graph:
        if not needed.isdisjoint(node.outputs) and not prober.independent.issuperset(node.outputs):
            operands = node.inputs[:3] if node.op == "Attention" else node.inputs
            yield from ((node, x) for x in dict.fromkeys(operands) if x and x in prober.counts_past)


def read_positions(graph: Graph, needed: Set[Value], ports: Ports, ops: OpSet) -> str:
    """Rewire each value that is a function of a token's position.

    If something else depends on the past too, this names it, and rewires nothing.
    """
    prober = Prober(graph, ports, ops)
    look_up = functools.cache(lambda value: _look_up(graph, value, prober, ports, ops))
    edits: list[tuple[Node, Value, Value]] = []
    for node, value in list(_uses_of_past(graph, needed, prober)):
        try:
            if value.shape[:1] == (ports.batch,):
                reader, source = _earliest(node, value, prober, ports)
                edits.append((reader, source, look_up(source)))
                continue
            y, table = node.outputs[0], look_up(value)
            if node.op not in _BROADCASTS or y.shape[:1] != (ports.batch,) or table.rank > y.rank:
                raise Unsupported("it has no axis for the batch")
            axes = list(range(1, 1 + y.rank - table.rank))
            edits.append((node, value, Builder(graph, ops, node).Unsqueeze(table, axes) if axes else table))
        except (Unsupported, InvalidModelError):
            return f"{node} depends on the length of the sequence"
    for node, old, new in edits:
        node.set_inputs([new if x is old else x for x in node.inputs])
    return ""


def _earliest(reader: Node, value: Value, prober: Prober, ports: Ports) -> tuple[Node, Value]:
    """The earliest value that alone carries the count and has a row for each token, and its reader."""
    while node := value.node:
        counted = [x for x in dict.fromkeys(node.inputs) if x and x in prober.counts_past]
        shape = counted[0].fact.shape if len(counted) == 1 else None
        if not shape or shape[0] != ports.batch or shape.count(LENGTH) != 1 or node.op.startswith("Reduce"):
            break
        reader, value = node, counted[0]
    return reader, value


def _look_up(graph: Graph, value: Value, prober: Prober, ports: Ports, ops: OpSet) -> Value:
    """The value that each token's position gives, with the batch as its first axis."""
    if _is_position(value, prober, ports):
        return Builder(graph, ops, next(iter(graph))).cast(ports.positions, value.type)
    axis = _length_axis(value, prober)
    nodes = prober.nodes(value)
    op = Builder(graph, ops, graph.after(nodes[-1]) if nodes else None)
    first, end = (
        op.ReduceMin(ports.positions, keepdims=0),
        op.Add(op.ReduceMax(ports.positions, keepdims=0), 1),
    )
    span = op.Unsqueeze(op.Range(first, end, 1), [0])
    twins = {
        ports.tokens: span,
        ports.positions: span,
        ports.mask: op.Expand(op.constant(1), op.dims(1, end)),
    }
    for node in nodes:
        copy = op._add(copy_node(node, twins))
        infer_node(copy, ops)
        for result in copy.outputs:
            result.names = ()
    rows = op.Gather(twins[value], op.Sub(ports.positions, first), axis=axis)
    if axis == 0:
        return rows
    # The table's own first axis has one element, and the batch takes its place.
    rows = op.Transpose(rows, perm=[axis, *range(axis), *range(axis + 1, value.rank + 1)])
    return op.Squeeze(rows, [1])


def _is_position(value: Value, prober: Prober, ports: Ports) -> bool:
    if value.fact.shape != ports.positions.shape or not value.type.is_integer:
        return False
    return prober.always(value, lambda array, sizes: array == sizes.positions)


def _length_axis(value: Value, prober: Prober) -> int:
    """The axis along the tokens, once each row is shown to depend on its position alone."""
    shape = prober.compute(value, Sizes(1, 0, 1)).shape
    longer = prober.compute(value, Sizes(1, 1, 2)).shape
    axes = [axis for axis, (a, b) in enumerate(zip(shape, longer, strict=True)) if a != b]
    if len(axes) != 1 or longer[axes[0]] != 2 or shape[0] != 1:
        raise Unsupported("it has no row for each token")

    def fit(array: Array, sizes: Sizes) -> Array:
        if array.shape[axes[0]] != sizes.length:
            raise ValueError("it is cut short")
        return array

    for sizes, array in prober.samples(value, fit):
        for row in {0, sizes.length // 2, sizes.length - 1}:
            alone = prober.compute(value, Sizes(1, sizes.past + row, 1))
            if not np.allclose(np.take(array, [row], axes[0]), alone, rtol=0, atol=1e-6):
                raise Unsupported("a row depends on more than its position")
    return axes[0]
