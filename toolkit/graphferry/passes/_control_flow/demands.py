"""What the readers of a value demand of its rank, and which ranks they leave it.

Demands flow backwards by elimination: a rank is supposed, facts are inferred forwards, and the rank is
ruled out if a node objects. So every rule for facts serves as a demand too. The table here adds what
those rules are lenient about, and a declared rank is the demand of one more reader.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphferry.errors import InvalidModelError, Unknown
from graphferry.graph import Fact, Graph, Node, Shape, Value
from graphferry.graph._runtime_info import Mark
from graphferry.opset import OpSet, known_dim
from graphferry.opset._apply import infer_node

MAX_RANK = 8
_EXPECTED = "expected_rank"


class Objection(InvalidModelError):
    """A rank that inference accepts, but that the op's definition rules out."""


class Unexpected(Objection):
    """A rank other than the declared one. Declarations can be stale, so this counts last."""


class _Expected(Mark):
    __slots__ = ("rank", "reason")

    def __init__(self, rank: int, reason: str) -> None:
        self.rank, self.reason = rank, reason


def _has_channels(x: Value, scale: Value, *_: object) -> bool:
    sizes = x.shape[1:2] + scale.shape
    return x.rank > 1 and len({size for size in sizes if isinstance(size, int)}) < 2


_DEMANDS: dict[str, Any] = {
    **dict.fromkeys(["GRU", "LSTM", "RNN"], lambda x, *_: x.rank == 3),
    **dict.fromkeys(
        ["DepthToSpace", "LRN", "MaxRoiPool", "RoiAlign", "SpaceToDepth"], lambda x, *_: x.rank == 4
    ),
    **dict.fromkeys(["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"], lambda x: x.rank > 2),
    **dict.fromkeys(["GatherElements", "GridSample"], lambda x, places: x.rank == places.rank),
    "BatchNormalization": _has_channels,
    "Gemm": lambda a, b, *_: a.rank == b.rank == 2,
    "InstanceNormalization": lambda x, *others: x.rank > 2 and _has_channels(x, *others),
    "NonMaxSuppression": lambda boxes, scores, *_: boxes.rank == scores.rank == 3,
    "ScatterElements": lambda x, places, new: x.rank == places.rank == new.rank,
    "ScatterND": lambda x, places, new: (
        places.rank > 0 and new.rank == x.rank + places.rank - known_dim(places, -1) - 1
    ),
    "Trilu": lambda x, *_: x.rank > 1,
}
_ALONG_AN_AXIS = frozenset(
    "Hardmax LayerNormalization LogSoftmax LpNormalization RMSNormalization Softmax".split()
)


def is_open(value: Value) -> bool:
    """Whether a tensor has no known rank."""
    return value.fact.shape is None and value.fact.kind == "tensor"


def check(node: Node, ops: OpSet) -> None:
    """Infer a node's facts, and raise InvalidModelError if it cannot take the ranks of its operands."""
    infer_node(node, ops)
    x, expected = node.inputs[0] if node.inputs else None, node.rt_info.get(_EXPECTED)
    if x is None or is_open(x):
        return
    if isinstance(expected, _Expected) and x.rank != expected.rank:
        raise Unexpected(expected.reason)
    try:
        fits = node.op not in _DEMANDS or _DEMANDS[node.op](*node.inputs)
    except Unknown:
        return
    if not fits or (node.op in _ALONG_AN_AXIS and not -x.rank <= node.attributes["axis"] < x.rank):
        raise Objection(f"{node} cannot take {', '.join(str(v.fact) for v in node.inputs[:3] if v)}")


def expect(graph: Graph, index: int, rank: int, reason: str) -> None:
    """Put an Identity that demands a rank before one of a graph's outputs. Folding removes it again."""
    outputs = list(graph.outputs)
    old = outputs[index]
    node = graph.insert(Node("Identity", [old], name=old.node.name if old.node else ""))
    node.rt_info[_EXPECTED], node.outputs[0].fact = _Expected(rank, reason), old.fact
    outputs[index] = node.outputs[0]
    graph.set_outputs(outputs, graph.output_names)


def survivors(values: Sequence[Value], shape: Callable[[int], Shape], keys: range, ops: OpSet) -> list[int]:
    """The keys whose shapes some values can all have. They are inputs of one graph, or there is only one."""
    found = {key: _objection({v: Fact(v.fact.type, shape(key)) for v in values}, ops) for key in keys}
    unopposed = [key for key, objection in found.items() if objection is None]
    return unopposed or [key for key, objection in found.items() if isinstance(objection, Unexpected)]


def _objection(supposed: Mapping[Value, Fact], ops: OpSet) -> InvalidModelError | None:
    """Infer as far as the supposed facts make a difference, and then put all facts back."""
    earlier = {value: value.fact for value in supposed}
    pending = {reader for value in supposed for reader in value.consumers}
    first = next(iter(supposed))
    graph, visited = first.graph, []
    found: InvalidModelError | None = None
    assert graph is not None
    for value, fact in supposed.items():
        value.fact = fact
    node = graph.after(first.node) if first.node else next(iter(graph), None)
    while node and pending:
        if node in pending:
            pending.remove(node)
            visited.append(node)
            earlier.update((value, value.fact) for value in node.outputs)
            try:
                check(node, ops)
            except Unexpected as error:
                found = error
            except InvalidModelError as error:
                found = error
                break
            for value in node.outputs:
                if _outline(value.fact) != _outline(earlier[value]):
                    pending.update(value.consumers)
        node = graph.after(node)
    for value, fact in earlier.items():
        value.fact = fact
    for node in visited:
        if node.subgraphs:
            infer_node(node, ops)
    return found


def _outline(fact: Fact) -> object:
    shape = fact.shape and [dim if isinstance(dim, int) else None for dim in fact.shape]
    return shape, fact.value is None
