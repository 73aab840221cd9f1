"""Ops that add or remove a border."""

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Dim, ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, length_of, normal_axes, unknown_shape
from graphferry.opset._facts.shapes import as_shape, dims_in, same_dim

rules = OpRules()

_MODES = ("constant", "edge", "reflect", "wrap")
_INT64 = ElementType.INT64


@rules.facts("Pad")
def pad_facts(x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None) -> Fact:
    padded = range(x.rank) if axes is None else axes.ints()
    if padded is None:
        return Fact(x.fact.type, unknown_shape(x.rank))
    amounts, dims = dims_in(pads), list(x.shape)
    same_dim(len(amounts), 2 * len(padded), "the number of pads and twice that of the axes")
    for k, axis in enumerate(normal_axes(padded, x.rank)):
        dims[axis] = dims[axis] + amounts[k] + amounts[k + len(padded)]
    return Fact(x.fact.type, as_shape(dims))


@rules.evaluates("Pad")
def pad(x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None, *, mode: str) -> Array:
    """What a negative pad removes is never repeated. It may reach into a constant border, though."""
    _check_mode(mode)
    if not x.ndim:
        return x
    amounts = np.zeros((x.ndim, 2), np.int64)
    amounts[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in amounts)
    if mode != "constant":
        return np.asarray(np.pad(x[kept], amounts.clip(0), mode))  # type: ignore[call-overload]
    value = fill.reshape(()) if fill is not None and fill.size else zero(x.dtype)
    return np.pad(x, amounts.clip(0), constant_values=value)[kept]


def zero(dtype: np.dtype[np.generic]) -> Array:
    """The scalar that stands for nothing: 0, False or the empty string."""
    return np.full((), "" if dtype.kind == "O" else 0, dtype)


def _check_mode(mode: str) -> None:
    if mode not in _MODES:
        raise Unsupported(f"{mode=} is not supported")


@rules.decomposes("Pad")
def pad_by_gather(
    op: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str
) -> Value:
    """Each axis is looked up by a list of positions, which works for borders of any width."""
    _check_mode(mode)
    if axes is not None:
        return op.Pad(x, _on_all_axes(op, op.Reshape(pads, [2, -1]), axes, x.rank), fill, mode=mode)
    amounts, pads = dims_in(pads), op.cast(pads, _INT64)
    for axis in range(x.rank):
        if amounts[axis] == 0 and amounts[axis + x.rank] == 0:
            continue
        before, after = op.Gather(pads, axis), op.Gather(pads, axis + x.rank)
        if mode == "constant":
            x = _fill_border(op, x, axis, before, after, fill)
        else:
            x = _repeat_border(op, x, axis, before, after, mode)
    return x


def _on_all_axes(op: Builder, rows: Value, axes: Value, rank: int) -> Value:
    """Rows with a number for each of `axes`, as one vector of rows that are 0 for the other axes."""
    positions = op.Mod(op.cast(axes, _INT64), rank)
    chosen = op.Equal(op.Unsqueeze(positions, [1]), np.arange(rank))
    if (known := chosen.array()) is not None:  # A lookup keeps symbolic pads known.
        count = length_of(axes)
        extended = op.Concat(op.cast(rows, _INT64), np.zeros((2, 1), np.int64), axis=1)
        places = [int(column.argmax()) if column.any() else count for column in known.T]
        return op.Reshape(op.Gather(extended, places, axis=1), [-1])
    spread = op.Where(chosen, op.Unsqueeze(op.cast(rows, _INT64), [2]), 0)
    return op.Reshape(op.ReduceSum(spread, [1], keepdims=0), [2 * rank])


def _fill_border(op: Builder, x: Value, axis: int, before: Value, after: Value, fill: Value | None) -> Value:
    size = op.dim(x, axis)
    value = zero(x.type.dtype) if fill is None or fill.fact.shape == (0,) else op.Reshape(fill, [])
    border = op.Expand(value, op.dims(op.Shape(x, end=axis), 1, op.Shape(x, start=axis + 1)))
    places = op.Range(op.Neg(before), op.Add(size, after), 1)
    places = op.Where(op.Less(places, 0), size, op.Min(places, size))
    return op.Gather(op.Concat(x, border, axis=axis), places, axis=axis)


def _repeat_border(op: Builder, x: Value, axis: int, before: Value, after: Value, mode: str) -> Value:
    first = op.Max(op.Neg(before), 0)
    kept = op.Add(op.Sub(op.dim(x, axis), first), op.Min(after, 0))
    places = op.Range(op.Neg(op.Max(before, 0)), op.Add(kept, op.Max(after, 0)), 1)
    if kept.ints() == (0,) and places.shape != (0,):
        raise InvalidModelError(f"axis {axis} is empty, so {mode=} has nothing to repeat")
    if mode == "edge":
        places = op.Min(op.Max(places, 0), op.Sub(kept, 1))
    elif mode == "wrap":
        places = op.Mod(places, op.Max(kept, 1))
    else:
        period = op.Max(op.Mul(op.Sub(kept, 1), 2), 1)
        places = op.Mod(places, period)
        places = op.Min(places, op.Sub(period, places))
    return op.Gather(x, op.Add(places, first), axis=axis)


@rules.facts("CenterCropPad")
def center_crop_pad_facts(x: Value, shape: Value, *, axes: tuple[int, ...] | None) -> Fact:
    chosen, sizes = normal_axes(axes or range(x.rank), x.rank), as_shape(dims_in(shape))
    same_dim(len(sizes), len(chosen), "the numbers of sizes and of axes")
    wanted: dict[int, Dim] = dict(zip(chosen, sizes, strict=True))
    return Fact(x.fact.type, tuple(wanted.get(axis, dim) for axis, dim in enumerate(x.shape)))


@rules.decomposes("CenterCropPad")
def center_crop_pad(op: Builder, x: Value, shape: Value, *, axes: tuple[int, ...] | None) -> Value:
    """Div truncates, which leaves the odd element at the end whether it is added or removed."""
    chosen = normal_axes(axes or range(x.rank), x.rank)
    growth = op.Sub(op.cast(shape, _INT64), op.Gather(op.Shape(x), chosen))
    before = op.Div(growth, 2)
    return op.Pad(x, op.Concat(before, op.Sub(growth, before), axis=0), None, chosen)
