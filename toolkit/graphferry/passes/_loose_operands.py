"""Gives operands the shapes that ONNX asks for, where onnxruntime reads only their elements."""

from graphferry.graph import Value
from graphferry.opset import Builder
from graphferry.rewrite import Rewrites

rewrites = Rewrites()

# For each op, the position from which its operands are vectors, and the one at which they end.
_VECTORS = {
    **dict.fromkeys(["Compress", "Expand", "Pad", "Reshape", "Tile"], (1, 2)),
    "ConstantOfShape": (0, 1),
    "Resize": (1, 4),
}


@rewrites.replaces(lambda p: p.call(_VECTORS, ...))
def flatten_loose_vector(op: Builder) -> Value | None:
    """Expand(x, scalar)  ->  Expand(x, [scalar]), and likewise for a matrix of sizes, pads or scales."""
    node = op.node
    first, end = _VECTORS[node.op]
    loose = [x for x in node.inputs[first:end] if x and x.fact.shape is not None and x.rank != 1]
    if not loose:
        return None
    operands = [
        op.Reshape(x, [-1]) if x in loose and first <= k < end else x for k, x in enumerate(node.inputs)
    ]
    return op.call(node.op, *operands, **node.attributes)
