"""Lets a matrix product read its weights transposed, where that spares computing or storing them.

A language model's output layer is often its embedding table transposed: behind a Transpose, or stored a
second time. Both targets transpose an operand for free, so the product reads the table as it is.
"""

import numpy as np

from graphferry.graph import Graph, Node, Tensor, _boxes
from graphferry.graph._tensor import PIECE_ELEMENTS
from graphferry.opset import Builder, OpSet
from graphferry.opset._folding.lazy import Computed, map_ahead
from graphferry.passes._prune import prune

_TILE = 128
_WORTHWHILE = 1 << 16  # Elements. Searching among smaller matrices would cost more than it saves.


def tie_weights(graph: Graph, ops: OpSet) -> None:
    """Rewrite MatMul(x, transposed table) as Gemm(x, table, transB=1), in a simplified graph."""
    products: list[tuple[Node, Tensor]] = []
    tables: dict[tuple[object, ...], dict[Tensor, None]] = {}
    for node in graph.walk():
        if node.op == "MatMul" and (weight := _matrix(node, 1)):
            products.append((node, weight))
        elif node.op == "Gather" and (table := _matrix(node, 0)):
            tables.setdefault((table.type, table.shape[::-1]), {})[table] = None
    originals = {
        weight: _original(weight, list(tables.get((weight.type, weight.shape), ())))
        for weight in dict.fromkeys(weight for _, weight in products)
    }
    for node, weight in products:
        if original := originals[weight]:
            op = Builder._replacing(node, ops)
            product = op.Gemm(node.inputs[0], original, transB=1)
            op.commit([product], [v.node for v in node.inputs[1:] if v and v.node])
    if any(originals.values()):
        prune(graph)


def _matrix(node: Node, operand: int) -> Tensor | None:
    value = node.inputs[operand]
    tensor = value and value.fact.value
    return (
        tensor
        if tensor and len(tensor.shape) == 2 and tensor.size >= _WORTHWHILE and tensor.type.is_float
        else None
    )


def _original(weight: Tensor, tables: list[Tensor]) -> Tensor | None:
    if isinstance(weight.storage, Computed):
        return weight.storage.transposes()
    return next((table for table in tables if _is_transpose(weight, table)), None)


def _is_transpose(a: Tensor, b: Tensor) -> bool:
    """Compare a corner, and only then all the bits. Bands of the taller one keep the reads long."""
    tall, wide = (a, b) if a.shape[0] >= a.shape[1] else (b, a)

    def agree(box: _boxes.Box) -> bool:
        bits = f"u{tall.type.dtype.itemsize}"
        rows, columns = tall.read(box).view(bits), wide.read(box[::-1]).view(bits)
        tiles = (slice(start, start + _TILE) for start in range(0, len(rows), _TILE))
        return all(np.array_equal(rows[tile].T, columns[:, tile]) for tile in tiles)

    corner = tuple(range(min(dim, 8)) for dim in tall.shape)
    return agree(corner) and all(
        map_ahead(agree, _boxes.partition(_boxes.whole(tall.shape), 2 * PIECE_ELEMENTS))
    )
