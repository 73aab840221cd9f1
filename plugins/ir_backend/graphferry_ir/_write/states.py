"""Turns the states of a model into variables, which ReadValue layers read and Assign layers write."""

from itertools import takewhile

from graphferry.errors import InvalidModelError
from graphferry.graph import Model, Node, replace_value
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
    rest = graph.hoist(graph.outputs[places[state.initial]] for state in model.states if state.initial)
    early = set(takewhile(lambda node: node is not rest, graph))
    assigns = []
    for state in model.states:
        past = inputs[state.input]
        if not early.isdisjoint(past.consumers):
            raise InvalidModelError(f"the first value of a state depends on the state {state.input!r}")
        variable = {"variable_id": tensor_name(state.input + state.output), "version": "opset6"}
        described = {**variable, "variable_type": past.type, "variable_shape": shape_text(past.fact.shape)}
        initial = [graph.outputs[places[state.initial]]] if state.initial else []
        read = graph.insert(Node("ReadValue", initial, described, domain="ir", name=state.input), rest)
        replace_value(past, read.outputs[0])
        graph.inputs.remove(past)
        read.outputs[0].fact = past.fact
        assigns.append((state.output, variable, past.fact))
    for name, variable, fact in assigns:
        assign = Node("Assign", [graph.outputs[places[name]]], variable, domain="ir", name=name)
        graph.insert(assign).outputs[0].fact = fact
    hidden = {name for state in model.states for name in (state.output, state.initial) if name}
    kept = [k for k, name in enumerate(graph.output_names) if name not in hidden]
    graph.set_outputs([graph.outputs[k] for k in kept], [graph.output_names[k] for k in kept])
