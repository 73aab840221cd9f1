"""Reductions of constants of any size, evaluated piece by piece."""

import math
from collections.abc import Callable

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, Node, Tensor, _boxes
from graphferry.graph._boxes import Box
from graphferry.graph._tensor import PIECE_ELEMENTS
from graphferry.opset import OpRules, Steps

rules = OpRules()


def _same(x: Array) -> Array:
    return x


# What is done to each element, how two are joined, and what is done to the total.
_IN_PIECES: dict[str, tuple[Callable[[Array], Array], np.ufunc, Callable[[Array], Array]]] = {
    "ReduceL1": (np.abs, np.add, _same),
    "ReduceL2": (np.square, np.add, np.sqrt),
    "ReduceMax": (_same, np.maximum, _same),
    "ReduceMean": (_same, np.add, _same),
    "ReduceMin": (_same, np.minimum, _same),
    "ReduceProd": (_same, np.multiply, _same),
    "ReduceSum": (_same, np.add, _same),
    "ReduceSumSquare": (np.square, np.add, _same),
}


@rules.pieces(*_IN_PIECES)
def reduce_in_pieces(
    box: Box, x: Tensor, axes: Tensor | None = None, *, keepdims: int, noop_with_empty_axes: int, node: Node
) -> Steps:
    """Each piece of the operand is reduced by itself, and joined to its part of the total."""
    if not x.size or (not x.type.is_float and node.op in ("ReduceL2", "ReduceMean")):
        raise Unsupported("the input is empty, or its result would not be whole")
    before, join, after = _IN_PIECES[node.op]
    listed = {axis % len(x.shape) for axis in axes.numpy().reshape(-1).tolist()} if axes else set()
    reduced = tuple(listed if listed or noop_with_empty_axes else range(len(x.shape)))
    kept = iter(r for axis, r in enumerate(box) if not keepdims or axis not in reduced)
    source = tuple(range(dim) if axis in reduced else next(kept) for axis, dim in enumerate(x.shape))
    shape = [1 if axis in reduced else len(r) for axis, r in enumerate(source)]
    total = np.empty(shape, np.float64 if x.type.is_float else x.type.dtype)
    for part in _boxes.partition(source, PIECE_ELEMENTS):
        piece = yield x, part
        place = tuple(slice(r.start - s.start, r.stop - s.start) for r, s in zip(part, source, strict=True))
        share = total[(*(slice(None) if k in reduced else s for k, s in enumerate(place)), ...)]
        with np.errstate(all="ignore"):
            piece = piece.astype(np.float32) if x.type.is_float and x.type.bits < 32 else piece
            result = join.reduce(before(piece), reduced, keepdims=True)
            share[...] = join(share, result) if any(part[axis].start for axis in reduced) else result
    count = math.prod(x.shape[axis] for axis in reduced)
    return after(total / count if node.op == "ReduceMean" else total).reshape(_boxes.extent(box))
