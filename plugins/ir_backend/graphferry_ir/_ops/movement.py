"""Ops that reshape, cut, join and repeat tensors."""

from collections.abc import Sequence

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_elements, known_ints, length_of, normal_axes, normal_axis
from graphferry_ir._ops._rules import FAR, INT64, Ints, IrRules, axis_of, chosen, converted, scalar

rules = IrRules()


@rules.reads("ShapeOf")
def shape_of(op: Builder, x: Value, *, output_type: ElementType = INT64) -> Value:
    return converted(op, op.Shape(x), output_type)


@rules.reads("Reshape")
def reshape(op: Builder, x: Value, shape: Value, *, special_zero: bool) -> Value:
    sizes = shape.ints()
    return op.Reshape(x, op.dims(shape), allowzero=int(not special_zero and (sizes is None or 0 in sizes)))


@rules.reads("Squeeze")
def squeeze(op: Builder, x: Value, axes: Value | None = None, *, allow_axis_skip: bool = False) -> Value:
    """An axis whose size is not 1 stays, and no axes at all mean every axis."""
    if axes is None or axes.fact.shape == (0,):
        return op.Squeeze(x)
    if axes.fact.value is None or x.fact.shape is None:
        if allow_axis_skip:
            raise Unsupported("the rank of its result would be known only at run time")
        return op.Squeeze(x, op.dims(axes))
    sizes = (
        {axis: x.shape[axis] for axis in (normal_axis(a, x.rank) for a in known_ints(axes))} if x.rank else {}
    )
    if allow_axis_skip and not all(isinstance(size, int) for size in sizes.values()):
        raise Unsupported("the rank of its result would be known only at run time")
    ones = [axis for axis, size in sizes.items() if size == 1 or not isinstance(size, int)]
    return op.Squeeze(x, ones) if ones else x


@rules.reads("Unsqueeze")
def unsqueeze(op: Builder, x: Value, axes: Value) -> Value:
    return op.Unsqueeze(x, op.dims(axes))


@rules.reads("Transpose")
def transpose(op: Builder, x: Value, order: Value) -> Value:
    return op.Transpose(x, perm=known_ints(order) or None)


@rules.reads("Concat")
def concat(op: Builder, *parts: Value, axis: int) -> Value:
    return op.Concat(*parts, axis=axis)


@rules.reads("Split")
def split(op: Builder, x: Value, axis: Value, *, num_splits: int) -> Sequence[Value]:
    if num_splits != len(op.node.outputs):
        raise InvalidModelError(f"it has {len(op.node.outputs)} outputs, not {num_splits}")
    return op.many("Split", num_splits, x, axis=axis_of(axis, x), num_outputs=num_splits)


@rules.reads("VariadicSplit")
def variadic_split(op: Builder, x: Value, axis: Value, lengths: Value) -> Sequence[Value]:
    """A length of -1 takes what the others leave."""
    along, sizes = axis_of(axis, x), op.dims(lengths)
    if (known := known_elements(sizes)) is None or -1 in known:
        rest = op.Sub(op.Sub(op.dim(x, along), 1), op.ReduceSum(sizes))
        sizes = op.Where(op.Equal(sizes, -1), rest, sizes)
    return op.many("Split", len(op.node.outputs), x, sizes, axis=along)


@rules.reads("Tile")
def tile(op: Builder, x: Value, repeats: Value) -> Value:
    """Whichever of the shape and the repeats is shorter gets ones in front."""
    extra = length_of(repeats) - x.rank
    return op.Tile(op.Unsqueeze(x, range(extra)) if extra > 0 else x, op.dims(*[1] * -extra, repeats))


@rules.reads("Broadcast")
def broadcast(
    op: Builder, x: Value, shape: Value, mapping: Value | None = None, *, mode: str = "numpy"
) -> Value:
    if chosen("mode", mode, {"numpy": False, "bidirectional": False, "explicit": True, "none": True}):
        if mapping is None:
            raise InvalidModelError("it needs the input axes_mapping")
        if added := sorted(set(range(length_of(shape))) - set(known_ints(mapping))):
            x = op.Unsqueeze(x, added)
    return op.Expand(x, op.dims(shape))


@rules.reads("Slice")
def slice_(op: Builder, x: Value, start: Value, stop: Value, step: Value, axes: Value | None = None) -> Value:
    return op.Slice(x, op.dims(start), op.dims(stop), axes and op.dims(axes), op.dims(step))


@rules.reads("StridedSlice")
def strided_slice(
    op: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: Value | None = None,
    *,
    begin_mask: Ints = (),
    end_mask: Ints = (),
    new_axis_mask: Ints = (),
    shrink_axis_mask: Ints = (),
    ellipsis_mask: Ints = (),
) -> Value:
    """NumPy's indexing. Each position of the operands is a slice, or else what a mask says."""
    count = length_of(begin)
    masks = begin_mask, end_mask, new_axis_mask, shrink_axis_mask, ellipsis_mask
    open_start, open_end, new, shrunk, dots = (np.array([*m, *[0] * count][:count], bool) for m in masks)
    new &= ~dots
    cuts = np.flatnonzero(~new & ~dots)
    widths = np.where(dots, x.rank - len(cuts) if dots.any() else 0, 1)
    old_axes = np.cumsum(widths * ~new) - 1
    new_axes = np.cumsum(widths * (new | dots | ~shrunk)) - 1
    if len(cuts):
        starts, ends = op.dims(begin), op.dims(end)
        steps = op.dims(stride) if stride else op.dims([1] * count)
        if shrunk.any():
            steps = op.Where(shrunk, 1, steps)
            ends = op.Where(shrunk, op.Where(op.Equal(starts, -1), FAR, op.Add(starts, 1)), ends)
        if (open_start := open_start & ~shrunk).any():
            starts = op.Where(open_start, op.Where(op.Less(steps, 0), op.constant(-1), 0), starts)
        if (open_end := open_end & ~shrunk).any():
            ends = op.Where(open_end, op.Where(op.Less(steps, 0), op.constant(-FAR), FAR), ends)
        starts, ends, steps = (v if len(cuts) == count else op.Gather(v, cuts) for v in (starts, ends, steps))
        x = op.Slice(x, starts, ends, old_axes[cuts], steps)
        if shrunk[cuts].any():
            x = op.Squeeze(x, old_axes[cuts][shrunk[cuts]])
    return op.Unsqueeze(x, new_axes[new]) if new.any() else x


@rules.reads("Pad")
def pad(
    op: Builder, x: Value, before: Value, after: Value, fill: Value | None = None, *, pad_mode: str
) -> Value:
    if pad_mode != "symmetric":
        mode = chosen("pad_mode", pad_mode, {name: name for name in ("constant", "edge", "reflect")})
        value = scalar(op, fill) if fill and mode == "constant" else None
        return op.Pad(x, op.dims(before, after), value, mode=mode)
    for axis, (first, last) in enumerate(zip(known_ints(before), known_ints(after), strict=True)):
        if first or last:
            size = op.dim(x, axis)
            places = op.Range(-first, op.Add(size, last), 1)
            mirrored = op.Min(op.Max(places, op.Sub(-1, places)), op.Sub(op.Sub(op.Mul(size, 2), 1), places))
            x = op.Gather(x, mirrored, axis=axis)
    return x


@rules.reads("Reverse")
def reverse(op: Builder, x: Value, axes: Value, *, mode: str) -> Value:
    given = known_ints(axes)
    flipped = (
        np.flatnonzero(given).tolist() if chosen("mode", mode, {"index": False, "mask": True}) else given
    )
    count = len(flipped := sorted(set(flipped)))
    return op.Slice(x, [-1] * count, [-FAR] * count, flipped, [-1] * count) if count else x


@rules.reads("ReverseSequence")
def reverse_sequence(
    op: Builder, x: Value, lengths: Value, *, batch_axis: int = 0, seq_axis: int = 1
) -> Value:
    """ONNX's op takes only the first two axes."""
    batch, time = normal_axes((batch_axis, seq_axis), x.rank)
    if batch + time == 1:
        return op.ReverseSequence(x, op.dims(lengths), batch_axis=batch, time_axis=time)
    perm = [time, batch, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    y = op.ReverseSequence(op.Transpose(x, perm=perm), op.dims(lengths))
    return op.Transpose(y, perm=np.argsort(perm).tolist())


@rules.reads("Roll")
def roll(op: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    shifts = op.Expand(op.dims(shifts), [length_of(axes)])
    for k, axis in enumerate(known_ints(axes)):
        cut = op.dims(op.Mod(op.Neg(op.Gather(shifts, k)), op.Max(op.dim(x, axis), 1)))
        x = op.Concat(op.Slice(x, cut, [FAR], [axis]), op.Slice(x, [0], cut, [axis]), axis=axis)
    return x


@rules.reads("Range")
def range_(
    op: Builder, start: Value, stop: Value, step: Value, *, output_type: ElementType | None = None
) -> Value:
    return op.Range(*(converted(op, scalar(op, x), output_type or start.type) for x in (start, stop, step)))


@rules.reads("Eye")
def eye(
    op: Builder,
    rows: Value,
    columns: Value,
    diagonal: Value,
    batch: Value | None = None,
    *,
    output_type: ElementType,
) -> Value:
    rows, columns, diagonal = (op.cast(scalar(op, x), INT64) for x in (rows, columns, diagonal))
    wanted = op.Unsqueeze(op.Add(op.Range(0, rows, 1), diagonal), [1])
    ones = converted(op, op.Equal(wanted, op.Range(0, columns, 1)), output_type)
    return op.Expand(ones, op.dims(batch, 1, 1)) if batch else ones
