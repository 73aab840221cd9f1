"""Resize. Interpolation is separable, so any form is a weighted gather along one axis after another."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact, Shape, Value
from graphferry.opset import Builder, OpRules, length_of, normal_axes
from graphferry.opset._facts.shapes import as_shape, dims_in
from graphferry.opset._standard._interpolation import clamped, cubic_weights, linear_weights
from graphferry.opset._standard._layers import choose, narrowed, no_products, widened

rules = OpRules()
rules.cost("Resize")(no_products)

_FLOAT, _INT64 = ElementType.FLOAT, ElementType.INT64
_CROP = "tf_crop_and_resize"


class _Axis(NamedTuple):
    """One axis that is resized. Its sizes, scale and region of interest are float scalars."""

    number: int
    old: Value
    new: Value
    scale: Value
    region: tuple[Value, Value] | None


def _given(operand: Value | None) -> Value | None:
    """Opset 11 has no way to omit an operand but to make it empty."""
    return None if operand is None or operand.fact.shape == (0,) else operand


def _target(x: Value, scales: Value | None, sizes: Value | None, axes: Sequence[int] | None) -> Sequence[int]:
    """Check the operand that says what to resize to, and return the axes that it speaks of."""
    found = normal_axes(axes or range(x.rank), x.rank)
    operand = sizes or scales
    if operand is None:
        raise InvalidModelError("it has neither scales nor sizes")
    if operand.fact.static_shape is not None and length_of(operand) != len(found):
        raise InvalidModelError(f"it has {length_of(operand)} scales or sizes for {len(found)} axes")
    return found


def _scaled(size: Dim, scale: float) -> Dim:
    if not 0 < scale < math.inf:
        raise InvalidModelError(f"the scale {scale} is not positive")
    if isinstance(size, int):
        if size * scale >= 2**63:
            raise InvalidModelError(f"the scale {scale:g} makes a dim too large for 64 bits")
        return int(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale)
    return size * ratio.numerator // ratio.denominator if ratio.denominator <= 64 else Expr.unknown()


def _new_sizes(old: Shape, scales: Value | None, sizes: Value | None, policy: str) -> Sequence[Dim]:
    if sizes is None:
        if scales and (factors := scales.array()) is not None:
            return [_scaled(size, scale) for size, scale in zip(old, factors.ravel().tolist(), strict=True)]
    elif sizes.fact.static_shape is not None and policy == "stretch":
        return as_shape(dims_in(sizes))
    elif sizes.ints() and all(isinstance(size, int) and size for size in old):
        before = np.array(old, np.float32)
        ratios = np.array(sizes.ints(), np.float32) / before
        scale = ratios.min() if policy == "not_larger" else ratios.max()
        return [int(size) for size in before * scale + np.float32(0.5)]
    return [Expr.unknown() for _ in old]


@rules.facts("Resize")
def resize_facts(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: tuple[int, ...] | None,
    keep_aspect_ratio_policy: str,
) -> Fact:
    scales, sizes = _given(scales), _given(sizes)
    numbers = _target(x, scales, sizes, axes)
    found = _new_sizes(tuple(x.shape[k] for k in numbers), scales, sizes, keep_aspect_ratio_policy)
    new = dict(zip(numbers, found, strict=True))
    return Fact(x.fact.type, tuple(new.get(k, size) for k, size in enumerate(x.shape)))


def _may_keep_all_sizes(x: Value, numbers: Sequence[int], new: Sequence[Dim], factors: list[Value]) -> bool:
    if any(isinstance(size, int) and size != x.shape[k] for k, size in zip(numbers, new, strict=True)):
        return False
    return all((scale := factor.array()) is None or 1 <= scale < 2 for factor in factors)


def _resized_axes(
    op: Builder,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    axes: Sequence[int] | None,
    policy: str,
) -> list[_Axis]:
    """The axes that are not provably left alone."""
    numbers = _target(x, scales, sizes, axes)
    olds = [op.cast(op.dim(x, number), _FLOAT) for number in numbers]
    asked = [op.cast(op.Gather(sizes or scales, k), _FLOAT) for k in range(len(numbers))]
    if sizes is None:
        factors, news = asked, [op.Floor(op.Mul(old, s)) for old, s in zip(olds, asked, strict=True)]
    else:
        factors, news = [op.Div(new, old) for old, new in zip(olds, asked, strict=True)], asked
    if sizes and policy != "stretch":
        factors = [op.call("Min" if policy == "not_larger" else "Max", *factors)] * len(numbers)
        news = [op.Floor(op.Add(op.Mul(old, factors[0]), 0.5)) for old in olds]
    shape = _new_sizes(tuple(x.shape[k] for k in numbers), scales, sizes, policy)
    if sizes is None and not roi and _may_keep_all_sizes(x, numbers, shape, factors):
        is_kept = functools.reduce(op.And, map(op.Equal, olds, news))  # onnxruntime then copies its input.
        factors = [factor if factor.array() == 1 else op.Where(is_kept, 1, factor) for factor in factors]
    found = []
    for k, number in enumerate(numbers):
        region = None
        if roi:
            start, end = (op.cast(op.Gather(roi, index), _FLOAT) for index in (k, k + len(numbers)))
            region = start, end
        keeps_scale = factors[k].array() == 1 or (
            sizes and policy == "stretch" and shape[k] == x.shape[number]
        )
        if not keeps_scale or (region and [end.array() for end in region] != [0, 1]):
            found.append(_Axis(number, olds[k], news[k], factors[k], region))
    return found


def _half_pixel(op: Builder, i: Value, axis: _Axis) -> Value:
    return op.Sub(op.Div(op.Add(i, 0.5), axis.scale), 0.5)


def _half_pixel_symmetric(op: Builder, i: Value, axis: _Axis) -> Value:
    adjustment = op.Div(axis.new, op.Mul(axis.old, axis.scale))
    offset = op.Mul(op.Mul(axis.old, 0.5), op.Sub(1, adjustment))
    return op.Sub(op.Add(offset, op.Div(op.Add(i, 0.5), axis.scale)), 0.5)


def _pytorch_half_pixel(op: Builder, i: Value, axis: _Axis) -> Value:
    return op.Where(op.Greater(axis.new, 1), _half_pixel(op, i, axis), 0)


def _align_corners(op: Builder, i: Value, axis: _Axis) -> Value:
    return op.Div(op.Mul(i, op.Sub(axis.old, 1)), op.Max(op.Sub(axis.new, 1), 1))


def _crop(op: Builder, i: Value, axis: _Axis) -> Value:
    if axis.region is None:
        return _align_corners(op, i, axis)
    (start, end), last = axis.region, op.Sub(axis.old, 1)
    spread = op.Add(op.Mul(start, last), _align_corners(op, op.Mul(i, op.Sub(end, start)), axis))
    return op.Where(op.Greater(axis.new, 1), spread, op.Mul(op.Mul(op.Add(start, end), 0.5), last))


# Where in the input each position of the output lies.
_COORDINATES: dict[str, Callable[[Builder, Value, _Axis], Value]] = {
    "align_corners": _align_corners,
    "asymmetric": lambda op, i, axis: op.Div(i, axis.scale),
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _half_pixel_symmetric,
    "pytorch_half_pixel": _pytorch_half_pixel,
    _CROP: _crop,
    "tf_half_pixel_for_nn": lambda op, i, axis: op.Div(op.Add(i, 0.5), axis.scale),
}
_NEAR_HALF = 1e-6  # A fraction this near to one half is taken for it, as onnxruntime does.
_ROUNDINGS: dict[str, Callable[[Builder, Value], Value]] = {
    "ceil": lambda op, at: op.Ceil(at),
    "floor": lambda op, at: op.Floor(at),
    "round_prefer_ceil": lambda op, at: _up_from(op, at, 0.5 - _NEAR_HALF),
    "round_prefer_floor": lambda op, at: _up_from(op, at, 0.5 + _NEAR_HALF),
}


def _up_from(op: Builder, at: Value, fraction: float) -> Value:
    below = op.Floor(at)
    return op.Where(op.Less(op.Sub(at, below), fraction), below, op.Add(below, 1))


def _snapped(op: Builder, at: Value) -> Value:
    """Coordinates with the error of a device's division taken out of those that are whole or half."""
    near = op.Mul(op.Round(op.Mul(at, 2)), 0.5)
    return op.Where(op.Less(op.Abs(op.Sub(at, near)), op.Mul(op.Add(op.Abs(at), 1), 2**-22)), near, at)


def _along(op: Builder, table: Value, x: Value, axis: _Axis) -> Value:
    """A table whose first axis is the resized one, shaped to broadcast over the axes after it."""
    after = x.rank - axis.number - 1
    return op.Unsqueeze(table, range(table.rank, table.rank + after)) if after else table


def _blend(
    op: Builder,
    x: Value,
    axis: _Axis,
    at: Value,
    *,
    mode: str,
    antialias: int,
    cubic_coeff_a: float,
    exclude_outside: int,
) -> Value:
    """Interpolate along one axis. Antialiasing stretches the kernel by the factor of the reduction."""
    kernel = linear_weights if mode == "linear" else functools.partial(cubic_weights, a=cubic_coeff_a)
    squeeze = op.Min(axis.scale, 1) if antialias else op.constant(1.0)
    reach = op.cast(op.Ceil(op.Div(1 if mode == "linear" else 2, squeeze)), _INT64)
    at = op.Unsqueeze(at, [1])
    taps = op.Add(op.Floor(at), op.cast(op.Range(op.Sub(1, reach), op.Add(reach, 1), 1), _FLOAT))
    weights, inside = kernel(op, op.Mul(op.Sub(taps, at), squeeze)), clamped(op, taps, axis.old)
    if exclude_outside:
        weights = op.Where(op.Equal(taps, inside), weights, 0)
    if exclude_outside or antialias:
        total = op.ReduceSum(weights, [1])
        weights = op.Div(weights, op.Where(op.Equal(total, 0), 1, total))
    samples = op.Gather(x, op.cast(inside, _INT64), axis=axis.number)
    weighted = op.Mul(samples, _along(op, op.cast(weights, x.type), x, axis))
    return op.ReduceSum(weighted, [axis.number + 1], keepdims=0)


def _in_turn(op: Builder, x: Value, groups: list[list[_Axis]]) -> Value:
    """Resize each group of axes apart.

    Often the batch only seems to change. The spatial axes should still reach a backend's own op.
    """
    for group in groups:
        attributes = op.node.attributes | {"axes": [axis.number for axis in group]}
        x = op.Resize(x, None, None, op.dims(*(axis.new for axis in group)), **attributes)
    return x


@rules.decomposes("Resize")
def resize(
    op: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: tuple[int, ...] | None,
    coordinate_transformation_mode: str,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str,
    mode: str,
    nearest_mode: str,
    **kernel: Any,
) -> Value:
    choose("mode", mode, ("nearest", "linear", "cubic"))
    choose("nearest_mode", nearest_mode, _ROUNDINGS)
    choose("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    roi = _given(roi) if coordinate_transformation_mode == _CROP else None
    resized = _resized_axes(op, x, roi, _given(scales), _given(sizes), axes, keep_aspect_ratio_policy)
    if _given(sizes) and keep_aspect_ratio_policy == "stretch" and not roi and x.type.is_float:
        groups = [[axis for axis in resized if (axis.number > 1) is spatial] for spatial in (False, True)]
        if all(groups):
            return _in_turn(op, x, groups)
    y, outside = x if mode == "nearest" else widened(op, x), []
    for axis in resized:
        positions = op.cast(op.Range(0, op.cast(axis.new, _INT64), 1), _FLOAT)
        at = _COORDINATES[coordinate_transformation_mode](op, positions, axis)
        known = all(value.fact.value for value in (axis.old, axis.scale, *(axis.region or ())))
        at = _snapped(op, at) if (mode == "nearest" or axis.region) and not known else at
        if mode == "nearest":
            nearest = clamped(op, _ROUNDINGS[nearest_mode](op, at), axis.old)
            y = op.Gather(y, op.cast(nearest, _INT64), axis=axis.number)
        else:
            y = _blend(op, y, axis, at, mode=mode, **kernel)
        if axis.region:
            outside.append(_along(op, op.Not(op.Equal(at, clamped(op, at, axis.old))), x, axis))
    if outside:
        y = op.Where(functools.reduce(op.Or, outside), op.cast(op.constant(extrapolation_value), y.type), y)
    return narrowed(op, y, x.type)
