"""Scales up the input channels of a product that matter most, and scales down what feeds them.

    (x * gain) @ W  ->  (x * (gain / s)) @ (s * W)

The result is the same, and no op is added, but a channel that is scaled by s has 1/s of the rounding
error. With no data, the weights themselves show which channels carry large activations:

- behind a norm, those with a large gain or bias, and those that earlier products write to most strongly;
- behind a gated unit, those with large weights in both its halves;
- those whose own weights are small, since training shrinks the weights that meet large inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from graphferry.graph import Array, ElementType, Node, Tensor, Value, _boxes, copy_runtime_info
from graphferry.graph._tensor import PIECE_ELEMENTS
from graphferry.opset._folding.lazy import map_ahead, mapped
from graphferry.opset._folding.piecewise import broadcast_box
from graphferry.passes._compression.sites import Layers, Site, before_norm, summands
from graphferry.passes._compression.streaming import THREADS
from graphferry.passes._compression.weights import Weight
from graphferry.passes._fold import holder

MAX_FACTOR = 16
_STANDING_OUT = 1.25  # Where no factor reaches this, the gain would not be worth the loss of names.
_BIAS_WEIGHT = 2  # A bias is the same for all tokens, so the errors that it meets add up.


class Balance:
    """The factors of a graph's weights. Finding them divides the gains and biases in the graph."""

    def __init__(self, weights: Iterable[Weight]) -> None:
        self._layers = Layers(weights)
        self._factors: dict[Weight, dict[int, Array]] = {}
        self._energies: dict[Value, Array] = {}
        self._norms = functools.cache(_channel_norms)

    def apply(self) -> Iterator[Sequence[Weight]]:
        """Balance each site in turn, and yield the weights that read it."""
        for site in self._layers.sites():
            if (factors := self._choose_factors(site)) is not None:
                self._scale(site, factors)
                yield site.readers

    def changes(self, weight: Weight) -> bool:
        return weight in self._factors

    def scaled(self, weight: Weight) -> Tensor:
        """The weight with its factors."""
        factors = [np.expand_dims(f, 1 - axis) for axis, f in self._factors.get(weight, {}).items()]

        def scale(piece: Array, box: _boxes.Box) -> Array:
            parts = [f[_boxes.index(broadcast_box(box, f.shape))] for f in factors]
            with np.errstate(over="ignore"):
                return functools.reduce(np.multiply, parts, piece.astype(np.float32, copy=False))

        return mapped(weight.tensor, ElementType.FLOAT, scale) if factors else weight.tensor

    def of_inputs(self, weight: Weight) -> Array | None:
        """The factors along a weight's summed axis. Rows that are looked up in it must be divided by them."""
        return self._factors.get(weight, {}).get(weight.axis)

    def _choose_factors(self, site: Site) -> Array | None:
        """The square root of how far a channel's inputs exceed the median, over how small its weights are."""
        with np.errstate(all="ignore"):
            if (inputs := self._input_sizes(site)) is None:
                return None
            columns = [_relative(self._norms(weight)[weight.axis]) for weight in site.readers]
            own = np.prod(columns, 0) ** (1 / len(columns))
            factors = np.minimum(np.sqrt(np.maximum(inputs, 1)) / np.minimum(own, 1), MAX_FACTOR)
        if any(_operand(*place).type.bits < 32 for place in filter(None, [site.gain, *site.biases])):
            factors = np.exp2(np.rint(np.log2(factors)))  # Only a power of two leaves them exact.
        is_sound = np.isfinite(inputs).all() and np.isfinite(own).all()
        return factors.astype(np.float32) if is_sound and factors.max() >= _STANDING_OUT else None

    def _input_sizes(self, site: Site) -> Array | None:
        """An estimate of each input channel's magnitude, where a usual one has 1."""
        if not site.gain:
            halves = [self._output_norms(weight) for weight in (site.linear, site.gate) if weight]
            fits = all(len(half) == site.width for half in halves)
            return np.prod(list(map(_relative, halves)), 0) if fits else None
        gain, *biases = (_floats(_operand(*place)).reshape(-1) for place in [site.gain, *site.biases])
        energy = self._energy(before_norm(site.gain[0]), site.width)
        stream = _relative(np.sqrt(energy)) if energy.all() else 1
        sizes: Array = np.hypot(gain * stream, _BIAS_WEIGHT * sum(biases)) / np.median(np.abs(gain))
        return sizes

    def _energy(self, stream: Value, width: int) -> Array:
        """For each channel of a residual stream, the sum of the squares of the weights that write to it."""
        total, pending, seen = np.zeros(width), [stream], set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if (share := self._energies.get(value)) is None:
                pending += summands(value)
                writer = self._layers.maker(value)
                share = self._output_norms(writer) ** 2 if writer else None
            if share is not None and len(share) == width:
                total += share
        self._energies[stream] = total
        return total

    def _output_norms(self, weight: Weight) -> Array:
        return self._norms(weight)[1 - weight.axis]

    def _scale(self, site: Site, factors: Array) -> None:
        for weight in site.readers:
            self._factors.setdefault(weight, {})[weight.axis] = factors
        if site.linear:
            self._factors.setdefault(site.linear, {})[1 - site.linear.axis] = 1 / factors
        for node, position in filter(None, [site.gain, *site.biases]):
            _divide(node, position, factors)
        for value in site.values:
            value.names = ()  # They no longer hold what the source's tensors of those names do.


def _relative(sizes: Array) -> Array:
    relative: Array = sizes / np.median(sizes)
    return relative


def _operand(node: Node, position: int) -> Value:
    value = node.inputs[position]
    assert value is not None
    return value


def _floats(vector: Value) -> Array:
    return np.asarray(vector.array(), np.float32)


def _divide(node: Node, position: int, factors: Array) -> None:
    """Give a node its own copy of a constant operand, divided along the last axis."""
    old = _operand(node, position)
    assert node.graph is not None
    new = node.graph.insert(holder(Tensor.of(_floats(old) / factors, old.type)), node)
    new.name = f"{old.name}/balanced"
    copy_runtime_info([old.node] if old.node else [], new)
    node.set_inputs([new.outputs[0] if k == position else x for k, x in enumerate(node.inputs)])


def _channel_norms(weight: Weight) -> list[Array]:
    """The norm of each row of a matrix, and of each column."""
    tensor = weight.tensor if weight.tensor.is_piecewise else Tensor.of(weight.tensor.numpy())

    def squares(box: _boxes.Box) -> list[Array]:
        piece = tensor.read(box).astype(np.float32, copy=False)
        return [np.einsum(f"ij,ij->{axis}", piece, piece) for axis in "ij"]

    boxes = list(_boxes.partition(_boxes.whole(tensor.shape), PIECE_ELEMENTS))
    totals = [np.zeros(length) for length in tensor.shape]
    for box, sums in zip(boxes, map_ahead(squares, boxes, THREADS), strict=True):
        for total, span, part in zip(totals, box, sums, strict=True):
            total[span.start : span.stop] += part
    return [np.sqrt(total) for total in totals]
