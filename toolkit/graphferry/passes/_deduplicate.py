"""Merges constants that are known to be equal without reading any weights."""

import numpy as np

from graphferry.graph import Graph, Node, Tensor, Value, replace_node
from graphferry.graph._runtime_info import PRECISE
from graphferry.opset._facts.shapes import MAX_ELEMENTS


def deduplicate_constants(graph: Graph) -> None:
    """Keep the first of each set of equal constants, in each graph."""
    first: dict[object, Value] = {}
    for node in graph:
        if not node.is_constant:
            for subgraph in node.subgraphs if node.attributes else ():
                deduplicate_constants(subgraph)
        elif (tensor := (value := node.outputs[0]).fact.value) and not value.is_output:
            twin = first.setdefault(_identity(node, tensor), value)
            if twin is not value:
                replace_node(node, [twin])


def _identity(node: Node, tensor: Tensor) -> object:
    """Exporters and rules make thousands of equal axes, shapes and literals, so those go by their bytes."""
    is_index = tensor.type.is_integer and tensor.type.bits >= 32 and tensor.size <= MAX_ELEMENTS
    is_literal = tensor.size == 1 and tensor.type.is_float and PRECISE in node.rt_info
    if (is_index or is_literal) and isinstance(tensor.storage, np.ndarray):
        return tensor.type, tensor.shape, tensor.storage.tobytes()
    return tensor
