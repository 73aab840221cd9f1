"""Takes apart ports that stack caches on axes before the batch: keys on values, or layer on layer."""

from collections.abc import Collection

from graphferry.graph import Fact, Graph, Node, Value, replace_value
from graphferry.opset import Builder, OpSet, normal_axis
from graphferry.passes._prune import prune

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_MAX_PARTS = 1024


def unstack_ports(graph: Graph, ops: OpSet, kept: Collection[str]) -> None:
    """Give each part of a stack a port of its own, named NAME/INDEX. Ports named in `kept` stay whole."""
    for stack in graph.inputs:  # The loop reaches the parts too, which may be stacks themselves.
        if stack.name not in kept and _is_stack(stack) and not _is_extended(stack):
            _unstack_input(Builder(graph, ops, next(iter(graph), None)), stack)
    pending, outputs = list(zip(graph.output_names, graph.outputs, strict=True))[::-1], {}
    while pending:
        name, y = pending.pop()
        if parts := name not in kept and _stacked_parts(y):
            pending += [(f"{name}/{k}", part) for k, part in enumerate(parts)][::-1]
        else:
            outputs[name] = y
    graph.set_outputs(outputs.values(), outputs)
    prune(graph)


def _is_stack(x: Value) -> bool:
    shape = x.fact.shape or ()
    return len(shape) > 4 and x.type.is_float and isinstance(shape[0], int) and 0 < shape[0] <= _MAX_PARTS


def _is_extended(x: Value) -> bool:
    return any(node.op == "Concat" for node in x.consumers)


def _unstack_input(op: Builder, stack: Value) -> None:
    fact, count = Fact(stack.type, stack.shape[1:]), int(stack.shape[0])  # type: ignore[arg-type]
    parts = [op.graph.add_input(f"{stack.name}/{k}", fact) for k in range(count)]
    for node in list(stack.consumers):
        for y, index in _picks(node, count):
            if y.rank == stack.rank:
                _replace_slab(op, y, parts[index])
            else:
                replace_value(y, parts[index])
    replace_value(stack, op.Concat(*(op.Unsqueeze(part, [0]) for part in parts), axis=0))


def _picks(node: Node, count: int) -> list[tuple[Value, int]]:
    """The results of a reader of a stack that are one of its parts, each with the index of that part."""
    stack, y = node.inputs[0], node.outputs[0]
    numbers = [x and x.ints() for x in node.inputs[1:]]
    if not stack or not _is_stack(stack) or any(x.fact.shape is None for x in node.outputs):
        return []
    if node.op == "Split" and normal_axis(node.attributes["axis"], stack.rank) == 0:
        return [(x, x.index) for x in node.outputs] if all(x.shape[0] == 1 for x in node.outputs) else []
    is_gather = node.op == "Gather" and normal_axis(node.attributes["axis"], stack.rank) == 0
    is_slice = node.op == "Slice" and numbers[2:3] == [(0,)] and y.shape[0] == 1
    first = numbers[0] if is_gather or is_slice else None
    return [(y, first[0])] if first and len(first) == 1 and -count <= first[0] < count else []


def _replace_slab(op: Builder, slab: Value, part: Value) -> None:
    """Replace a value that is a part with a first axis of one element, and whatever drops that axis."""
    for node in list(slab.consumers):
        if node.op in _RESHAPES and node.outputs[0].fact.shape == slab.shape[1:]:
            replace_value(node.outputs[0], part)
    replace_value(slab, op.Unsqueeze(part, [0]))


def _stacked_parts(y: Value) -> list[Value]:
    """The values that `y` stacks along a new first axis, if it does."""
    if not _is_stack(y) or not y.node or y.node.op != "Concat" or len(y.node.inputs) != y.shape[0]:
        return []
    parts = []
    for slab in y.node.inputs:
        part = slab.node.inputs[0] if slab and slab.node and slab.node.op in _RESHAPES else None
        if not slab or not part or slab.fact.shape != (1, *(part.fact.shape or ())):
            return []
        parts.append(part)
    return parts
