from graphferry.graph import Graph, Node, replace_value


def test_replacements_reach_a_wide_node_in_their_order():
    graph = Graph()
    values = [graph.add_input(f"v{k}") for k in range(200)]
    wide = graph.insert(Node("Concat", [*values[:100], values[0], None]))
    graph.set_outputs(values[:100])
    expected = [*values[:100], values[0], None]
    for old, new in (0, 100), (1, 0), (100, 2), (2, 101), (0, 1):
        replace_value(values[old], values[new])
        expected = [values[new] if value is values[old] else value for value in expected]
    assert values[101].consumers == [wide]
    assert (wide.inputs, graph.outputs) == (tuple(expected), tuple(expected[:100]))
    replace_value(values[3], values[102])
    wide.set_inputs(values[:2])
    assert (type(wide), wide.inputs, values[102].consumers) == (Node, tuple(values[:2]), [])
