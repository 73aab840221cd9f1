"""Follows a graph's inner tensors: which are random, and which is the first to differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from graphferry._verify._compare import compare
from graphferry._verify._subjects import Subject
from graphferry._verify._tolerance import Tolerance
from graphferry._verify.verdict import Comparison
from graphferry.graph import Array, ElementType, Graph, Node, Value

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_FIRST_ROUND = 32
_ROUND_BYTES = 256 << 20


def random_values(graph: Graph) -> dict[Value, Node]:
    """Each value that depends on a random op, with such an op."""
    found: dict[Value, Node] = {}
    for node in graph:
        causes = [found[v] for v in node.inputs if v in found] + [node] * is_random(node)
        if causes:
            found.update(dict.fromkeys(node.outputs, causes[0]))
    return found


def is_random(node: Node) -> bool:
    if any(is_random(inner) for subgraph in node.subgraphs for inner in subgraph):
        return True
    if node.op != "Dropout":
        return node.op_type.startswith(_RANDOM)
    ratio, training = (*node.inputs, None, None)[1:3]
    rate = ratio and ratio.array()
    return training is not None and training.ints() != (0,) and (rate is None or bool(rate.any()))


def steady_values(graph: Graph, random: Mapping[Value, Node]) -> list[Value]:
    """The named results of nodes, in order, that depend on the inputs and on nothing random."""
    return [
        value
        for node in graph
        for value in node.outputs
        if value.names and value.is_used and value not in random and can_be_shown(value)
    ]


def can_be_shown(value: Value) -> bool:
    fact = value.fact
    is_plain = fact.type is None or fact.type < ElementType.BFLOAT16  # The types that NumPy has.
    return is_plain and fact.kind == "tensor" and fact.value is None


def compare_inner(
    values: Sequence[Value], sides: Sequence[Subject], inputs: Mapping[str, Array], tolerance: Tolerance
) -> tuple[dict[Value, Comparison], int]:
    """The values that both sides can show, and their bytes. A backend may hold one in another type."""
    names = [name for value in values for name in value.names]
    got = sides[1].run(inputs, names)
    expected = sides[0].run(inputs, list(got)) if got else {}
    found = {
        value: compare(name, expected[name], got[name].astype(expected[name].dtype, copy=False), tolerance)
        for value in values
        for name in value.names
        if name in expected
    }
    return found, sum(array.nbytes for array in got.values())


def in_rounds(
    values: Sequence[Value], look: Callable[[Sequence[Value]], tuple[Mapping[Value, Comparison], int]]
) -> Iterator[tuple[Value, Comparison]]:
    """Look at the values in rounds, each as large as the bytes of the last showed to be affordable."""
    count = _FIRST_ROUND
    while values:
        found, size = look(values[:count])
        yield from found.items()
        values, count = values[count:], max(1, min(8 * count, count * _ROUND_BYTES // (size + 1)))
