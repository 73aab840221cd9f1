"""Strided pools as onnxruntime runs them: a window that overhangs its whole axis still gives one result.

By ONNX's formula that result would be empty. Models from Paddle rely on it.
"""

from typing import Any

from graphferry.graph import Value, bounds
from graphferry.opset import Builder, OpRules
from graphferry_onnx._read.lifting import LEGACY

rules = OpRules()

# A free axis is taken to be no shorter. Allowing for 1 would slow every network that halves its images.
_SHORTEST_FREE_AXIS = 2


@rules.decomposes(*(f"{LEGACY}.{kind}Pool" for kind in ("Average", "Lp", "Max")), at_once=True, defaults={})
def pool(op: Builder, x: Value, *, count_overhang: int = 0, **attributes: Any) -> tuple[Value, ...]:
    def emit(x: Value, **changes: Any) -> tuple[Value, ...]:
        return op.many(op.node.op_type, len(op.node.outputs), x, **attributes | changes)

    plain = emit(x)  # It checks the attributes.
    kernel, strides = attributes["kernel_shape"], attributes["strides"]
    count, is_valid = len(kernel), attributes.get("auto_pad") == "VALID"
    pads = (not is_valid and attributes.get("pads")) or (0,) * (2 * count)
    dilations = attributes.get("dilations") or (1,) * count
    overhangs, counts = [0] * count, {}
    for k, size in enumerate(x.shape[2:]):
        needed = (kernel[k] - 1) * dilations[k] + 1 - pads[k] - pads[count + k]
        shortest = size if isinstance(size, int) else max(int(bounds(size)[0]), _SHORTEST_FREE_AXIS)
        shortest = max(shortest, needed - strides[k] + 1)
        if shortest < needed and shortest <= bounds(size)[1]:
            overhangs[k] = needed - shortest
            if not isinstance(size, int):
                counts[k + 2] = op.Add(op.Div(op.Max(op.Sub(op.dim(x, k + 2), needed), 0), strides[k]), 1)
    if not any(overhangs):
        return plain
    if attributes.get("count_include_pad") and not count_overhang:
        x, pads = op.Pad(x, [0, 0, *pads[:count], 0, 0, *pads[count:]]), (0,) * (2 * count)
        attributes["count_include_pad"] = 0
    ends = [end + overhang for end, overhang in zip(pads[count:], overhangs, strict=True)]
    results = emit(x, auto_pad=None, pads=[*pads[:count], *ends])
    if counts:  # On a longer axis, the padding adds a window that the source lacks.
        return tuple(op.Slice(y, [0] * len(counts), [*counts.values()], [*counts]) for y in results)
    return results
