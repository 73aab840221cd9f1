"""The edits that rewrites are made of. Each carries names and runtime info along."""

from collections.abc import Sequence

from graphferry.errors import InvalidModelError
from graphferry.graph._graph import Graph, Node, Value, copy_node, replace_input
from graphferry.graph._runtime_info import copy_runtime_info

_MAX_NAMES = 16  # Keeps the bypassing of a long chain linear. An output's name is kept by its graph.


def replace_value(old: Value, new: Value) -> None:
    """Move every consumer of `old` to `new`, which gains its names and runtime info."""
    if old is new:
        return
    for consumer in list(old._uses):
        if consumer is not new.node:
            replace_input(consumer, old, new)
    if not old._uses and old.node is not None:
        new.names, old.names = (new.names + old.names)[:_MAX_NAMES], ()
    if old._rt_info:
        copy_runtime_info([new, old], new)


def replace_output_update_name(old: Value, new: Value) -> bool:
    """Bypass the producer of `old` in favour of `new`, and say whether that was done.

    When `old` is an output of the graph, the producer of `new` takes over the node's name. That is
    refused, with nothing changed, if `new` is an input or already an output, or if either node has
    several outputs. The bypassed node stays until it is pruned.
    """
    if old.is_output:
        if not old.node or not new.node or new.is_output or len(old.node.outputs + new.node.outputs) > 2:
            return False
        new.node.name = old.node.name
    replace_value(old, new)
    if old.node and new.node:
        copy_runtime_info([new.node, old.node], new.node)
    return True


def replace_node(
    node: Node, results: Sequence[Value | None], created: Sequence[Node] = (), absorbed: Sequence[Node] = ()
) -> None:
    """Remove a node, and let `results` stand for its outputs.

    `created` are the new nodes, already in the graph. They get the runtime info of `node` and of the
    `absorbed` nodes whose work they take over too, and the producer of the first result gets its name.
    """
    if node.graph is None:
        raise InvalidModelError(f"{node} is not in a graph")
    for old in node.outputs:
        if old._uses and (old.index >= len(results) or results[old.index] is None):
            raise InvalidModelError(f"nothing replaces output {old.index} of {node}")
    heir = None
    for result in results:
        if result is not None:
            heir = result.node
            break
    for new in created:
        if not new.name:
            new.name = node.name if new is heir else f"{node.name}/{new.op_type}"
    if created:
        copy_runtime_info([*absorbed, node], created)
    if heir and heir not in created:
        copy_runtime_info([heir, node], heir)
    for old, result in zip(node.outputs, results, strict=False):
        if result is not None:
            replace_value(old, result)
    node.graph.remove(node)


def inline(
    body: Graph, arguments: Sequence[Value], graph: Graph, before: Node | None = None
) -> tuple[list[Value], list[Node]]:
    """Copy the nodes of `body` into `graph`, reading `arguments`. Returns its results and the copies."""
    value_map = dict(zip(body.inputs, arguments, strict=True))
    copies = [graph.insert(copy_node(node, value_map), before) for node in body]
    return [value_map[value] for value in body.outputs], copies
