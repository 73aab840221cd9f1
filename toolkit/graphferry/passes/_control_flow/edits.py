"""Edits to the operands and results of nodes that own subgraphs."""

from collections.abc import Sequence

from graphferry.graph import Graph, Node, Value, copy_runtime_info
from graphferry.graph._graph import append_input
from graphferry.opset import Builder, OpSet


def capture(node: Node, value: Value) -> list[Value]:
    """Pass one more value to a node's subgraphs. Returns it as each of them sees it."""
    append_input(node, value)
    node.captures += 1
    return [subgraph.add_input("", value.fact) for subgraph in node.subgraphs]


def at_start(graph: Graph, ops: OpSet) -> Builder:
    """A builder whose nodes come before all others."""
    return Builder(graph, ops, next(iter(graph), None))


def like(op: Builder, node: Node, outputs: int, operands: Sequence[Value | None]) -> tuple[Value, ...]:
    """Add a node with the op, subgraphs and captures of another, and other operands of its own."""
    captured = node.inputs[len(node.inputs) - node.captures :]
    return op.many(node.op, outputs, *operands, *captured, captures=node.captures, **node.attributes)


def name_after(node: Node, op: Builder) -> None:
    """Give what a builder has added the name and the runtime info of the node that it serves."""
    for new in op._created:
        new.name = f"{node.name}/{new.op_type}"
    copy_runtime_info(node, op._created)
