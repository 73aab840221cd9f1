"""Scales up the input channels of a product that matter most, and scales down what feeds them.

    (x * gain) @ W  ->  (x * (gain / s)) @ (s * W)

The result is the same, and no op is added, but a channel that is scaled by s has 1/s of the rounding
error. With no data, the weights themselves show which channels carry large activations:

- those with a large gain in the norm before, or large rows in both halves of a gated unit;
- those whose weights are small, since training shrinks the weights that meet large inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphferry.graph import Array, ElementType, Node, Tensor, Value, _boxes, copy_runtime_info
from graphferry.graph._tensor import PIECE_ELEMENTS
from graphferry.opset._folding.lazy import map_ahead, mapped
from graphferry.opset._folding.piecewise import RESHAPES, broadcast_box
from graphferry.passes._compression.streaming import THREADS
from graphferry.passes._compression.weights import Weight
from graphferry.passes._fold import holder

MAX_FACTOR = 16
_STANDING_OUT = 2  # Where no factor reaches this, no channel stands out, and the guess can do harm.
_NORMS = frozenset({"LayerNormalization", "RMSNormalization"})
_ACTIVATING = frozenset("Add Cast Div Erf Gelu Mul Pow Relu Sigmoid Swish Tanh".split())
_REACH = 16  # How many nodes an activation function may be spelt with.


@dataclass
class _Site:
    """Products that share an input, and the constants through which its channels can be scaled."""

    readers: list[Weight] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    """All that change."""
    vectors: list[tuple[Node, int]] = field(default_factory=list)
    """The operands to divide: any biases, and last the gain unless there is a `maker`."""
    maker: Weight | None = None
    """The linear half of a gated unit, whose outputs are divided."""
    gate: Weight | None = None


class Balance:
    """The factors of a graph's weights. Finding them divides the gains and biases in the graph."""

    def __init__(self, weights: Iterable[Weight]) -> None:
        self._products = {use.node: w for w in weights if _is_linear_layer(w) for use in w.uses}
        self._factors: dict[Weight, dict[int, Array]] = {}
        self._norms = functools.cache(_channel_norms)

    def sites(self) -> Iterator[Sequence[Weight]]:
        """Balance each site in turn, and yield the weights that read it."""
        inputs = (node.inputs[0] for node in self._products if node.op != "Gather")
        for root in dict.fromkeys(_before_reshapes(x) for x in inputs if x):
            site = _Site()
            if self._find_readers(root, site) and self._find_constants(root, site) and self._scale(site):
                yield site.readers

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

    def _find_readers(self, root: Value, site: _Site) -> bool:
        """Whether nothing but products reads a value, as it is or reshaped."""
        site.values.append(root)
        for value in site.values:
            for node in value.consumers:
                if node in self._products and node.op != "Gather" and value not in node.inputs[1:]:
                    site.readers.append(self._products[node])
                elif _keeps_channels(node):
                    site.values.append(node.outputs[0])
                elif node.op != "Shape":
                    return False
        return not any(value.is_output for value in site.values)

    def _find_constants(self, value: Value, site: _Site, *, is_gated: bool = False) -> bool:
        """Whether a value's channels are proportional to those of constants. They are added to the site."""
        node, width = value.node, site.readers[0].tensor.shape[site.readers[0].axis]
        if node is None or value.index:
            return False
        vectors = [(node, k) for k, x in enumerate(node.inputs) if _is_vector(x, width)]
        rest = [x for x in node.inputs if x and not _is_vector(x, width)]
        site.values.append(value)
        if node.op in _NORMS:
            site.vectors += vectors[::-1]
            return rest == [node.inputs[0]]
        if is_gated and node in self._products and node.op != "Gather":
            site.vectors += vectors if node.inputs[2:] else []
            site.maker = self._products[node]
            return len(site.maker.uses) == 1 and rest == list(node.inputs[:2])
        if node.op in ("Add", "Mul") and len(vectors) == 1:
            site.vectors += vectors
            if node.op == "Mul":
                return not is_gated
            return _has_one_use(rest[0]) and self._find_constants(rest[0], site, is_gated=is_gated)
        if node.op == "Mul" and len(rest) == 2 and not is_gated:
            for linear, gate in rest[::-1], rest:
                half = _Site(site.readers, gate=self._product_before(gate))
                is_linear = half.gate and linear is not gate and _has_one_use(linear)
                if is_linear and self._find_constants(linear, half, is_gated=True) and not site.vectors:
                    site.values += half.values
                    site.vectors, site.maker, site.gate = half.vectors, half.maker, half.gate
                    return True
        return False

    def _product_before(self, activation: Value) -> Weight | None:
        node = activation.node
        for _ in range(_REACH):
            if node is None or node.op not in _ACTIVATING:
                break
            node = next((x.node for x in node.inputs if x and not x.fact.value), None)
        return self._products.get(node) if node else None

    def _scale(self, site: _Site) -> bool:
        vectors = [x for node, k in site.vectors if (x := node.inputs[k])]
        halves = [self._norms(weight)[1 - weight.axis] for weight in (site.maker, site.gate) if weight]
        gains = halves or [np.abs(_floats(vectors[-1])).reshape(-1)]
        columns = [self._norms(weight)[weight.axis] for weight in site.readers]
        if len({len(array) for array in gains + columns}) > 1:
            return False
        with np.errstate(all="ignore"):
            gain = np.prod([array / np.median(array) for array in gains], 0)
            column = np.prod([array / np.median(array) for array in columns], 0) ** (1 / len(columns))
            factors = np.minimum(np.sqrt(np.maximum(gain, 1)) / np.minimum(column, 1), MAX_FACTOR)
        if not (np.isfinite(gain).all() and np.isfinite(column).all() and factors.max() >= _STANDING_OUT):
            return False
        if any(vector.type.bits < 32 for vector in vectors):  # Only a power of two leaves them exact.
            factors = np.exp2(np.rint(np.log2(factors)))
        factors = factors.astype(np.float32)
        for weight in site.readers:
            self._factors.setdefault(weight, {})[weight.axis] = factors
        if site.maker:
            self._factors.setdefault(site.maker, {})[1 - site.maker.axis] = 1 / factors
        for node, position in site.vectors:
            _divide(node, position, factors)
        for value in site.values:
            value.names = ()  # They no longer hold what the source's tensors of those names do.
        return True


def _is_linear_layer(weight: Weight) -> bool:
    """Whether it is a matrix that one product has on its right, and that is otherwise only looked up."""
    products = [use.node for use in weight.uses if use.kind != "table"]
    if len(products) != 1 or len(weight.tensor.shape) != 2 or len({use.axis for use in weight.uses}) > 1:
        return False
    return products[0].inputs[1] in weight.values and not products[0].attributes.get("transA")


def _keeps_channels(node: Node) -> bool:
    if node.op not in RESHAPES and node.op != "Cast":
        return False
    x, y = node.inputs[0], node.outputs[0]
    if not x or not x.fact.shape or not y.fact.shape or not (x.type.is_float and y.type.is_float):
        return False
    return x.shape[-1] == y.shape[-1] and isinstance(x.shape[-1], int) and y.type.bits >= 16


def _before_reshapes(value: Value) -> Value:
    while value.node and _keeps_channels(value.node) and (source := value.node.inputs[0]):
        value = source
    return value


def _is_vector(value: Value | None, width: int) -> bool:
    tensor = value and value.fact.value
    return bool(tensor and tensor.size == width and tensor.shape[-1:] == (width,))


def _has_one_use(value: Value) -> bool:
    return len(value.consumers) == 1 and not value.is_output


def _floats(vector: Value) -> Array:
    return np.asarray(vector.array(), np.float32)


def _divide(node: Node, position: int, factors: Array) -> None:
    """Give a node its own copy of a constant operand, divided along the last axis."""
    old = node.inputs[position]
    assert old is not None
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
