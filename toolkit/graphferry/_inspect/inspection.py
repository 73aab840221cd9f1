"""What a model takes, gives, holds and costs. No large weight is read."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from graphferry._pipeline.conversion import Conversion
from graphferry._plugins.registry import Registry
from graphferry.errors import InvalidModelError, Refusal, Unsupported, UnsupportedModelError
from graphferry.graph import (
    Dim,
    ElementType,
    Expr,
    Fact,
    FileRange,
    Graph,
    Layout,
    Model,
    Node,
    Tensor,
    bounds,
)
from graphferry.graph._dim import total
from graphferry.opset import OpSet
from graphferry.opset._cost import is_opaque, node_cost
from graphferry.opset._facts.constants import operand_layouts
from graphferry.opset._facts.shapes import MAX_ELEMENTS
from graphferry.passes._fold import fold_node
from graphferry.passes._prune import prune
from graphferry.passes._shaping.bind import symbols_of
from graphferry.plugin import Backend

_HEAVIEST = 10
_TYPICAL_SIZE = 128  # What every symbol stands for while nodes are ranked.


@dataclass(frozen=True)
class Port:
    """An input or an output. None means unknown."""

    name: str
    type: str | None
    shape: tuple[int | str, ...] | None
    """Each dim is a number, or text: a symbol, a formula, a range such as "batch=1..8", or "?"."""
    kind: str


@dataclass(frozen=True)
class Weights:
    """The constants of one element type."""

    parameters: int
    bytes: int


@dataclass(frozen=True)
class NodeCost:
    name: str
    op: str
    macs: int | str
    bytes: int
    """The size of the constants that it reads."""


@dataclass(frozen=True)
class Inspection:
    """The outcome of `inspect`."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    symbols: tuple[str, ...]
    ops: dict[str, int]
    """How often each op occurs, subgraphs included and constants aside. The commonest comes first."""
    parameters: int
    bytes: int
    weights: dict[str, Weights]
    """`parameters` and `bytes` by element type."""
    macs: int | str
    """The multiply-adds of one run, or their formula. It ends in "?" if a dim that counts is unknown."""
    uncounted: dict[str, int]
    """The ops that are missing from `macs`, for an unknown dim or for want of a cost rule."""
    heaviest: tuple[NodeCost, ...]
    refusals: dict[str, tuple[Refusal, ...]]
    """For each backend, the nodes that it cannot express."""

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        refusals = {name: [refusal._asdict() for refusal in found] for name, found in self.refusals.items()}
        return dataclasses.asdict(self) | {"refusals": refusals}


def inspect_model(model: Model, registry: Registry) -> Inspection:
    """Describe a model whose facts are inferred. It is consumed."""
    graph, ops = model.graph, registry.ops()
    backends = [backend for backend in registry.backends if "decoder" not in backend.wants]
    refusals = {backend.name: _refusals(model.copy(), backend, registry) for backend in backends}
    _drop_dead_branches(graph)
    prune(graph)
    weights = _weights(graph, ops)
    costs = {node: node_cost(node, ops) for node in list(graph) if not node.is_constant}
    unknown = [node for node, cost in costs.items() if _is_unknown(cost)]
    opaque = [node for node in graph.walk() if is_opaque(node, ops)]
    macs = _plain(total(cost for cost in costs.values() if not _is_unknown(cost)))
    return Inspection(
        inputs=tuple(_port(value.name, value.fact) for value in graph.inputs),
        outputs=tuple(map(_port, graph.output_names, (value.fact for value in graph.outputs))),
        symbols=tuple(symbols_of(graph)),
        ops=dict(Counter(node.op for node in graph.walk() if not node.is_constant).most_common()),
        parameters=sum(entry.parameters for entry in weights.values()),
        bytes=sum(entry.bytes for entry in weights.values()),
        weights=weights,
        macs=macs if not unknown else f"{macs} + ?" if macs else "?",
        uncounted=dict(Counter(node.op for node in dict.fromkeys(unknown + opaque)).most_common()),
        heaviest=_heaviest(costs),
        refusals=refusals,
    )


def _refusals(model: Model, backend: Backend, registry: Registry) -> tuple[Refusal, ...]:
    try:
        Conversion(registry, backend).prepare(model)
    except UnsupportedModelError as error:
        return error.refusals
    except (InvalidModelError, Unsupported) as error:
        return (Refusal("", "", str(error)),)
    return ()


def _drop_dead_branches(graph: Graph) -> None:
    """Nothing else is folded, since a tied weight and its transpose would then be two."""
    pending = list(reversed(graph))
    while pending:
        node = pending.pop()
        if node.op == "If" and (taken := fold_node(node)) is not None:
            pending += reversed(taken)
        elif node.attributes:
            for subgraph in node.subgraphs:
                _drop_dead_branches(subgraph)


def _weights(graph: Graph, ops: OpSet) -> dict[str, Weights]:
    tensors: dict[object, Tensor] = {}
    layouts: dict[object, Layout] = {}
    for node in graph.walk():
        if node.is_constant and (tensor := node.outputs[0].fact.value) and _is_weight(tensor):
            tensors[_identity(tensor)] = tensor
        for value, layout in zip(node.inputs, operand_layouts(node, ops), strict=False):
            if layout and value and value.fact.value:
                layouts[_identity(value.fact.value)] = layout
    counts, sizes = Counter[str](), Counter[str]()
    for key, tensor in tensors.items():
        format, shape = layouts[key][:2] if key in layouts else (str(tensor.type), tensor.shape)
        counts[format] += math.prod(shape)
        sizes[format] += tensor.nbytes
    return {format: Weights(counts[format], size) for format, size in sizes.most_common()}


def _is_weight(tensor: Tensor) -> bool:
    """Short int64 vectors are shapes, axes and indices, which nobody would call parameters."""
    return tensor.type is not ElementType.INT64 or len(tensor.shape) > 1 or tensor.size > MAX_ELEMENTS


def _identity(tensor: Tensor) -> object:
    storage = tensor.storage
    return (storage.file, storage.offset, storage.size) if isinstance(storage, FileRange) else tensor


def _heaviest(costs: dict[Node, Dim]) -> tuple[NodeCost, ...]:
    """Ranked by multiply-adds, then by weights."""
    loads = {node: (_typical(cost), _bytes_read(node)) for node, cost in costs.items()}
    ranked = sorted((node for node in loads if any(loads[node])), key=loads.__getitem__, reverse=True)
    return tuple(NodeCost(n.name, n.op, _plain(costs[n]), loads[n][1]) for n in ranked[:_HEAVIEST])


def _typical(cost: Dim) -> float:
    if isinstance(cost, Expr) and not _is_unknown(cost):
        try:
            cost = cost.substitute(dict.fromkeys(cost.symbols, _TYPICAL_SIZE))
        except ZeroDivisionError:
            return 0
    return max(bounds(cost)[0], 0)


def _bytes_read(node: Node) -> int:
    operands = [value for value in node.inputs if value]
    stored = [x for value in operands if value.fact.stored and value.node for x in value.node.inputs if x]
    return sum(t.nbytes for t in {value.fact.value for value in operands + stored} if t and _is_weight(t))


def _port(name: str, fact: Fact) -> Port:
    shape = None if fact.shape is None else tuple(map(_dim, fact.shape))
    return Port(name, str(fact.type) if fact.type else None, shape, fact.kind)


def _dim(dim: Dim) -> int | str:
    low, high = bounds(dim)
    if isinstance(dim, int) or not (dim.name or _is_unknown(dim)):
        return _plain(dim)
    if low <= 0 and high == math.inf:
        return dim.name or "?"
    span = f"{max(low, 0)}..{'' if high == math.inf else high}"
    return f"{dim.name}={span}" if dim.name else span


def _is_unknown(dim: Dim) -> bool:
    return isinstance(dim, Expr) and "" in dim.symbols


def _plain(dim: Dim) -> int | str:
    return str(dim) if isinstance(dim, Expr) else int(dim)
