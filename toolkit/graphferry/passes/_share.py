"""Merges constants that are known to be equal without reading any weights."""

import numpy as np

from graphferry.graph import Graph, Tensor, Value, replace_node
from graphferry.opset._shapes import MAX_ELEMENTS


def share_constants(graph: Graph) -> None:
    """Keep the first of each set of equal constants, in each graph."""
    first: dict[object, Value] = {}
    for node in graph:
        if not node.is_constant:
            for subgraph in node.subgraphs if node.attributes else ():
                share_constants(subgraph)
        elif (tensor := (value := node.outputs[0]).fact.value) and not value.is_output:
            twin = first.setdefault(_identity(tensor), value)
            if twin is not value:
                replace_node(node, [twin])


def _identity(tensor: Tensor) -> object:
    """Exporters and lowerings make thousands of equal axes and shapes, so those go by their bytes."""
    is_index = tensor.type.is_integer and tensor.type.bits >= 32 and tensor.size <= MAX_ELEMENTS
    if is_index and isinstance(tensor.storage, np.ndarray):
        return tensor.type, tensor.shape, tensor.storage.tobytes()
    return tensor
