"""Resizes that the runtime gets wrong."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Value, bounds
from graphferry.opset import Lowerings, Target, normal_axes
from graphferry_ir._workarounds._workaround import Workaround

lowers = Lowerings()

kept_size = Workaround(
    "resize-skips-kept-size", "`Interpolate` ignores a scale, such as 1.1, that leaves a size as it is."
)
folded = Workaround(
    "resize-of-constant-fails",
    "A linear `Interpolate` of a constant does not load, unless it takes a whole image.",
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
        # An axis of size 1 gives the same whatever the scale.
        if 0 < max(bounds(x.shape[axis])[0], 2) * (scale - 1) < 1:
            return ir.decomposed()
    return None


@lowers("Resize")
@folded.lowering
def resize_constant(
    ir: Target, x: Value, *operands: Value | None, **attributes: Any
) -> Sequence[Value | None] | None:
    if x.fact.value is None or attributes["mode"] != "linear":
        return None
    axes = normal_axes(attributes.get("axes") or range(x.rank), x.rank)
    return ir.decomposed() if x.rank == 3 or sum(axis > 1 for axis in axes) < x.rank - 2 else None


def _is_ratio(scales: Value, depth: int = 4) -> bool:
    """Whether they are new sizes divided by old ones, as older exporters write. A kept size then has 1."""
    node = scales.node
    if node is None or node.op_type not in _PASSING or not depth:
        return scales.fact.value is not None or (node is not None and node.op_type == "Divide")
    operands = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    return all(x and _is_ratio(x, depth - 1) for x in operands)
