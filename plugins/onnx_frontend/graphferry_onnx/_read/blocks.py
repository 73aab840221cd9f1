"""Finds the size of the blocks of channels in a model that onnxruntime saved for one processor.

The file does not state it. It is 8 or 16, and shows only where channels had to be padded.
"""

from graphferry.graph import Graph, Node, Value

NCHWC = "com.microsoft.nchwc"


def mark_blocks(graph: Graph, given: int) -> None:
    """Give each op on blocks their size, or 0 if that stays unknown, and undo the views of the blocks."""
    widths: dict[Value, int | None] = {}  # The blocked values, with their channels if those are plain.
    sizes, nodes = {8, 16}, []
    for node in graph.walk():
        x = node.inputs[0] if node.inputs else None
        if node.domain == NCHWC:
            nodes.append(node)
            sizes &= _possible_sizes(node, widths)
            if node.op_type != "ReorderOutput":
                widths[node.outputs[0]] = (_weights(node) or [None])[0]
            if node.op_type == "Conv":
                node.attributes["is_blocked"] = int(x in widths)
        elif x in widths and node.outputs:
            widths[node.outputs[0]] = None
            if node.op == "Reshape":  # It shows the blocks as a fifth axis, for one op to broadcast over.
                shape = (node.inputs[-1] and node.inputs[-1].ints()) or ()
                sizes &= set(shape[4:]) or sizes
                node.op_type, node.attributes = "Identity", {}
                node.set_inputs([x])
    for node in nodes:
        node.attributes["block"] = given or (min(sizes) if len(sizes) == 1 else 0)


def _weights(node: Node) -> tuple[int, ...]:
    weights = node.inputs[1] if node.op_type == "Conv" and len(node.inputs) > 1 else None
    shape = weights.fact.static_shape if weights else None
    return shape if shape and len(shape) == 4 else ()


def _possible_sizes(node: Node, widths: dict[Value, int | None]) -> set[int]:
    x, channels = node.inputs[0] if node.inputs else None, node.attributes.get("channels")
    if isinstance(channels, int) and x and (width := widths.get(x)):
        return {size for size in (8, 16) if channels + -channels % size == width}
    if not (shape := _weights(node)):
        return {8, 16}
    if x not in widths:  # Only fewer channels than a block are read as they are.
        return {size for size in (8, 16) if shape[0] % size == 0 and shape[1] < size}
    return {size for size in (8, 16) if shape[0] % size == 0 and (shape[1] == 1 or shape[1] % size == 0)}
