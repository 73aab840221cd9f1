"""Stores float32 weights as float16.

Each becomes a postponed cast, which a second cast widens again at run time. To decide, every weight is
read once, a piece at a time.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphferry.graph import Array, ElementType, Graph, Node, Tensor, replace_value
from graphferry.graph._runtime_info import PRECISE, copy_runtime_info
from graphferry.opset import Builder, OpSet
from graphferry.opset._folding.lazy import map_ahead
from graphferry.opset._folding.policy import SMALL
from graphferry.passes._fold import fold_node

if TYPE_CHECKING:
    from graphferry.plugin import PassContext

_COARSE = 2048.0  # Above this float16 skips whole numbers, and above 65504 it overflows.
_NEGLIGIBLE = 0.05  # Small filters and biases cause most of the error, so up to this share they stay.
_SMALLEST_NORMAL = 2.0**-14
COMPRESSED, KEPT = "compress-to-float16", "keep-float32"


def compress(graph: Graph, context: PassContext) -> bool:
    """Compress the constants that are not marked precise and survive the rounding."""
    floats = [node for node in graph.walk() if node.is_constant and node.outputs[0].type is ElementType.FLOAT]
    candidates = [
        (node, t) for node in floats if PRECISE not in node.rt_info and (t := node.outputs[0].fact.value)
    ]
    large = list(dict.fromkeys(tensor for _, tensor in candidates if tensor.size > SMALL))
    if sum(t.size for _, t in candidates if t.size <= SMALL) < _NEGLIGIBLE * sum(t.size for t in large):
        candidates = [(node, tensor) for node, tensor in candidates if tensor.size > SMALL]
    verdicts, done, total = {}, 0, sum(tensor.nbytes for tensor in large)
    for tensor, verdict in zip(large, map_ahead(_survives, large), strict=True):
        verdicts[tensor] = verdict
        context.progress("compressing", done := done + tensor.nbytes, total)
    chosen = [
        node for node, t in candidates if (verdicts[t] if t in verdicts else _small_survives(t.numpy()))
    ]
    for node in chosen:
        _narrow(node, context.ops)
        context.count(COMPRESSED)
    for _ in floats[len(chosen) :]:
        context.count(KEPT)
    return bool(chosen)


def _survives(tensor: Tensor) -> bool:
    """Whether the largest magnitude lies where float16 has its full precision."""
    peak = 0.0
    for piece in tensor.pieces():
        peak = max(peak, _peak(piece))
        if peak > _COARSE:
            return False
    return peak == 0 or peak >= _SMALLEST_NORMAL


def _peak(piece: Array) -> float:
    peak = max(float(piece.max()), -float(piece.min()))
    if np.isfinite(peak):
        return peak
    return float(np.abs(piece[np.isfinite(piece)]).max(initial=0))  # Infinity and NaN survive as they are.


def _small_survives(array: Array) -> bool:
    """In a short vector each element may be a channel's whole scale, so none may vanish."""
    if array.size <= 1 or not _survives(Tensor.of(array)):
        return False
    return bool(np.count_nonzero(array.astype(np.float16)) == np.count_nonzero(array))


def _narrow(node: Node, ops: OpSet) -> None:
    assert node.graph is not None
    weight = node.outputs[0]
    op = Builder(node.graph, ops, before=node)
    narrow = op.Cast(op.constant(weight.fact.value), to=ElementType.FLOAT16)
    wide = op.decompress(narrow, ElementType.FLOAT)
    assert narrow.node is not None
    assert wide.node is not None
    narrow.node.name, wide.node.name = f"{node.name}_compressed", node.name
    copy_runtime_info(node, [narrow.node, wide.node])
    replace_value(weight, wide)
    node.graph.remove(node)
    fold_node(narrow.node)
