"""Follows a graph's inner tensors: which are random, and which is the first to differ."""

from collections.abc import Mapping, Sequence

from graphferry._verify._compare import Tolerance, compare
from graphferry._verify._subjects import Subject
from graphferry._verify.verdict import Comparison, Divergence
from graphferry.graph import Array, ElementType, Graph, Node, Value, source_names

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_FIRST_ROUND = 16
_ROUND_BYTES = 256 << 20


def random_values(graph: Graph) -> dict[Value, Node]:
    """Each value that depends on a random op, with such an op."""
    found: dict[Value, Node] = {}
    for node in graph:
        inner = (n for subgraph in node.subgraphs for n in subgraph.walk())
        causes = [found[v] for v in node.inputs if v in found] + [n for n in (node, *inner) if _is_random(n)]
        if causes:
            found.update(dict.fromkeys(node.outputs, causes[0]))
    return found


def _is_random(node: Node) -> bool:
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
        if value.names and value.is_used and value not in random and _can_be_shown(value)
    ]


def _can_be_shown(value: Value) -> bool:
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


def first_difference(
    values: Sequence[Value],
    sides: Sequence[Subject],
    inputs: Mapping[str, Array],
    tolerance: Tolerance,
    layers: Mapping[str, Sequence[str]],
) -> Divergence | None:
    """Look at the values in rounds, each as large as the last one showed to be affordable."""
    count = _FIRST_ROUND
    while values:
        found, size = compare_inner(values[:count], sides, inputs, tolerance)
        for value, comparison in found.items():
            if comparison.problem and (node := value.node):
                name = (source_names(node) or [node.name])[0]
                return Divergence(name, node.op, comparison, tuple(layers.get(name, ())))
        values, count = values[count:], max(1, min(4 * count, count * _ROUND_BYTES // (size + 1)))
    return None
