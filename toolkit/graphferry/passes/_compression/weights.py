"""Finds the weights that can be stored as integers: those of products, tables and convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphferry.graph import ElementType, Graph, Node, Tensor, Value, source_names
from graphferry.graph._runtime_info import PRECISE
from graphferry.opset import OpSet
from graphferry.opset._apply import decompose
from graphferry.opset._folding.piecewise import RESHAPES
from graphferry.opset._folding.policy import SMALL
from graphferry.passes._tie_weights import Transposes

_FLOATS = (ElementType.FLOAT, ElementType.FLOAT16, ElementType.BFLOAT16)
_HIDING_PRODUCTS = frozenset({"Einsum", "GroupedMatMul"})
MOVEMENTS = RESHAPES | {"Cast", "Concat", "Expand", "Slice", "Split", "Tile", "Transpose"}
"""Ops that pass elements on as they are."""


class Use(NamedTuple):
    """One node that reads a weight."""

    node: Node
    kind: Literal["product", "table", "convolution"]
    axis: int
    """The axis of the stored weight along which elements may share a scale: the one that is summed."""


@dataclass(eq=False)
class Weight:
    """One stored tensor, with all its uses in all graphs."""

    tensor: Tensor
    values: dict[Value, bool] = field(default_factory=dict)
    """The values that hold it, in order, each with whether it does so transposed."""
    uses: list[Use] = field(default_factory=list)
    is_precise: bool = False

    @property
    def axis(self) -> int:
        return self.uses[0].axis

    @property
    def name(self) -> str:
        return next(
            (value.name for value in sorted(self.values, key=self.values.__getitem__) if value.name), ""
        )

    def names(self) -> set[str]:
        """What a user may call it: by its own names, or by those of the nodes that read it."""
        nodes = [value.node for value in self.values if value.node] + [use.node for use in self.uses]
        own = {name for value in self.values for name in value.names}
        return own.union(*([node.name, *source_names(node)] for node in nodes))

    def is_used_as(self, kind: str) -> bool:
        return any(use.kind == kind for use in self.uses)


def expose_products(graph: Graph, ops: OpSet) -> bool:
    """Decompose the fused ops that read float weights, so that their products and norms show."""
    changed = False
    for node in list(graph.walk()):
        if (node.domain or node.op_type in _HIDING_PRODUCTS) and any(map(_floats, node.inputs)):
            is_lowered = ops.own("lowering", node.op)
            changed |= not is_lowered and decompose(node, ops) is not None
    return changed


def find_weights(graph: Graph) -> list[Weight]:
    """The weights, in the order of their last use. One that any other op reads too is left out."""
    found: dict[Tensor, Weight] = {}
    others: set[Tensor] = set()
    order = {node: place for place, node in enumerate(graph.walk())}
    for node in order:
        if not node.is_constant or not (tensor := _large_floats(node.outputs[0])):
            continue
        weight = found.setdefault(tensor, Weight(tensor))
        weight.is_precise |= PRECISE in node.rt_info
        for value in _widened(node.outputs[0]):
            uses = [_use(consumer, value) for consumer in value.consumers]
            weight.values[value] = False
            weight.uses += filter(None, uses)
            if value.is_output or not all(uses):
                others.add(tensor)
    weights = list(_tied([w for w in found.values() if w.uses and w.tensor not in others]))
    places = {value: place for node, place in order.items() for value in node.outputs}
    for weight in weights:
        weight.values = dict(sorted(weight.values.items(), key=lambda item: places[item[0]]))
    return sorted(weights, key=lambda weight: max(order[use.node] for use in weight.uses))


def _floats(value: Value | None) -> Tensor | None:
    tensor = value and value.fact.value
    return tensor if tensor and tensor.type in _FLOATS else None


def _large_floats(value: Value) -> Tensor | None:
    tensor = _floats(value)
    return tensor if tensor and tensor.size > SMALL and len(tensor.shape) > 1 else None


def _widened(constant: Value) -> list[Value]:
    """A constant, or its casts if it is stored in 16 bits and only read as float32."""
    casts = [node.outputs[0] for node in constant.consumers if node.op == "Cast"]
    is_widened = len(casts) == len(constant.consumers) and all(v.fact.type in _FLOATS for v in casts)
    return casts if is_widened and not constant.is_output else [constant]


def _use(node: Node, value: Value) -> Use | None:
    if node.inputs.count(value) > 1:
        return None
    position, rank = node.inputs.index(value), value.rank
    if node.op in ("MatMul", "Gemm") and position < 2:
        is_transposed = node.attributes.get(("transA", "transB")[position], 0)
        return Use(node, "product", rank - 1 - (position ^ bool(is_transposed)))
    if node.op in ("Conv", "ConvTranspose") and position == 1:
        return Use(node, "convolution", 1)
    is_lookup = node.op == "Gather" and position == 0 and rank == 2 and node.attributes["axis"] in (0, -2)
    return Use(node, "table", 1) if is_lookup and not _is_factor(node.outputs[0]) else None


def _is_factor(rows: Value) -> bool:
    """Whether looked-up rows only multiply activations, as rotary sines and cosines do."""
    pending, seen = [rows], set[Node]()
    while pending:
        if (value := pending.pop()).is_output:
            return False
        for node in set(value.consumers) - seen:
            seen.add(node)
            is_product = node.op == "Mul" and not any(x and x.fact.value for x in node.inputs)
            if node.op in MOVEMENTS:
                pending += node.outputs
            elif not is_product and node.op_type not in ("RotaryEmbedding", "Shape"):
                return False
    return True


def _tied(weights: list[Weight]) -> Iterator[Weight]:
    """Merge each matrix that is an embedding table transposed into that table."""
    tables = {weight.tensor: weight for weight in weights if weight.is_used_as("table")}
    transposes = Transposes(tables)
    for weight in weights:
        tensor = weight.tensor
        original = transposes.find(tensor) if transposes.fits(tensor) and tensor not in tables else None
        if original and (table := tables.get(original)):
            table.values |= dict.fromkeys(weight.values, True)
            table.uses += [use._replace(axis=1 - use.axis) for use in weight.uses]
            table.is_precise |= weight.is_precise
        else:
            yield weight
