"""Constants that many layers read.

As it works out shapes, the runtime copies a constant's runtime info to all its readers, again and
again. With a thousand readers and as many source names, loading takes minutes.
"""

from graphferry.graph import Graph, Node, constant_node

_SMALL = 64


def is_shared(node: Node) -> bool:
    """Whether a node is a constant with several readers. Its source names are then left out."""
    return node.is_constant and len(node.outputs[0].consumers) > 1


def unshare_constants(graph: Graph) -> None:
    """Give each reader of a small constant a layer of its own. Their bytes are still stored once."""
    for node in list(filter(is_shared, graph.walk())):
        value = node.outputs[0]
        if node.graph and (tensor := value.fact.value) and tensor.size <= _SMALL:
            for reader in list(value.consumers)[1:]:
                own = node.graph.insert(constant_node(tensor), reader).outputs[0]
                reader.set_inputs([own if x is value else x for x in reader.inputs])
