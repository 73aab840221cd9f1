"""Resizes by scales that the CPU device gets wrong for some run-time sizes."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Expr, Value, bounds
from graphferry.opset import Lowerings, Target, normal_axes
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

kept_size = Workaround(
    "resize-skips-kept-size", "`Interpolate` ignores a scale, such as 1.1, that leaves a size as it is."
)

_PASSING = ("Broadcast", "Concat", "Convert", "Gather", "Reshape", "Slice", "Unsqueeze")


@lowers("Resize")
@kept_size.lowering
def sample_by_gathers(
    ir: Target,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: Any,
) -> Sequence[Value | None] | None:
    if scales is None or scales.fact.shape == (0,) or x.fact.shape is None:
        return None
    if (factors := scales.array()) is None:
        return None if _is_ratio(scales) else ir.decomposed()
    for axis, scale in zip(
        normal_axes(attributes.get("axes") or range(x.rank), x.rank), factors.flat, strict=True
    ):
        size = x.shape[axis]  # An axis of size 1 gives the same whatever the scale.
        if isinstance(size, Expr) and 0 < max(bounds(size)[0], 2) * (scale - 1) < 1:
            return ir.decomposed()
    return None


def _is_ratio(scales: Value, depth: int = 4) -> bool:
    """Whether they are new sizes divided by old ones, as older exporters write. A kept size then has 1."""
    node = scales.node
    if node is None or node.op_type not in _PASSING or not depth:
        return scales.fact.value is not None or (node is not None and node.op_type == "Divide")
    operands = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    return all(x and _is_ratio(x, depth - 1) for x in operands)
