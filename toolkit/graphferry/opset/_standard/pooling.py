"""Pools. Every form decomposes into the plain one (explicit pads, no ceil_mode), and that into gathers."""

import math
from typing import Any

from graphferry.errors import InvalidModelError, Unknown
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules
from graphferry.opset._standard._layers import no_products, widened
from graphferry.opset._standard._windows import (
    Ints,
    Window,
    attributes_of,
    counts,
    pad_for,
    positions,
    windows_of,
)

rules = OpRules()
rules.cost("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool", "MaxPool")(no_products)


def _floored(x: Value, windows: list[Window], ceil_mode: int) -> list[Window]:
    return [w.floored(size) for w, size in zip(windows, x.shape[2:], strict=True)] if ceil_mode else windows


def _explicit(x: Value, windows: list[Window]) -> list[Window]:
    """The windows without automatic padding, unless that depends on sizes that are not fixed."""
    try:
        return [window.explicit(size) for window, size in zip(windows, x.shape[2:], strict=True)]
    except Unknown:
        return windows


def _can_be_plainer(windows: list[Window], auto_pad: str, ceil_mode: int) -> bool:
    return (auto_pad != "NOTSET" or bool(ceil_mode)) and all(w.auto_pad == "NOTSET" for w in windows)


@rules.facts("MaxPool", "AveragePool", "LpPool")
def pool_facts(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    ceil_mode: int,
    dilations: Ints | None,
    pads: Ints | None,
    strides: Ints | None,
) -> list[Fact]:
    windows = windows_of(
        x.rank, kernel_shape, auto_pad=auto_pad, strides=strides, dilations=dilations, pads=pads
    )
    shape = (*x.shape[:2], *counts(_floored(x, windows, ceil_mode), x.shape))
    return [Fact(x.fact.type, shape), Fact(ElementType.INT64, shape)]


@rules.decomposes("MaxPool")
def max_pool(
    op: Builder, x: Value, *, ceil_mode: int, storage_order: int, **geometry: Any
) -> tuple[Value | None, ...]:
    windows = _floored(x, _explicit(x, windows_of(x.rank, **geometry)), ceil_mode)
    if _can_be_plainer(windows, geometry["auto_pad"], ceil_mode):
        outputs = len(op.node.outputs)
        return op.many("MaxPool", outputs, x, storage_order=storage_order, **attributes_of(windows))
    indices = _flat_indices(op, x, column_major=bool(storage_order)) if op.wants(1) else None
    # The last axis goes first, so that of equal maxima the first in row-major order wins.
    for axis, window in reversed(list(enumerate(windows, 2))):
        taps = _taps_inside(op, window, op.dim(x, axis))
        x = op.Gather(x, taps, axis=axis)
        if indices is not None:
            best = op.ArgMax(x, axis=axis + 1)
            chosen = op.GatherElements(op.Gather(indices, taps, axis=axis), best, axis=axis + 1)
            indices = op.Squeeze(chosen, [axis + 1])
        x = op.ReduceMax(x, [axis + 1], keepdims=0)
    return x, indices


def _taps_inside(op: Builder, window: Window, size: Value) -> Value:
    """The window's taps, with each that falls on padding moved to the nearest that does not."""
    taps, last = positions(op, window, size), op.Sub(size, 1)
    lowest = op.Mod(taps, window.dilation)
    highest = op.Sub(last, op.Mod(op.Sub(last, taps), window.dilation))
    return op.Max(op.Min(op.Max(taps, lowest), highest), 0)


def _flat_indices(op: Builder, x: Value, *, column_major: bool) -> Value:
    """The index of each element. Only the spatial axes are ever column-major."""
    order = [0, 1, *range(2, x.rank)[:: -1 if column_major else 1]]
    shape = op.Gather(op.Shape(x), order)
    return op.Transpose(op.Reshape(op.Range(0, op.Size(x), 1), shape, allowzero=1), perm=order)


@rules.decomposes("AveragePool")
def average_pool(op: Builder, x: Value, *, ceil_mode: int, count_include_pad: int, **geometry: Any) -> Value:
    stated = _explicit(x, windows_of(x.rank, **geometry))
    windows = _floored(x, stated, ceil_mode)
    if count_include_pad and windows != stated:  # The stated padding counts, but not what ceil_mode adds.
        overhangs = [
            w._replace(begin=0, end=max(w.end - s.end, 0)) for w, s in zip(windows, stated, strict=True)
        ]
        stated = [s._replace(end=min(w.end, s.end)) for w, s in zip(windows, stated, strict=True)]
        return op.AveragePool(pad_for(op, x, stated)[0], **attributes_of(overhangs))
    if _can_be_plainer(windows, geometry["auto_pad"], ceil_mode):
        return op.AveragePool(x, count_include_pad=count_include_pad, **attributes_of(windows))
    for axis, window in enumerate(windows, 2):
        size = op.dim(x, axis)
        taps = positions(op, window, size)
        clamped = op.Min(op.Max(taps, 0), op.Sub(size, 1))
        inside = op.Reshape(op.Equal(taps, clamped), [0, 0, *[1] * (x.rank - axis - 1)])
        total = op.ReduceSum(op.Where(inside, op.Gather(x, clamped, axis=axis), 0), [axis + 1], keepdims=0)
        if count_include_pad:
            x = op.Div(total, window.kernel)
        else:
            x = op.Div(total, op.Max(op.ReduceSum(op.cast(inside, x.type), [1], keepdims=0), 1))
    return x


@rules.decomposes("LpPool")
def lp_pool(op: Builder, x: Value, *, p: int, ceil_mode: int, **geometry: Any) -> Value:
    windows = _floored(x, _explicit(x, windows_of(x.rank, **geometry)), ceil_mode)
    powers, windows = pad_for(op, _powers(op, x, p), windows)
    mean = op.AveragePool(powers, **attributes_of(windows))
    return op.cast(op.Pow(op.Mul(mean, math.prod(w.kernel for w in windows)), 1 / p), x.type)


def _powers(op: Builder, x: Value, p: int) -> Value:
    if p < 1:
        raise InvalidModelError(f"p={p} is not positive")
    return op.Pow(op.Abs(widened(op, x)), float(p))


@rules.facts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_facts(x: Value) -> Fact:
    return Fact(x.fact.type, x.shape[:2] + (1,) * (x.rank - 2))


@rules.decomposes("GlobalAveragePool")
def global_average_pool(op: Builder, x: Value) -> Value:
    return op.ReduceMean(x, range(2, x.rank)) if x.rank > 2 else x


@rules.decomposes("GlobalMaxPool")
def global_max_pool(op: Builder, x: Value) -> Value:
    return op.ReduceMax(x, range(2, x.rank)) if x.rank > 2 else x


@rules.decomposes("GlobalLpPool")
def global_lp_pool(op: Builder, x: Value, *, p: int) -> Value:
    if x.rank <= 2:
        return op.Abs(x)
    return op.cast(op.Pow(op.ReduceSum(_powers(op, x, p), range(2, x.rank)), 1 / p), x.type)


@rules.decomposes("MaxUnpool")
def max_unpool(
    op: Builder, x: Value, indices: Value, output_shape: Value | None = None, **geometry: Any
) -> Value:
    sizes = [
        op.Add(op.Mul(op.dim(x, axis), w.stride), w.kernel - w.stride - w.begin - w.end)
        for axis, w in enumerate(windows_of(x.rank, **geometry), 2)
    ]
    shape = output_shape or op.dims(op.dim(x, 0), op.dim(x, 1), *sizes)
    zeros = op.Expand(op.constant(0, x.type), op.ReduceProd(shape))
    flat = op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1]))
    return op.Reshape(flat, shape, allowzero=1)
