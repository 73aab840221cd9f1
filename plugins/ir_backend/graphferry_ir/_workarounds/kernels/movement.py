"""Ops that repeat, pad or reorder elements, in forms that the CPU device gets wrong."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Expr, Value, bounds
from graphferry.opset import Lowerings, Target, known_elements, pad_then_crop, reachable_limit
from graphferry_ir._lowerings.indexing import pad
from graphferry_ir._lowerings.movement import range_
from graphferry_ir._workarounds._workaround import Workaround, unforeseen

lowers = Lowerings()

dynamic_repeats = Workaround(
    "tile-unwritten", "`Tile` leaves its result unwritten for some run-time repeats."
)
single_channel = Workaround("tile-misplaces-channel", "`Tile` misplaces the copies of one dynamic channel.")
huge_bound = Workaround(
    "space-to-depth-bound", "`SpaceToDepth` gives a dynamic side a huge bound, which later ops overflow."
)
backward_bound = Workaround(
    "backward-slice-bound", "A backward `Slice` in steps of 2 or more gives a free dim such a bound too."
)
shrinking_slice = Workaround(
    "slice-bounds-reversed", "A `Slice` that gets shorter as its free dim grows is given impossible bounds."
)
rounded_fill = Workaround("pad-rounds-fill", "`Pad` rounds an integer fill to float32.")
negative_pad = Workaround(
    "pad-crops-too-far", "A negative pad that is longer than its axis crashes the process."
)
moved_ones = Workaround(
    "transpose-empties-axis", "A `Transpose` that moves only axes of size 1 spreads a dim of 0 to others."
)
backward_steps = Workaround("range-counts-backwards", "`Range` counts steps that point away from its limit.")
skipped_layer = Workaround(
    "empty-layer-skipped", "A view with a fixed dim of 0 is skipped, so that its free dims become 0 too."
)

_INEXACT = 2**24 + 1
_ENDLESS = 2**31 - 1


@lowers("Tile")
@dynamic_repeats.lowering
def tile_dynamically(ir: Target, x: Value, repeats: Value) -> Sequence[Value | None] | None:
    return ir.decomposed() if repeats.fact.value is None and x.fact.shape is not None else None


@lowers("Tile")
@single_channel.lowering
def tile_plane(ir: Target, x: Value, repeats: Value) -> Value | None:
    if (
        len(x.fact.shape or ()) < 4
        or x.shape[1] != 1
        or x.fact.static_shape
        or not (counts := repeats.ints())
    ):
        return None
    op, (first, channels, *rest) = ir.op, counts
    plane = op.Unsqueeze(op.Tile(op.Squeeze(x, [1]), [first, *rest]), [1])
    return op.Expand(plane, [1, channels, *[1] * len(rest)]) if channels != 1 else plane


@lowers("Transpose")
@moved_ones.lowering
def move_ones(ir: Target, x: Value, *, perm: tuple[int, ...] | None) -> Value | None:
    """The device makes a Reshape of it, which is wrong once two dynamic axes change their places."""
    if 1 not in (shape := x.fact.shape or ()) or not x.type.bits:
        return None
    order = perm or range(x.rank)[::-1]
    long = [axis for axis in order if shape[axis] != 1]
    moved = [shape[axis] for k, axis in enumerate(order) if k != axis and isinstance(shape[axis], Expr)]
    if long != sorted(long) or len(moved) < 2 or all(bounds(dim)[0] for dim in shape):
        return None
    squeezed = ir.op.Squeeze(x, [axis for axis in range(x.rank) if shape[axis] == 1])
    return ir.op.Unsqueeze(squeezed, [k for k, axis in enumerate(order) if shape[axis] == 1])


@lowers("Range")
@backward_steps.lowering
def stop_at_start(ir: Target, *operands: Value) -> Value | None:
    start, limit, delta = (ir.op.Reshape(x, []) for x in operands)
    held = reachable_limit(ir.op, start, limit, delta)
    return None if held is limit else range_(ir, start, held, delta)


@lowers("Slice", "Split")
@skipped_layer.lowering
def hide_empty_cut(
    ir: Target, x: Value, *operands: Value | None, **attributes: Any
) -> Sequence[Value] | None:
    """Keep the ends or the sizes from the runtime, which then takes the empty axis for a free one."""
    op, node, given = ir.op, ir.node, list(operands)
    shapes = [y.fact.shape or () for y in node.outputs if y.is_used and y.fact.static_shape is None]
    if not any(0 in shape for shape in shapes) or 0 in (x.fact.shape or ()):
        return None
    k = int(node.op == "Slice")
    if (
        not given
        or not (limits := given[k])
        or not limits.fact.value
        or not (hidden := unforeseen(op, limits))
    ):
        return None
    given[k] = hidden
    return op.many(node.op, len(node.outputs), x, *given, **attributes)


@lowers("Slice")
@backward_bound.lowering
def reverse_then_skip(
    ir: Target, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    if not steps or not (given := steps.ints()) or min(given) >= -1 or x.fact.static_shape is not None:
        return None
    op, count = ir.op, len(given)
    whole = op.Slice(x, starts, ends, axes, op.constant([max(step, -1) for step in given], steps.type))
    return op.Slice(whole, [0] * count, [_ENDLESS] * count, axes, [max(-step, 1) for step in given])


@lowers("Slice")
@shrinking_slice.lowering
def hide_ends(
    ir: Target, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    """Such a slice counts its lower limit from the end of the axis, and its upper one from the start."""
    firsts, lasts, op = starts.ints(), ends.ints(), ir.op
    places, strides = (v.ints() if v else None for v in (axes, steps))
    if not firsts or not lasts or not x.fact.shape:
        return None
    for k, limits in enumerate(zip(firsts, lasts, strict=True)):
        low, high = limits[:: -1 if strides and strides[k] < 0 else 1]
        is_free = isinstance(x.shape[places[k] if places else k], Expr)
        if is_free and -_ENDLESS < low < 0 < high < _ENDLESS and (hidden := unforeseen(op, ends)):
            return op.Slice(x, starts, hidden, axes, steps)
    return None


@lowers("SpaceToDepth")
@huge_bound.lowering
def dynamic_blocks(ir: Target, x: Value, **attributes: Any) -> Sequence[Value | None] | None:
    return ir.decomposed() if any(isinstance(dim, Expr) for dim in (x.fact.shape or ())[2:]) else None


@lowers("Pad")
@negative_pad.lowering
def crop_apart(ir: Target, x: Value, pads: Value, fill: Value | None = None, *, mode: str) -> Value | None:
    amounts = known_elements(pads)
    if mode != "constant" or not x.rank or (amounts and min(bounds(a)[0] for a in amounts) >= 0):
        return None
    return pad_then_crop(ir.op, x, pads, lambda growth: pad(ir, x, growth, fill, mode=mode))


@lowers("Pad")
@rounded_fill.lowering
def fill_exactly(
    ir: Target, x: Value, pads: Value, fill: Value | None = None, *, mode: str
) -> Sequence[Value | None] | None:
    if mode != "constant" or not fill or fill.fact.shape == (0,) or not x.type.is_integer or x.type.bits < 32:
        return None
    return ir.decomposed() if x.rank and abs((fill.ints() or [_INEXACT])[0]) >= _INEXACT else None
