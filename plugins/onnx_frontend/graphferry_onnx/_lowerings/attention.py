"""Attention, in the forms that onnxruntime runs."""

from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_onnx._lowerings.standard import Results, standard

lowers = Lowerings()


@lowers("Attention")
def attention(onnx: Target, q: Value, *rest: Value | None, **attributes: Any) -> Results:
    """onnxruntime wants a row of the mask for each query."""
    k, v, mask, *caches = (*rest, None)
    if not mask or mask.fact.shape is None or q.fact.shape is None:
        return standard(onnx)
    if mask.rank > 1 and (mask.shape[-2] != 1 or q.shape[-2] == 1):
        return standard(onnx)
    op = onnx.op
    rows = op.Expand(mask, op.dims(op.dim(q, -2), 1))
    return op.many("Attention", len(onnx.node.outputs), q, k, v, rows, *caches[:-1], **attributes)


@lowers("graphferry.DotProductAttention")
def dot_product(
    onnx: Target, q: Value, k: Value, v: Value, bias: Value | None = None, *, scale: float, causal: int
) -> Value:
    """Attention raises the opset to 23, so it is written only on request."""
    if not onnx.options["fuse_attention"] or 0 < onnx.options["opset"] < 23:
        raise Unsupported
    op = onnx.op
    if bias and bias.shape[-1:] in ((), (1,)):  # Attention would take it for a mask that is too short.
        bias = op.Expand(bias, op.dims(op.dim(k, 2)))
    return op.Attention(q, k, v, bias, scale=scale, is_causal=causal)
