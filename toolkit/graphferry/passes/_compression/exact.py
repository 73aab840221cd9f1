"""Stores matrices in 16 bits where that changes none of their elements.

Language models are published in bfloat16 or float16, and exporters widen them. Decoding is bound by how
many bytes of weights it reads.
"""

from __future__ import annotations

from itertools import chain

import numpy as np

from graphferry.graph import Array, ElementType, Model, Node, Tensor
from graphferry.opset._folding.lazy import map_ahead
from graphferry.opset._folding.policy import SMALL
from graphferry.passes._compression.float16 import narrow_constant
from graphferry.rewrite._context import PassContext

_READERS = ("Gather", "MatMul")
_CORNER = 64


def narrow_exactly(model: Model, context: PassContext) -> bool:
    """Narrow each float32 matrix that only products and look-ups read, if a 16-bit type holds it."""
    matrices = {node: tensor for node in model.graph if (tensor := _matrix(node))}
    types, done, total = [], 0, sum(tensor.nbytes for tensor in matrices.values())
    for (node, tensor), type in zip(matrices.items(), map_ahead(_exact_type, matrices.values()), strict=True):
        if type:
            narrow_constant(node, tensor, type, context.ops)
            types.append(str(type))
        context.progress("compressing", done := done + tensor.nbytes, total)
    if types:
        context.note(
            f"{len(types)} weights lose nothing as {' or '.join(sorted(set(types)))}, and are stored so"
        )
    return bool(types)


def _matrix(node: Node) -> Tensor | None:
    tensor = node.outputs[0].fact.value if node.is_constant else None
    if not tensor or tensor.type is not ElementType.FLOAT or len(tensor.shape) != 2 or tensor.size <= SMALL:
        return None
    is_weight = all(reader.op_type in _READERS for reader in node.outputs[0].consumers)
    return tensor if is_weight and tensor.is_piecewise else None


def _exact_type(tensor: Tensor) -> ElementType | None:
    """The 16-bit type that holds every element. A corner rules out most matrices that have none."""
    corner = tensor.read(tuple(range(min(dim, _CORNER)) for dim in tensor.shape))
    for type, holds in (ElementType.BFLOAT16, _is_bfloat16), (ElementType.FLOAT16, _is_float16):
        if all(map(holds, chain([corner], tensor.pieces()))):
            return type
    return None


def _is_bfloat16(array: Array) -> bool:
    return not np.bitwise_or.reduce(array.view(np.uint32), axis=None) & 0xFFFF


def _is_float16(array: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(np.float16), array)
