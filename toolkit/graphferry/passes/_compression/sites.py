"""Finds the places where the input channels of products can be scaled with no new op.

These are behind a norm, whose gain and bias can be divided, and behind a gated unit, whose linear half can.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphferry.graph import Node, Value
from graphferry.opset._folding.piecewise import RESHAPES
from graphferry.passes._compression.weights import Weight

_NORMS = frozenset({"LayerNormalization", "RMSNormalization"})
_NORMALIZING = _NORMS | {"Cast", "Div", "Mul", "Sub"}
_ACTIVATING = frozenset("Add Cast Div Erf Gelu Mul Pow Relu Sigmoid Swish Tanh".split())
_REACH = 16  # How many nodes a norm or an activation function may be spelt with.


@dataclass
class Site:
    """Products that share an input, and the constants through which its channels can be scaled."""

    readers: list[Weight] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    """All that change."""
    biases: list[tuple[Node, int]] = field(default_factory=list)
    """Operands to divide, each as a node and a position."""
    gain: tuple[Node, int] | None = None
    """A norm's, to be divided too."""
    linear: Weight | None = None
    """The linear half of a gated unit, whose outputs are divided."""
    gate: Weight | None = None

    @property
    def width(self) -> int:
        return self.readers[0].tensor.shape[self.readers[0].axis]


class Layers:
    """The linear layers of a graph, and how they are connected."""

    def __init__(self, weights: Iterable[Weight]) -> None:
        linear = filter(_is_linear_layer, weights)
        self._weights = {use.node: w for w in linear for use in w.uses if use.kind == "product"}

    def sites(self) -> Iterator[Site]:
        """Each site, as the graph is when its turn comes."""
        for root in dict.fromkeys(_before_reshapes(x) for node in self._weights if (x := node.inputs[0])):
            site = Site()
            if self._find_readers(root, site) and (_find_norm(root, site) or self._find_gate(root, site)):
                yield site

    def maker(self, value: Value) -> Weight | None:
        """The weight of the product whose result a value is, as it is or reshaped."""
        node = _before_reshapes(value).node
        return self._weights.get(node) if node else None

    def _find_readers(self, root: Value, site: Site) -> bool:
        """Whether nothing but products reads a value, as it is or reshaped."""
        site.values.append(root)
        for value in site.values:
            for node in value.consumers:
                if node in self._weights and value not in node.inputs[1:]:
                    site.readers.append(self._weights[node])
                elif _keeps_channels(node):
                    site.values.append(node.outputs[0])
                elif node.op != "Shape":
                    return False
        return not any(value.is_output for value in site.values)

    def _find_gate(self, root: Value, site: Site) -> bool:
        """Whether a value is activation(x @ gate) * (x @ linear + biases)."""
        if not root.node or root.node.op != "Mul":
            return False
        for half, other in root.node.inputs[::-1], root.node.inputs:
            if not half or half is other or not _has_one_use(half):
                continue
            values, biases = _before_biases(half, site.width)
            node, gate = values[-1].node, other and self.maker(_before(other, _ACTIVATING))
            if not gate or node not in self._weights or len(self._weights[node].uses) > 1:
                continue
            own = [(node, k) for k, x in enumerate(node.inputs) if k > 1 and x]
            if all(_is_vector(node.inputs[k], site.width) for _, k in own):
                site.values += values
                site.biases, site.linear, site.gate = biases + own, self._weights[node], gate
                return True
        return False


def summands(value: Value) -> list[Value]:
    """The values whose sum it is, if it is one."""
    node = _before_reshapes(value).node
    return [x for x in node.inputs if x] if node and node.op in ("Add", "Sum") else []


def before_norm(last: Node) -> Value:
    """The value that a norm reads, given the node that applies its gain."""
    return _before(last.outputs[0], _NORMALIZING)


def _find_norm(root: Value, site: Site) -> bool:
    """Whether a value is something times a constant gain, plus any biases."""
    values, biases = _before_biases(root, site.width)
    node = values[-1].node
    if node is None or values[-1].index:
        return False
    vectors = [(node, k) for k, x in enumerate(node.inputs) if _is_vector(x, site.width)]
    others = [k for k, x in enumerate(node.inputs) if x and (node, k) not in vectors]
    if not (others == [0] if node.op in _NORMS else node.op == "Mul" and len(vectors) == 1):
        return False
    site.values += values
    site.gain, site.biases = vectors[0], biases + vectors[1:]
    return True


def _before_biases(value: Value, width: int) -> tuple[list[Value], list[tuple[Node, int]]]:
    """Follow a value back through added vectors. Returns the values on the way, and those operands."""
    values, biases = [value], []
    while (node := values[-1].node) and node.op == "Add":
        terms = [(k, x) for k, x in enumerate(node.inputs) if x and not _is_vector(x, width)]
        if len(terms) != 1 or not _has_one_use(terms[0][1]):
            break
        values.append(terms[0][1])
        biases.append((node, 1 - terms[0][0]))
    return values, biases


def _before(value: Value, ops: frozenset[str]) -> Value:
    """Follow a value back through some ops, by the first operand of each that is not constant."""
    for _ in range(_REACH):
        if value.node and value.node.op in ops:
            value = next((x for x in value.node.inputs if x and not x.fact.value), value)
    return value


def _before_reshapes(value: Value) -> Value:
    while value.node and _keeps_channels(value.node) and (source := value.node.inputs[0]):
        value = source
    return value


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


def _is_vector(value: Value | None, width: int) -> bool:
    tensor = value and value.fact.value
    return bool(tensor and tensor.size == width and tensor.shape[-1:] == (width,))


def _has_one_use(value: Value) -> bool:
    return len(value.consumers) == 1 and not value.is_output
