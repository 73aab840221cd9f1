"""Lets a matrix product read its weights transposed, where that spares computing or storing them.

A language model's output layer is often its embedding table transposed: behind a Transpose, or stored a
second time. Runtimes transpose an operand for free, so the product reads the table as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from graphferry.graph import Array, Model, Tensor, Value, _boxes
from graphferry.graph._tensor import PIECE_ELEMENTS
from graphferry.opset import Builder
from graphferry.opset._folding.lazy import Computed, map_ahead
from graphferry.passes._prune import prune
from graphferry.rewrite import Rewrites
from graphferry.rewrite._context import PassContext

_TILE = 128
_CANDIDATES = 4  # Of tables that begin alike, only so many are compared with a weight.
_WORTHWHILE = 1 << 16  # Elements. Searching among smaller matrices would cost more than it saves.


def tie_weights(model: Model, context: PassContext, *, only_tables: bool = False) -> bool:
    """Rewrite MatMul(x, transposed table) as Gemm(x, table, transB=1), where x may have any rank.

    With `only_tables`, a Transpose is left to folding unless a Gather reads its operand too.
    """
    tables: dict[Tensor, None] = {}
    is_worthwhile = False
    for node in model.graph.walk():
        if node.op == "Gather" and (table := _large_matrix(node.inputs[0])):
            tables[table] = None
        elif node.op == "MatMul" and (_large_matrix(w := node.inputs[-1]) or _untransposed_codes(w)):
            is_worthwhile = True
    rewrites, transposes = Rewrites(), Transposes(tables)

    @functools.cache
    def original(weight: Tensor) -> Tensor | None:
        found = transposes.find(weight)
        return found if found in tables or not only_tables else None

    @rewrites.replaces(lambda p, x, weight: p.MatMul(x, weight))
    def read_weights_transposed(op: Builder, x: Value, weight: Value) -> Value | None:
        table = (tensor := _large_matrix(weight)) and original(tensor)
        return table and op.Gemm(x, table, transB=1)

    @rewrites.replaces(lambda p, x, weight: p.MatMul(x, p.bind(weight, p.DequantizeLinear(...))))
    def read_codes_transposed(op: Builder, x: Value, weight: Value) -> Value | None:
        if only_tables or not weight.node or not (codes := _untransposed_codes(weight)):
            return None
        parameters = [v and (op.Transpose(v) if v.rank == 2 else v) for v in weight.node.inputs[1:]]
        attributes = {**weight.node.attributes, "axis": (weight.node.attributes["axis"] + 1) % 2}
        return op.Gemm(x, op.DequantizeLinear(codes, *parameters, **attributes), transB=1)

    if is_worthwhile and rewrites(model, context):
        prune(model.graph)
    return False  # The graph is still simplified.


def _large_matrix(value: Value | None) -> Tensor | None:
    tensor = value and value.fact.value
    is_large = tensor and len(tensor.shape) == 2 and tensor.size >= _WORTHWHILE and tensor.type.is_float
    return tensor if is_large else None


def _untransposed_codes(weight: Value | None) -> Tensor | None:
    """The packed codes whose transpose a weight dequantizes. Moving those would mean unpacking them."""
    node = weight and weight.node
    if not weight or not node or node.op != "DequantizeLinear" or len(weight.consumers) != 1:
        return None
    codes = node.inputs[0] and node.inputs[0].fact.value
    return Transposes(()).find(codes) if codes and codes.type.bits < 8 and codes.size >= _WORTHWHILE else None


class Transposes:
    """Finds the matrix of which a weight is the transpose: its operand, or one of some tables."""

    def __init__(self, tables: Iterable[Tensor]) -> None:
        self._by_form: dict[object, list[Tensor]] = {}
        self._by_corner: dict[object, dict[bytes, list[Tensor]]] = {}
        for table in tables:
            self._by_form.setdefault((table.type, table.shape[::-1]), []).append(table)

    def fits(self, weight: Tensor) -> bool:
        """Whether any table has the type and the shape of its transpose."""
        return (weight.type, weight.shape) in self._by_form

    def find(self, weight: Tensor) -> Tensor | None:
        if isinstance(weight.storage, Computed):
            return weight.storage.transposes(weight)
        if not self.fits(weight):
            return None
        if (form := (weight.type, weight.shape)) not in self._by_corner:
            self._by_corner[form] = {}
            for table in self._by_form[form]:
                self._by_corner[form].setdefault(_corner(table).T.tobytes(), []).append(table)
        alike = self._by_corner[form].get(_corner(weight).tobytes(), [])[:_CANDIDATES]
        return next((table for table in alike if _is_transpose(weight, table)), None)


def _corner(matrix: Tensor) -> Array:
    return matrix.read(tuple(range(min(dim, 8)) for dim in matrix.shape))


def _is_transpose(a: Tensor, b: Tensor) -> bool:
    """Compare all the bits. Bands of the taller one keep the reads long."""
    tall, wide = (a, b) if a.shape[0] >= a.shape[1] else (b, a)

    def agree(box: _boxes.Box) -> bool:
        bits = f"u{tall.type.dtype.itemsize}"
        rows, columns = tall.read(box).view(bits), wide.read(box[::-1]).view(bits)
        tiles = (slice(start, start + _TILE) for start in range(0, len(rows), _TILE))
        return all(np.array_equal(rows[tile].T, columns[:, tile]) for tile in tiles)

    return all(map_ahead(agree, _boxes.partition(_boxes.whole(tall.shape), 2 * PIECE_ELEMENTS)))
