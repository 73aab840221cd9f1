"""Judges the magnitudes of a weight from a corner, so that it need be read only once, as it is written.

Every piece is checked when it is written. If one contradicts the corner, Misjudged ends the attempt, and
the conversion starts again with `PassContext.thorough`, under which weights are judged whole.
"""

from typing import NamedTuple

import numpy as np

from graphferry.errors import Misjudged
from graphferry.graph import Array, Tensor, _boxes
from graphferry.opset._folding.lazy import mapped

_CORNER_SIDE, _CORNER = 64, 1 << 16


class Magnitudes(NamedTuple):
    """What was seen of a weight."""

    peak: float
    """The largest finite magnitude."""
    is_finite: bool
    is_complete: bool
    """Whether every element was seen."""


def judge(weight: Tensor, floor: float, *, thorough: bool) -> Magnitudes:
    """Look at a corner, or at everything if that shows no magnitude of at least `floor`."""
    if weight.size > _CORNER and weight.is_piecewise and not thorough:
        corner = next(_boxes.partition(tuple(range(min(d, _CORNER_SIDE)) for d in weight.shape), _CORNER))
        if (seen := _of_piece(weight.read(corner))).peak >= floor:
            return seen._replace(is_complete=False)
    pieces = [_of_piece(piece) for piece in weight.pieces() if piece.size]
    return Magnitudes(max((p.peak for p in pieces), default=0), all(p.is_finite for p in pieces), True)


def _of_piece(piece: Array) -> Magnitudes:
    piece = piece.astype(np.float32) if piece.itemsize < 4 else piece
    peak = max(float(piece.max()), -float(piece.min()))
    if np.isfinite(peak):
        return Magnitudes(peak, True, True)
    return Magnitudes(float(np.abs(piece[np.isfinite(piece)]).max(initial=0)), False, True)


def bounded(weight: Tensor, limit: float) -> Tensor:
    """The same weight, which raises Misjudged when a finite magnitude above `limit` is read."""

    def check(piece: Array, box: _boxes.Box) -> Array:
        if _of_piece(piece).peak > limit:
            raise Misjudged(f"a weight has a magnitude above {limit}")
        return piece

    return mapped(weight, weight.type, check)
