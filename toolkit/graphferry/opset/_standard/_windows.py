"""The geometry of a sliding window, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from graphferry.errors import InvalidModelError, Unknown
from graphferry.graph import Dim, Shape, Value, bounds
from graphferry.opset import Builder

Ints: TypeAlias = tuple[int, ...]
SAME = ("SAME_UPPER", "SAME_LOWER")


class Window(NamedTuple):
    """How a window slides along one axis. `begin` and `end` are zero under automatic padding."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    begin: int = 0
    end: int = 0
    auto_pad: str = "NOTSET"

    @property
    def extent(self) -> int:
        """The distance that it spans."""
        return (self.kernel - 1) * self.dilation + 1

    def places(self, size: Dim) -> Dim:
        """The number of places that it takes on an axis of this size."""
        if self.auto_pad in SAME:
            return (size + self.stride - 1) // self.stride
        count = (size + self.begin + self.end - self.extent) // self.stride + 1
        if bounds(count)[1] < 0:
            raise InvalidModelError(f"a window of {self.extent} does not fit an axis of {size}")
        return count

    def split(self, total: int) -> Window:
        """With so much explicit padding, of which only SAME_UPPER puts the odd element last."""
        begin = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(begin=begin, end=total - begin, auto_pad="NOTSET")

    def explicit(self, size: Dim) -> Window:
        """The same window without automatic padding."""
        if self.auto_pad not in SAME:
            return self
        total = (self.places(size) - 1) * self.stride + self.extent - size
        if self.extent == 1:
            return self.split(0)
        if not isinstance(total, int):
            raise Unknown(f"its {self.auto_pad} padding depends on a size that is not fixed")
        return self.split(max(total, 0))

    def floored(self, size: Dim) -> Window:
        """The window that, rounding down, takes the places that this one takes under ceil_mode.

        Rounding up equals stride - 1 more padding, capped so that no window starts beyond the data.
        """
        if self.auto_pad in SAME:
            return self
        longer = self._replace(end=min(self.end + self.stride - 1, self.extent - 1))
        return self if longer.places(size) == self.places(size) else longer

    def padding(self, op: Builder, size: Value) -> tuple[Value, Value]:
        """The padding before and after an axis whose size may be known only at run time."""
        if self.auto_pad not in SAME:
            return op.constant(self.begin), op.constant(self.end)
        last_start = op.Mod(op.Add(size, self.stride - 1), self.stride)
        total = op.Max(op.Sub(self.extent - 1, last_start), 0)
        begin = op.Div(total if self.auto_pad == "SAME_UPPER" else op.Add(total, 1), 2)
        return begin, op.Sub(total, begin)


def windows_of(
    rank: int,
    kernel_shape: Sequence[Dim],
    *,
    auto_pad: str = "NOTSET",
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> list[Window]:
    """One window for each spatial axis of a tensor of this rank."""
    count = rank - 2
    if auto_pad not in ("", "NOTSET", "VALID", *SAME):
        raise InvalidModelError(f"auto_pad={auto_pad!r} is not a kind of padding")
    kernel = [size for size in kernel_shape if isinstance(size, int)]
    if len(kernel) < len(kernel_shape):
        raise Unknown("the size of its kernel is not fixed")
    strides, dilations = strides or (1,) * count, dilations or (1,) * count
    pads = pads if pads and auto_pad in ("", "NOTSET") else (0,) * (2 * count)
    if count < 1 or not len(kernel) == len(strides) == len(dilations) == count or len(pads) != 2 * count:
        raise InvalidModelError(f"its kernel, strides, dilations or pads do not suit an input of rank {rank}")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise InvalidModelError("its kernel, strides and dilations must be positive, and no pad negative")
    mode = auto_pad if auto_pad in SAME else "NOTSET"
    rows = zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    return [Window(*row, mode) for row in rows]


def counts(windows: Sequence[Window], shape: Shape) -> Shape:
    """The spatial shape of the result, given the whole shape of the input."""
    return tuple(window.places(size) for window, size in zip(windows, shape[2:], strict=True))


def attributes_of(windows: Sequence[Window]) -> dict[str, Any]:
    """The attributes of an op that slides these explicit windows."""
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows],
        "pads": [window.begin for window in windows] + [window.end for window in windows],
    }


def pad_for(op: Builder, x: Value, windows: Sequence[Window]) -> tuple[Value, list[Window]]:
    """`x` with the windows' padding added as zeros, and the windows without it."""
    pads = [window.padding(op, op.dim(x, axis)) for axis, window in enumerate(windows, 2)]
    begins, ends = zip(*pads, strict=True)
    return op.Pad(x, op.dims(0, 0, *begins, 0, 0, *ends)), [window.split(0) for window in windows]


def positions(op: Builder, window: Window, size: Value) -> Value:
    """The coordinate of each tap at each place, as [places, kernel]. Padding lies outside [0, size)."""
    begin, end = window.padding(op, size)
    starts = op.Range(op.Neg(begin), op.Sub(op.Add(size, end), window.extent - 1), window.stride)
    return op.Add(op.Unsqueeze(starts, [1]), op.Range(0, window.extent, window.dilation))
