"""Turns the states of a model into variables, which ReadValue layers read and Assign layers write."""

from collections import Counter
from itertools import takewhile

from graphferry.errors import InvalidModelError
from graphferry.graph import (
    ElementType,
    Fact,
    Graph,
    Model,
    Node,
    Tensor,
    Value,
    constant_node,
    replace_value,
)
from graphferry_ir._vocabulary import shape_text
from graphferry_ir._write.names import tensor_name


def attach_states(model: Model) -> None:
    """Replace the ports of each state by its layers.

    Only the writer may see the graph afterwards: no output needs an Assign, so pruning would remove it.
    """
    if not model.states:
        return
    graph = model.graph
    inputs = {value.name: value for value in graph.inputs}
    places = {name: k for k, name in enumerate(graph.output_names)}
    for state in model.states:
        if state.input not in inputs or not {state.output, state.initial or state.output} <= places.keys():
            raise InvalidModelError(f"{state} names an input or an output that the model does not have")
    firsts = {state: graph.outputs[places[state.initial]] for state in model.states if state.initial}
    rest, readers = graph.hoist(firsts.values()), Counter(firsts.values())
    early = set(takewhile(lambda node: node is not rest, graph))
    assigns = []
    for state in model.states:
        past, first = inputs[state.input], firsts.get(state)
        if not early.isdisjoint(past.consumers):
            raise InvalidModelError(f"the first value of a state depends on the state {state.input!r}")
        if first and readers[first] == 1 and first.fact.shape and first.fact.static_shape is None:
            first = _kept_apart(graph, first, rest)
        variable = {"variable_id": tensor_name(state.input + state.output), "version": "opset6"}
        described = {**variable, "variable_type": past.type, "variable_shape": shape_text(past.fact.shape)}
        read = Node("ReadValue", [first] if first else [], described, domain="ir", name=state.input)
        graph.insert(read, rest).outputs[0].fact = past.fact
        replace_value(past, read.outputs[0])
        graph.inputs.remove(past)
        assigns.append((state.output, variable, past.fact))
    for name, variable, fact in assigns:
        assign = Node("Assign", [graph.outputs[places[name]]], variable, domain="ir", name=name)
        graph.insert(assign).outputs[0].fact = fact
    hidden = {name for state in model.states for name in (state.output, state.initial) if name}
    kept = [k for k, name in enumerate(graph.output_names) if name not in hidden]
    graph.set_outputs([graph.outputs[k] for k in kept], [graph.output_names[k] for k in kept])


def _kept_apart(graph: Graph, first: Value, before: Node | None) -> Value:
    """Give a state's first value as the second half of two copies of it.

    The CPU device moves layers that only one ReadValue needs into it. That ReadValue then fails to load in
    front of a Concat, and stays empty if it starts so. A layer whose first output is unused is not moved.
    """
    twice = graph.insert(Node("Concat", [first, first], {"axis": 0}, domain="ir"), before).outputs[0]
    twice.fact = Fact(first.type, (2 * first.shape[0], *first.shape[1:]))
    axis = graph.insert(constant_node(Tensor.of(0, ElementType.INT64)), before).outputs[0]
    split = graph.insert(Node("Split", [twice, axis], {"num_splits": 2}, outputs=2, domain="ir"), before)
    for half in split.outputs:
        half.fact = first.fact
    return split.outputs[1]
