"""Removes what no output depends on."""

from graphferry.graph import Graph, Node


def prune(graph: Graph) -> None:
    """Remove unused nodes and captures. A model's inputs stay, since callers still pass them."""
    for node in reversed(graph):
        for value in node.outputs:
            if value._uses:
                break
        else:
            graph.remove(node)
            continue
        if node.attributes and (subgraphs := node.subgraphs):
            for subgraph in subgraphs:
                prune(subgraph)
            _drop_unused_captures(node, subgraphs)


def _drop_unused_captures(node: Node, subgraphs: list[Graph]) -> None:
    count = node.captures
    kept = [k for k in range(-count, 0) if any(subgraph.inputs[k].is_used for subgraph in subgraphs)]
    if len(kept) < count:
        for subgraph in subgraphs:
            subgraph.inputs[-count:] = [subgraph.inputs[k] for k in kept]
        node.set_inputs([*node.inputs[:-count], *(node.inputs[k] for k in kept)])
        node.captures = len(kept)
