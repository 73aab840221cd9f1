"""How ops that move data compute one box of their result.

Each is a generator: it yields the tensor and box that it needs, is sent the elements, and returns its
own. So a long chain of ops runs on an explicit stack.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias

import numpy as np

from graphferry.graph import Array, Node, Tensor, _boxes
from graphferry.graph._boxes import Box

Steps: TypeAlias = Generator[tuple[Tensor, Box], Array, Array]
"""A generator that yields each tensor and box that it needs, is sent the elements, and returns its own."""

RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_BAND_BYTES, _BAND_ROWS, _PADDING = 1 << 19, 128, 16
_SLACK = 1 << 16  # Elements that may be read in vain before a request is split.


def broadcast_box(box: Box, shape: tuple[int, ...]) -> Box:
    """The part of an operand that feeds a box of a broadcast result."""
    return tuple(
        range(1) if dim == 1 else r for dim, r in zip(shape, box[len(box) - len(shape) :], strict=True)
    )


def _transpose(box: Box, node: Node, shape: tuple[int, ...], index: int, x: Tensor) -> Steps:
    perm = node.attributes.get("perm") or range(len(box))[::-1]
    source = tuple(box[perm.index(axis)] for axis in range(len(box)))
    if len(box) < 2 or perm[-1] == len(box) - 1:
        return (yield x, source).transpose(perm)
    # Bands of rows stay in the cache, provided that their length is not a power of two.
    result = np.empty(_boxes.extent(box), x.type.dtype)
    rows = max(_BAND_ROWS, _BAND_BYTES * len(box[-1]) // result.nbytes)
    bits = result.view(f"u{result.itemsize}") if result.dtype.isbuiltin == 2 else result  # Faster to copy.
    for start in range(0, len(box[-1]), rows):
        band = yield x, (*source[: perm[-1]], box[-1][start : start + rows], *source[perm[-1] + 1 :])
        band = band.view(bits.dtype)
        if band.strides[perm[-1]] % 1024 == 0:
            padded = np.empty((*band.shape[:-1], band.shape[-1] + _PADDING), band.dtype)[..., :-_PADDING]
            padded[...] = band
            band = padded
        bits[..., start : start + rows] = band.transpose(perm)
    return result


def _reshape(box: Box, node: Node, shape: tuple[int, ...], index: int, x: Tensor, *_: Tensor | None) -> Steps:
    runs = list(_matching_runs(shape, x.shape))
    spans = [_boxes.span(box[new], shape[new]) for new, _ in runs]
    covers = [_boxes.cover(span, x.shape[old]) for span, (_, old) in zip(spans, runs, strict=True)]
    sizes = [math.prod(_boxes.extent(cover)) for cover in covers]
    if math.prod(sizes) > 2 * math.prod(_boxes.extent(box)) + _SLACK:
        wasteful = max(
            zip(sizes, runs, strict=True), key=lambda p: p[0] / math.prod(_boxes.extent(box[p[1][0]]))
        )
        axis = next((a for a in range(len(box))[wasteful[1][0]] if len(box[a]) > 1), None)
        if axis is not None:
            halves = []
            for half in box[axis][: len(box[axis]) // 2], box[axis][len(box[axis]) // 2 :]:
                halves.append((yield from _reshape((*box[:axis], half, *box[axis + 1 :]), node, shape, 0, x)))
            return np.concatenate(halves, axis)
    block = (yield x, tuple(itertools.chain(*covers))).reshape(sizes)
    for axis, ((new, old), span, cover) in enumerate(zip(runs, spans, covers, strict=True)):
        first = _boxes.span(cover, x.shape[old]).start
        if len(span) == math.prod(_boxes.extent(box[new])):
            block = block[(slice(None),) * axis + (slice(span.start - first, span.stop - first),)]
        else:
            block = block.take(np.ravel_multi_index(np.ix_(*box[new]), shape[new]).reshape(-1) - first, axis)
    return block.reshape(_boxes.extent(box))


def _matching_runs(new: tuple[int, ...], old: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes of one size into the shortest runs of axes that hold the same elements."""
    i = j = 0
    while i < len(new) and j < len(old):
        first_i, first_j = i, j
        i, j = i + 1, j + 1
        while (a := math.prod(new[first_i:i])) != (b := math.prod(old[first_j:j])):
            i, j = (i + 1, j) if a < b else (i, j + 1)
        yield slice(first_i, i), slice(first_j, j)
    yield slice(i, None), slice(j, None)


def _concat(box: Box, node: Node, shape: tuple[int, ...], index: int, *parts: Tensor) -> Steps:
    axis = node.attributes["axis"] % len(box)
    blocks, start = [], 0
    for part in parts:
        length = part.shape[axis] if part.size else 0
        overlap = range(max(box[axis].start - start, 0), min(box[axis].stop - start, length))
        if overlap:
            blocks.append((yield part, (*box[:axis], overlap, *box[axis + 1 :])))
        start += length
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis)


def _split(
    box: Box, node: Node, shape: tuple[int, ...], index: int, x: Tensor, sizes: Tensor | None = None
) -> Steps:
    axis = node.attributes["axis"] % len(box)
    start = int(sizes.numpy()[:index].sum()) if sizes else index * -(-x.shape[axis] // len(node.outputs))
    return (yield x, (*box[:axis], range(box[axis].start + start, box[axis].stop + start), *box[axis + 1 :]))


def slice_ranges(
    shape: tuple[int, ...], starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> list[range]:
    """The positions that Slice takes along each axis."""
    ranges = list(map(range, shape))
    for k, (start, end) in enumerate(
        zip(starts.reshape(-1).tolist(), ends.reshape(-1).tolist(), strict=True)
    ):
        axis = k if axes is None else int(axes.flat[k])
        step = 1 if steps is None else int(steps.flat[k])
        # Going backwards, ONNX clamps a start before the first element to it; Python takes nothing.
        ranges[axis] = ranges[axis][max(start, -shape[axis]) if step < 0 else start : end : step]
    return ranges


def _slice(
    box: Box, node: Node, shape: tuple[int, ...], index: int, x: Tensor, *limits: Tensor | None
) -> Steps:
    taken = slice_ranges(x.shape, *(t and t.numpy() for t in limits))  # type: ignore[arg-type]
    wanted = [positions[r.start : r.stop] for positions, r in zip(taken, box, strict=True)]
    block = yield x, tuple(range(min(r[0], r[-1]), max(r[0], r[-1]) + 1) for r in wanted)
    return block[tuple(slice(None, None, r.step) for r in wanted)]


def _gather(box: Box, node: Node, shape: tuple[int, ...], index: int, x: Tensor, indices: Tensor) -> Steps:
    axis = node.attributes["axis"] % len(x.shape)
    before, after = box[:axis], box[axis + len(indices.shape) :]
    wanted = (yield indices, box[axis : axis + len(indices.shape)]).reshape(-1)
    rows, places = np.unique(np.arange(x.shape[axis])[wanted], return_inverse=True)
    blocks = []
    is_dense = rows[-1] - rows[0] < 4 * len(rows)
    gap = x.shape[axis] if is_dense else 1 + _SLACK // 16 // math.prod(_boxes.extent(before + after))
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > gap) + 1):
        block = yield x, (*before, range(run[0], run[-1] + 1), *after)
        blocks.append(block.take(run - run[0], axis))
    return np.concatenate(blocks, axis).take(places, axis).reshape(_boxes.extent(box))


def _expand(box: Box, node: Node, shape: tuple[int, ...], index: int, x: Tensor, _: Tensor) -> Steps:
    return np.broadcast_to((yield x, broadcast_box(box, x.shape)), _boxes.extent(box))


PIECEWISE: dict[str, Callable[..., Steps]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
