"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Dim, ElementType, Value
from graphferry.opset import Builder, known_dim, known_ints, normal_axis
from graphferry_ir._ops._rules import (
    INT64,
    Ints,
    IrRules,
    before_cast,
    chosen,
    converted,
    made_by,
    rearranged,
)

rules = IrRules()

_PADDINGS = {
    "explicit": "",
    "notset": "",
    "valid": "VALID",
    "same_upper": "SAME_UPPER",
    "same_lower": "SAME_LOWER",
}


def _window(
    x: Value,
    kernel: Sequence[Dim],
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    auto_pad: str = "explicit",
    **others: Any,
) -> dict[str, Any]:
    """ONNX's attributes for a sliding window. Padding is made explicit where the sizes allow."""
    if others:
        raise Unsupported(f"the attribute {min(others)} is not supported")
    count, mode = len(kernel), chosen("auto_pad", auto_pad, _PADDINGS)
    strides, dilations, none = strides or (1,) * count, dilations or (1,) * count, (0,) * count
    window = {"strides": strides, "dilations": dilations if set(dilations) != {1} else None}
    if not mode.startswith("SAME"):
        return window | {"pads": none * 2 if mode else (pads_begin or none) + (pads_end or none)}
    totals = []
    for size, width, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True):
        total = (width - 1) * dilation - ((size - 1) % stride if stride > 1 else 0)
        if not isinstance(total, int):
            return window | {"auto_pad": mode}
        totals.append(max(total, 0))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return window | {"pads": (*less, *more) if mode == "SAME_UPPER" else (*more, *less)}


def _ungrouped(op: Builder, w: Value) -> tuple[Value, int]:
    """The weights without their axis of groups, and the number of groups."""
    if not op.node.op_type.startswith("Group"):
        return w, 1
    shape = op.dims(-1, op.Shape(w, start=2))
    return rearranged(op, w, lambda w: op.Reshape(w, shape)), known_dim(w, 0)


@rules.reads("Add")
def add(op: Builder, a: Value, b: Value) -> Value:
    """A convolution takes its bias back. Without it, onnxruntime does not use its int8 kernels."""
    conv = made_by(a, "Conv")
    if conv is None or len(conv.inputs) > 2 or len(a.consumers) > 1 or a.is_output or not a.fact.shape:
        return op.Add(a, b)
    if not before_cast(b).fact.value or b.shape != (1, a.shape[1], *[1] * (a.rank - 2)):
        return op.Add(a, b)
    return op.Conv(*conv.inputs, rearranged(op, b, lambda b: op.Reshape(b, [-1])), **conv.attributes)


@rules.reads("Convolution", "GroupConvolution")
def convolution(op: Builder, x: Value, w: Value, **window: Any) -> Value:
    """Integers are convolved as floats, as on the CPU device."""
    (w, group), type = _ungrouped(op, w), ElementType.FLOAT if x.type.is_integer else x.type
    found = _window(x, w.shape[2:], **window)
    return op.cast(op.Conv(op.cast(x, type), op.cast(w, type), group=group, **found), x.type)


@rules.reads("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def transposed_convolution(
    op: Builder,
    x: Value,
    w: Value,
    size: Value | None = None,
    *,
    output_padding: Ints = (),
    auto_pad: str = "explicit",
    **window: Any,
) -> Value:
    """Only a stated size makes the automatic padding other than none."""
    w, group = _ungrouped(op, w)
    count, mode = w.rank - 2, chosen("auto_pad", auto_pad, _PADDINGS)
    found = _window(x, w.shape[2:], auto_pad="valid" if mode else "explicit", **window)
    extras = output_padding or (0,) * count
    if size is None:
        return op.ConvTranspose(x, w, group=group, output_padding=extras, **found)
    before, y = op.dims(found.pop("pads")[:count]), op.ConvTranspose(x, w, group=group, **found)
    excess = op.Sub(op.Shape(y, start=2), op.dims(size))
    if mode.startswith("SAME"):
        total = op.Max(op.Add(excess, extras), 0)
        before = op.Div(op.Add(total, int(mode == "SAME_UPPER")), 2)
    y = op.Pad(y, op.dims([0] * (count + 4), op.Max(op.Sub(before, excess), 0)))
    return op.Slice(y, before, op.Add(before, op.dims(size)), range(2, count + 2))


@rules.reads("DeformableConvolution")
def deformable_convolution(
    op: Builder,
    x: Value,
    offsets: Value,
    w: Value,
    mask: Value | None = None,
    *,
    group: int = 1,
    deformable_group: int = 1,
    bilinear_interpolation_pad: bool = False,
    **window: Any,
) -> Value:
    found = _window(x, w.shape[2:], **window)
    if not bilinear_interpolation_pad or "auto_pad" in found:
        raise Unsupported("ONNX's op needs bilinear_interpolation_pad, and padding that is known beforehand")
    return op.DeformConv(x, w, offsets, None, mask, group=group, offset_group=deformable_group, **found)


def _pool(x: Value, *, kernel: Ints, rounding_type: str = "floor", **window: Any) -> dict[str, Any]:
    """ONNX rounds up as "ceil_torch" does, which drops a last window that starts in the padding."""
    found = _window(x, kernel, **window)
    rounds_up = chosen("rounding_type", rounding_type, {"floor": False, "ceil": True, "ceil_torch": True})
    rounds_up = rounds_up and not window.get("auto_pad", "").startswith("same")
    found |= {"kernel_shape": kernel, "ceil_mode": int(rounds_up)}
    for k in range(len(kernel) if rounds_up and rounding_type == "ceil" else 0):
        if found["pads"][len(kernel) + k] + _overhang(x, k, found) >= _span(k, found):
            raise Unsupported("its last window may lie wholly in the padding, and ONNX has no such window")
    return found


def _span(k: int, pool: dict[str, Any]) -> int:
    return int((pool["kernel_shape"][k] - 1) * (pool["dilations"][k] if pool["dilations"] else 1) + 1)


def _overhang(x: Value, k: int, pool: dict[str, Any]) -> int:
    """How far, at most, rounding up takes the last window of a spatial axis past the padding."""
    size, stride, padding = x.shape[2 + k], pool["strides"][k], sum(pool["pads"][k :: len(pool["strides"])])
    return int((_span(k, pool) - size - padding) % stride if isinstance(size, int) else stride - 1)


@rules.reads("MaxPool")
def max_pool(
    op: Builder, x: Value, *, axis: int = 0, index_element_type: ElementType = INT64, **window: Any
) -> Sequence[Value]:
    """The indices count from the start of `axis`."""
    if not op.wants(1):
        return [op.MaxPool(x, **_pool(x, **window))]
    y, indices = op.many("MaxPool", 2, x, **_pool(x, **window))
    if axis := normal_axis(axis, x.rank):
        indices = op.Mod(indices, op.ReduceProd(op.Shape(x, start=axis), keepdims=0))
    return y, converted(op, indices, index_element_type)


@rules.reads("AvgPool")
def average_pool(op: Builder, x: Value, *, exclude_pad: bool, **window: Any) -> Value:
    """What a last window overhangs counts as padding, unlike in ONNX."""
    found = _pool(x, **window)
    if found["ceil_mode"] and not exclude_pad:
        pads, count = list(found["pads"]), len(found["strides"])
        for k in range(count):
            if (end := pads[count + k] + _overhang(x, k, found)) < _span(k, found):
                pads[count + k] = end
            else:  # That window is dropped.
                known_dim(x, 2 + k)
        found |= {"ceil_mode": 0, "pads": pads}
    edges, kernel = found.get("pads", ()), found["kernel_shape"]
    if not exclude_pad and any(edge >= size for edge, size in zip(edges, kernel * 2, strict=False)):
        x = op.Pad(x, [0, 0, *edges[: len(kernel)], 0, 0, *edges[len(kernel) :]])  # Too wide for onnxruntime.
        del found["pads"]
    return op.AveragePool(x, count_include_pad=int(not exclude_pad), **found)


@rules.reads("AdaptiveAvgPool")
def adaptive_average_pool(op: Builder, x: Value, size: Value) -> Value:
    """Along each axis in turn, the product with a matrix whose columns average one bin each."""
    if set(size.ints() or ()) == {1}:
        return op.GlobalAveragePool(x)
    for k in range(x.rank - 2):
        old, new = op.dim(x, 2), op.Gather(op.dims(size), k)
        places, bins = op.Unsqueeze(op.Range(0, old, 1), [1]), op.Range(0, new, 1)
        is_past_start = op.Greater(op.Mul(op.Add(places, 1), new), op.Mul(bins, old))
        is_before_end = op.Less(op.Mul(places, new), op.Mul(op.Add(bins, 1), old))
        members = op.Cast(op.And(is_past_start, is_before_end), to=x.type)
        rotated = op.Transpose(x, perm=[0, 1, *range(3, x.rank), 2])
        x = op.MatMul(rotated, op.Div(members, op.ReduceSum(members, [0])))
    return x


@rules.reads("AdaptiveMaxPool")
def adaptive_max_pool(
    op: Builder, x: Value, size: Value, *, index_element_type: ElementType = INT64
) -> Sequence[Value]:
    sizes = known_ints(size)
    if len(sizes) != x.rank - 2:
        raise InvalidModelError("it needs a size for each spatial axis")
    if set(sizes) == {1} and not op.wants(1):
        return [op.GlobalMaxPool(x)]
    if any(known_dim(x, 2 + k) % new for k, new in enumerate(sizes)):
        raise Unsupported("its bins must be equal in size")
    kernel = tuple(known_dim(x, 2 + k) // new for k, new in enumerate(sizes))
    return max_pool(op, x, axis=2, index_element_type=index_element_type, kernel=kernel, strides=kernel)
