"""Turns what the facts have proved into a smaller graph. No large weight is read."""

from collections.abc import Callable

from graphferry.graph import (
    Expr,
    Graph,
    Node,
    Tensor,
    Value,
    bounds,
    constant_node,
    copy_runtime_info,
    replace_node,
    replace_output_update_name,
    replace_value,
)
from graphferry.graph._rewrite import inline
from graphferry.graph._tensor import Lazy
from graphferry.opset import OpSet, infer_facts
from graphferry.opset._facts.control import taken_branch
from graphferry.opset._folding.lazy import DEFERRED, deferred_node
from graphferry.passes import _dequantize_axes, _loose_operands, _uniform
from graphferry.passes._prune import prune
from graphferry.rewrite import Rewrites

_REWRITES = Rewrites(_loose_operands.rewrites, _dequantize_axes.rewrites, _uniform.rewrites)


def simplify(graph: Graph, ops: OpSet, count: Callable[[str], None] = lambda name: None) -> None:
    """Prune, infer facts and fold."""
    prune(graph)
    infer_facts(graph, ops)
    _REWRITES._apply(graph, ops, count)
    fold(graph)
    prune(graph)


def separate_symbols(graph: Graph) -> None:
    """Make each free axis of the inputs a symbol of its own, under the same name.

    Exporters give one name to axes that differ at run time, such as the lengths of a decoder's tokens
    and of its mask. What is written must not rest on their being equal.
    """
    for value in graph.inputs:
        if value.fact.shape:
            value.fact = value.fact._replace(shape=tuple(_apart(dim) for dim in value.fact.shape))


def _apart(dim: int | Expr) -> int | Expr:
    if isinstance(dim, int) or "" in dim.symbols:
        return dim
    low, high = bounds(dim)
    return Expr.symbol(dim.name or str(dim), int(max(low, 0)), high, distinct=True)


def fold(graph: Graph) -> None:
    """Rewrite a graph whose facts are inferred.

    1. An If whose condition is known becomes the branch that it takes.
    2. A node whose value is known becomes a Constant, or a postponed node if the value is lazy.
    3. A node that changes nothing is bypassed.
    4. A constant that a subgraph captures moves into it.
    """
    for original in graph:
        pending = [original]
        while pending:
            node = pending.pop()
            created = fold_node(node)
            if created is not None:
                pending += reversed(created)
            elif node.attributes:
                for subgraph in node.subgraphs:
                    sink_constants(node, subgraph)
                    fold(subgraph)


def fold_node(node: Node) -> list[Node] | None:
    """Apply rules 1 to 3 to one node. Returns the nodes that replace it, or None if it stays."""
    op, graph = node.op, node.graph
    if op in ("Constant", DEFERRED) or graph is None:
        return None
    if op == "If" and (branch := taken_branch(node)):
        captured = [value for value in node.inputs[1:] if value]
        results, copies = inline(branch, captured, graph, node)
        for copy in copies:
            copy_runtime_info([copy, node], copy)
        replace_node(node, results)
        return copies
    for value in node.outputs:
        if value.fact.value is None and value._uses:
            break
    else:
        made = [(t := v.fact.value) and graph.insert(holder(t), node) for v in node.outputs]
        sources = dict.fromkeys(v.node for v in node.inputs if v and v.node and v.node.is_constant)
        replace_node(node, [n and n.outputs[0] for n in made], [n for n in made if n], list(sources))
        return []
    if op in _CHANGES_NOTHING and (x := node.inputs[0]) and _CHANGES_NOTHING[op](node, x, node.outputs[0]):
        if replace_output_update_name(node.outputs[0], x):
            graph.remove(node)
        else:
            replace_node(node, [x])
        return []
    return None


def sink_constants(node: Node, subgraph: Graph) -> None:
    """Apply rule 4, so that rules find a constant operand beside its consumer."""
    for k in range(-node.captures, 0):
        outer, inner = node.inputs[k], subgraph.inputs[k]
        if outer and outer.fact.value and inner.is_used:
            constant = subgraph.insert(holder(outer.fact.value), next(iter(subgraph), None))
            constant.name = outer.name
            copy_runtime_info([outer.node] if outer.node else [], constant)
            replace_value(inner, constant.outputs[0])


def holder(tensor: Tensor) -> Node:
    """A node with no inputs whose value is a tensor."""
    return deferred_node(tensor) if isinstance(tensor.storage, Lazy) else constant_node(tensor)


def _same_shape(node: Node, x: Value, y: Value) -> bool:
    return x.fact.shape is not None and x.fact.shape == y.fact.shape


def _whole_slice(node: Node, x: Value, y: Value) -> bool:
    steps = node.inputs[4].ints() if len(node.inputs) > 4 and node.inputs[4] else (1,)
    return _same_shape(node, x, y) and steps is not None and all(step == 1 for step in steps)


def _same_order(node: Node, x: Value, y: Value) -> bool:
    perm = node.attributes.get("perm")
    return bool(perm) and list(perm or ()) == sorted(perm or ())


_CHANGES_NOTHING: dict[str, Callable[[Node, Value, Value], bool]] = {
    "Cast": lambda node, x, y: x.fact.type is y.fact.type and not (y.type.is_float and y.type.bits == 8),
    "Concat": lambda node, x, y: len(node.inputs) == 1,
    "Expand": _same_shape,
    "Flatten": _same_shape,
    "Identity": lambda node, x, y: True,
    "Reshape": _same_shape,
    "Slice": _whole_slice,
    "Squeeze": _same_shape,
    "Tile": _same_shape,
    "Transpose": _same_order,
}
