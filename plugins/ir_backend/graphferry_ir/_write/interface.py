"""What callers see of a model: its inputs and outputs, and their names."""

from collections.abc import Mapping
from typing import Any

from graphferry.formats import UniqueNames
from graphferry.graph import ElementType, Graph, Node, Value
from graphferry.plugin import Export
from graphferry_ir._workarounds._workaround import barrier_op
from graphferry_ir._write.names import tensor_name


def separate_outputs(graph: Graph, options: Mapping[str, Any]) -> None:
    """Give each named output a port of its own, so that no release mixes up their names."""
    owners = {value: value.name for value in graph.inputs}
    outputs = []
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        is_taken = owners.setdefault(value, name) != name
        needs_copy = is_taken or (value.node is not None and _is_dynamic_input(value))
        outputs.append(_copy(graph, value, name, options) if needs_copy else value)
    graph.set_outputs(outputs, graph.output_names)


def _is_dynamic_input(value: Value) -> bool:
    """Also behind casts that end in its own type, since the runtime drops those."""
    source = value
    while source.node and source.node.op_type == "Convert" and source.node.inputs[0]:
        source = source.node.inputs[0]
    return source.node is None and source.type is value.type and value.fact.static_shape is None


def _copy(graph: Graph, value: Value, name: str, options: Mapping[str, Any]) -> Value:
    if value.type is ElementType.STRING:  # The CPU device has no Convert for strings.
        parts = graph.insert(
            Node("StringTensorUnpack", [value], outputs=3, domain="ir", name=f"{name}/parts")
        )
        copy = Node("StringTensorPack", parts.outputs, domain="ir", name=name)
    elif _is_dynamic_input(value) and value.type.bits >= (16 if value.type.is_float else 8):
        # The CPU device would drop a Convert, and then return stale memory once the input changes size.
        op_type = barrier_op(value.type, options)
        copy = Node(op_type, [value, value], {"auto_broadcast": "numpy"}, domain="ir", name=name)
    else:
        copy = Node("Convert", [value], {"destination_type": value.type}, domain="ir", name=name)
    copy.outputs[0].fact = value.fact.without_value()
    return graph.insert(copy).outputs[0]


def interface_names(graph: Graph, export: Export) -> dict[Value, str]:
    """The one name of each input and output. The runtime would show any other in its place."""
    given = {value: value.name for value in graph.inputs} | dict(
        zip(graph.outputs, graph.output_names, strict=True)
    )
    names, unique = {}, UniqueNames()
    for value, name in sorted(given.items(), key=lambda item: tensor_name(item[1]) != item[1]):
        names[value] = unique.claim(tensor_name(name) or "unnamed")
        if names[value] != name:
            export.warn(f"IR cannot hold the name {name!r}, so it is now {names[value]!r}")
    return names
