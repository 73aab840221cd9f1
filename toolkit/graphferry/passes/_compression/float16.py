"""Stores float32 weights as float16.

Each becomes a postponed cast, which a second cast widens again at run time. A large weight is judged by a
corner, and checked as it is written.
"""

from __future__ import annotations

import functools

import numpy as np

from graphferry.graph import ElementType, Graph, Node, Tensor, replace_value
from graphferry.graph._runtime_info import PRECISE, copy_runtime_info
from graphferry.opset import Builder, OpSet
from graphferry.opset._folding.lazy import map_ahead
from graphferry.opset._folding.policy import SMALL
from graphferry.passes._compression.magnitudes import Magnitudes, bounded, judge
from graphferry.passes._fold import fold_node
from graphferry.rewrite._context import CompressedWeight, PassContext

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
    checked: dict[Tensor, Tensor] = {}
    done, total = 0, sum(tensor.nbytes for tensor in large)
    look = functools.partial(judge, floor=_SMALLEST_NORMAL, thorough=context.thorough)
    for tensor, seen in zip(large, map_ahead(look, large), strict=True):
        if _survives(seen):
            checked[tensor] = tensor if seen.is_complete else bounded(tensor, _COARSE)
        context.progress("compressing", done := done + tensor.nbytes, total)
    chosen = [(node, t) for node, t in candidates if t in checked or _small_survives(t)]
    names = {tensor: node.outputs[0].name for node, tensor in chosen}
    for node, tensor in chosen:
        narrow_constant(node, checked.get(tensor, tensor), ElementType.FLOAT16, context.ops)
        context.count(COMPRESSED)
    for tensor, name in names.items():
        context.weights.append(CompressedWeight(name, "", "float16", 0, tensor.nbytes, tensor.nbytes // 2))
    for _ in floats[len(chosen) :]:
        context.count(KEPT)
    return bool(chosen)


def _survives(seen: Magnitudes) -> bool:
    """Whether the largest magnitude lies where float16 has its full precision. Infinity and NaN survive."""
    return seen.peak == 0 or _SMALLEST_NORMAL <= seen.peak <= _COARSE


def _small_survives(tensor: Tensor) -> bool:
    """In a short vector each element may be a channel's whole scale, so none may vanish."""
    if not 1 < tensor.size <= SMALL:
        return False
    array = tensor.numpy()
    is_in_range = _survives(judge(Tensor.of(array), _SMALLEST_NORMAL, thorough=True))
    return is_in_range and bool(np.count_nonzero(array.astype(np.float16)) == np.count_nonzero(array))


def narrow_constant(node: Node, tensor: Tensor, type: ElementType, ops: OpSet) -> None:
    """Replace a constant by `tensor` as a narrower type, which is widened at run time."""
    assert node.graph is not None
    weight = node.outputs[0]
    op = Builder(node.graph, ops, before=node)
    narrow = op.Cast(op.constant(tensor), to=type)
    wide = op.decompress(narrow, ElementType.FLOAT)
    assert narrow.node is not None
    assert wide.node is not None
    narrow.node.name, wide.node.name = f"{node.name}_compressed", node.name
    copy_runtime_info(node, [narrow.node, wide.node])
    replace_value(weight, wide)
    node.graph.remove(node)
    fold_node(narrow.node)
