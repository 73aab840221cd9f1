import pytest

from graphferry.errors import InvalidModelError
from graphferry.graph import Graph, Node, replace_node


def chain(length):
    graph = Graph()
    value = graph.add_input("x")
    for k in range(length):
        value = graph.insert(Node("Relu", [value], name=f"n{k}")).outputs[0]
    graph.set_outputs([value], ["y"])
    return graph


def test_a_loop_survives_edits_and_visits_later_insertions():
    graph, seen = chain(3), []
    for node in graph:
        seen.append(node.name)
        if node.name == "n0":
            following = node.outputs[0].consumers[0]
            graph.insert(Node("Abs", node.inputs, name="later"), following)
            replace_node(following, node.outputs)
    assert seen == ["n0", "later", "n2"]
    assert [node.name for node in reversed(graph)] == seen[::-1]
    assert len(graph) == 3


def test_a_node_in_use_cannot_be_removed():
    graph = chain(2)
    for node in graph:
        with pytest.raises(InvalidModelError, match="in use"):
            graph.remove(node)


def test_replacing_hands_over_the_name_and_the_consumers():
    graph = chain(1)
    (old,) = graph
    old.outputs[0].names = ("t",)
    first = graph.insert(Node("Neg", old.inputs), old)
    second = graph.insert(Node("Abs", first.outputs), old)
    replace_node(old, second.outputs, [first, second])
    assert [node.name for node in graph] == ["n0/Neg", "n0"]
    assert (graph.outputs, graph.output_names, second.outputs[0].names) == (second.outputs, ["y"], ("t",))


def test_a_copy_is_independent_however_long_the_chain():
    graph = chain(20_000)
    twin = graph.copy()
    for node in twin:
        replace_node(node, node.inputs)
    assert (len(graph), len(twin)) == (20_000, 0)
    assert twin.outputs[0] is twin.inputs[0]


def test_copying_names_a_node_that_reads_another_graphs_value():
    graph = chain(1)
    graph.insert(Node("Abs", chain(1).inputs, name="stray"))
    with pytest.raises(InvalidModelError, match="stray"):
        graph.copy()
