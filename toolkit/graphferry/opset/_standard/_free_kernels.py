"""Convolutions whose weights have a free shape, as matrix products over their windows."""

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Value
from graphferry.opset import Builder
from graphferry.opset._standard._layers import per_channel
from graphferry.opset._standard._windows import SAME, Window


def _extent(op: Builder, w: Value, axis: int, window: Window) -> Value:
    return op.Add(op.Mul(op.Sub(op.dim(w, axis), 1), window.dilation), 1)


def _biased(op: Builder, y: Value, b: Value | None) -> Value:
    return op.Add(y, per_channel(op, b, y.rank)) if b else y


def correlate(op: Builder, x: Value, w: Value, b: Value | None, group: int, windows: list[Window]) -> Value:
    """Gather every window into a column. `windows` give only the steps and the pads."""
    places, rows = op.constant([[0]]), []
    for axis, window in enumerate(windows, 2):
        size, extent = op.dim(x, axis), _extent(op, w, axis, window)
        begin, end = op.constant(window.begin), op.constant(window.end)
        if window.auto_pad in SAME:
            total = op.Max(
                op.Sub(op.Sub(extent, 1), op.Mod(op.Add(size, window.stride - 1), window.stride)), 0
            )
            begin = op.Div(total if window.auto_pad == "SAME_UPPER" else op.Add(total, 1), 2)
            end = op.Sub(total, begin)
        size = op.Add(size, op.Add(begin, end))
        starts = op.Range(0, op.Add(op.Sub(size, extent), 1), window.stride)
        table = op.Add(op.Unsqueeze(op.Range(0, extent, window.dilation), [1]), starts)
        places = op.Add(op.Unsqueeze(op.Mul(places, size), [1, 3]), op.Unsqueeze(table, [0, 2]))
        places = op.Flatten(places, axis=2)
        rows.append((op.dim(starts, 0), begin, end))
    counts, begins, ends = zip(*rows, strict=True)
    padded = op.Pad(x, op.dims(0, 0, *begins, 0, 0, *ends))
    columns = op.Gather(op.Reshape(padded, [0, 0, -1]), places, axis=2)
    columns = op.Reshape(columns, [0, group, -1, op.dim(places, 1)])
    products = op.MatMul(op.Reshape(w, [1, group, op.Div(op.dim(w, 0), group), -1]), columns)
    return _biased(op, op.Reshape(products, [0, op.dim(w, 0), *counts]), b)


def spread(
    op: Builder, x: Value, w: Value, b: Value | None, group: int, windows: list[Window], extras: list[int]
) -> Value:
    """The transposed convolution: each element gives a block, and the blocks are added up."""
    if len(extras) != len(windows):
        raise InvalidModelError(f"output_padding does not suit an input of rank {x.rank}")
    if any(
        window.auto_pad in SAME or extra >= window.stride
        for window, extra in zip(windows, extras, strict=True)
    ):
        raise Unsupported("weights of a free shape need explicit pads, and output_padding below the stride")
    inner = op.Div(op.dim(w, 0), group)
    weights = op.Transpose(op.Reshape(w, [1, group, inner, -1]), perm=(0, 1, 3, 2))
    blocks = op.MatMul(weights, op.Reshape(x, [0, group, inner, -1]))
    sizes = [
        op.Add(
            op.Add(op.Mul(op.Sub(op.dim(x, axis), 1), window.stride), _extent(op, w, axis, window)),
            extras[axis - 2] - window.begin - window.end,
        )
        for axis, window in enumerate(windows, 2)
    ]
    y = op.Col2Im(
        op.Reshape(blocks, [0, -1, op.dim(blocks, 3)]),
        sizes,
        op.Shape(w, start=2),
        dilations=[window.dilation for window in windows],
        pads=[window.begin for window in windows] + [window.end for window in windows],
        strides=[window.stride for window in windows],
    )
    return _biased(op, y, b)
