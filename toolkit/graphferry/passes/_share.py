"""Merges equal axes, indices and shapes, of which exporters and lowerings make thousands."""

import numpy as np

from graphferry.graph import Graph, Value, replace_node
from graphferry.opset._shapes import MAX_ELEMENTS


def share_small_integers(graph: Graph) -> None:
    """Keep the first of each set of equal small integer constants, in each graph."""
    first: dict[tuple[object, ...], Value] = {}
    for node in graph:
        if not node.is_constant:
            for subgraph in node.subgraphs if node.attributes else ():
                share_small_integers(subgraph)
            continue
        value = node.outputs[0]
        tensor = value.fact.value
        if not tensor or tensor.type.bits < 32 or not tensor.type.is_integer or tensor.size > MAX_ELEMENTS:
            continue
        if isinstance(tensor.storage, np.ndarray) and not value.is_output:
            twin = first.setdefault((tensor.type, tensor.shape, tensor.storage.tobytes()), value)
            if twin is not value:
                replace_node(node, [twin])
