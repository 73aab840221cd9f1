"""The pass that puts fusion barriers into a lowered graph."""

from collections.abc import Mapping
from typing import Any

from graphferry.graph import Model, Node, Value, copy_runtime_info, replace_value
from graphferry.plugin import PassContext
from graphferry_ir._workarounds._workaround import (
    Separator,
    Workaround,
    barrier_op,
    check_skipped,
    workarounds,
)


def insert_barriers(model: Model, context: PassContext) -> bool:
    """Ask each work-around about each layer, producers first. The graph stays lowered."""
    check_skipped(context.options)
    rules: dict[str, list[tuple[Workaround, Separator]]] = {}
    present = {""} | {node.op_type for node in model.graph.walk()}
    for workaround in workarounds("fusions").values():
        is_on = workaround.needs in present and workaround.is_on(context.options)
        for op_type, rule in workaround.separators if is_on else ():
            rules.setdefault(op_type, []).append((workaround, rule))
    for node in model.graph.walk():
        for workaround, rule in rules.get(node.op_type, ()):
            for value in list(rule(node.outputs[0], *node.inputs)):
                if workaround.is_due(node, context.options) and _separate(node, value, context.options):
                    context.count(workaround.name)
    return False


def _separate(node: Node, value: Value, options: Mapping[str, Any]) -> bool:
    """Put a barrier between a node and an operand, or behind any other value, unless there is one."""
    graph, is_result = value.graph, value not in node.inputs
    assert graph is not None
    neighbours = value.consumers if is_result else [value.node]
    if not (is_result and value.is_output) and all(_is_barrier(other, options) for other in neighbours):
        return False
    attributes = {"auto_broadcast": "numpy"}
    barrier = Node(
        barrier_op(value.type, options), [value, value], attributes, domain="ir", name=f"{node.name}/barrier"
    )
    separated = barrier.outputs[0]
    separated.fact = value.fact.without_value()
    if is_result:
        graph.insert(barrier, graph.after(value.node) if value.node else next(iter(graph)))
        replace_value(value, separated)
    else:
        graph.insert(barrier, node)
        node.set_inputs([separated if x is value else x for x in node.inputs])
    copy_runtime_info(node, barrier)
    return True


def _is_barrier(node: Node | None, options: Mapping[str, Any]) -> bool:
    if node is None or len(node.inputs) != 2 or (x := node.inputs[0]) is None:
        return False
    return x is node.inputs[1] and node.op_type == barrier_op(x.type, options)
