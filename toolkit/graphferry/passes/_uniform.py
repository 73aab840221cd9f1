"""Removes choices that a uniform operand has already made."""

from graphferry.graph import Graph, Node, Value, replace_node


def bypass_uniform(graph: Graph) -> None:
    """Replace a Where whose condition is uniform, an And with all true and an Or with all false.

    The operand that stands in must provably have the result's shape, so no broadcast is lost.
    """
    for node in graph:
        if node.op_type in ("And", "Or", "Where") and not node.domain and not node.is_constant:
            chosen, shape = _chosen(node), node.outputs[0].fact.shape
            if chosen and shape is not None and chosen.fact.shape == shape:
                replace_node(node, [chosen])
        elif node.attributes:
            for subgraph in node.subgraphs:
                bypass_uniform(subgraph)


def _chosen(node: Node) -> Value | None:
    if node.op_type == "Where":
        condition, then, otherwise = node.inputs
        holds = condition and condition.fact.uniform
        return None if holds is None else then if holds else otherwise
    for neutral, other in node.inputs, node.inputs[::-1]:
        if neutral and neutral.fact.uniform == (node.op_type == "And"):
            return other
    return None
