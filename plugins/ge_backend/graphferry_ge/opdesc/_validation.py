"""Checks a graph before it is written. GE's own loader accepts most of these faults in silence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphferry.errors import InvalidModelError
from graphferry.formats import topological_order
from graphferry.graph import Tensor
from graphferry_ge.opdesc._descs import DATA_TYPES
from graphferry_ge.opdesc._graph import ComputeGraph, Input, OpDesc, Output
from graphferry_ge.opdesc._prototypes import PortSpec, Prototype, spread
from graphferry_ge.opdesc._weights import CONST_TYPES

_FAULTS_SHOWN = 10


def validate(graph: ComputeGraph, prototypes: Iterable[Prototype] = ()) -> None:
    """Raise InvalidModelError unless a graph and its subgraphs are sound.

    Each op must fit its prototype: one that this package ships, or one of `prototypes`.
    """
    extra = {prototype.type: prototype for prototype in prototypes}
    graphs = graph.graphs()
    faults = [f"two graphs are named {name!r}" for name in _repeated(inner.name for inner in graphs)]
    for inner in graphs:
        faults += _graph_faults(inner, extra)
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN} more"] if len(faults) > _FAULTS_SHOWN else []
        raise InvalidModelError("\n  ".join(["the GE graph is not valid:", *faults[:_FAULTS_SHOWN], *more]))


def in_order(graph: ComputeGraph) -> list[OpDesc]:
    """Its ops with producers first, and otherwise as they came."""

    def producers(op: OpDesc) -> list[OpDesc]:
        sources = [source.op for port in op.inputs if (source := port.source)]
        return [producer for producer in (*sources, *op.control_inputs) if producer.graph is graph]

    return topological_order(
        graph,
        producers,
        lambda ring: InvalidModelError(f"the graph {graph.name!r} has a cycle, through {ring[0]}"),
    )


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _graph_faults(graph: ComputeGraph, extra: Mapping[str, Prototype]) -> Iterator[str]:
    ops = in_order(graph)
    yield from (f"two ops are named {name!r}" for name in _repeated(op.name for op in ops))
    indices = [op.attributes.get("index") for op in ops if op.type == "Data"]
    if set(indices) != set(range(len(indices))):
        yield f"the Data ops of {graph.name!r} have the indices {indices}, not 0 to {len(indices) - 1}"
    if sum(op.type == "NetOutput" for op in ops) != 1:
        yield f"the graph {graph.name!r} must have exactly one NetOutput"
    for op in ops:
        for fault in _op_faults(op, extra):
            yield f"{op}: {fault}"


def _op_faults(op: OpDesc, extra: Mapping[str, Prototype]) -> Iterator[str]:
    if not op.name:
        yield "it has no name"
    for port in op.inputs:
        if (source := port.source) is None:
            if not port.optional and op.type not in ("Data", "PlaceHolder"):
                yield f"its input {port.name} is not connected"
        elif source.op.graph is not op.graph:
            yield f"its input {port.name} comes from {source.op}, which is not in the same graph"
        elif source.desc.type is not port.desc.type:
            yield f"its input {port.name} is {port.desc.type}, but {source.op} gives {source.desc.type}"
    for earlier in op.control_inputs:
        if earlier.graph is not op.graph:
            yield f"it waits for {earlier}, which is not in the same graph"
    for output in op.outputs:
        if output.desc.type not in DATA_TYPES:
            yield f"GE has no element type {output.desc.type}, which its output {output.name} would need"
    if op.type in CONST_TYPES and op.outputs and isinstance(value := op.attributes.get("value"), Tensor):
        desc = op.outputs[0].desc
        if (value.type, value.shape) != (desc.type, desc.shape):
            yield f"its value is {value}, but its output is {desc.type}{list(desc.shape or ())}"
    if prototype := extra.get(op.type) or Prototype.find(op.type):
        yield from _prototype_faults(op, prototype)
    elif op.type != "NetOutput":
        yield "no prototype is known for this type"


def _prototype_faults(op: OpDesc, prototype: Prototype) -> Iterator[str]:
    if op.inputs and op.outputs:
        prototype = prototype.form(op.inputs[0].desc.type, op.outputs[0].desc.type)
    if op.inputs or prototype.inputs:
        yield from _port_faults(op.inputs, spread(prototype.inputs, len(op.inputs)), "inputs")
    yield from _port_faults(op.outputs, spread(prototype.outputs, len(op.outputs)), "outputs")
    for name, declared in prototype.attributes.items():
        if name in op.attributes:
            if not declared.fits(op.attributes[name]):
                yield f"its attribute {name} must be of the kind {declared.kind}"
        elif declared.default is None:
            yield f"it needs the attribute {name}"
    if tuple(op.subgraphs) != prototype.subgraphs or None in op.subgraphs.values():
        yield f"it needs the subgraphs {list(prototype.subgraphs)}"


def _port_faults(ports: Sequence[Input | Output], specs: Sequence[PortSpec], side: str) -> Iterator[str]:
    if (names := [port.name for port in ports]) != (expected := [spec.name for spec in specs]):
        yield f"its {side} are {names}, but must be {expected}"
        return
    for port, spec in zip(ports, specs, strict=True):
        if spec.types and port.desc.type and port.desc.type not in spec.types:
            yield f"its port {port.name} cannot be {port.desc.type}"
        elif isinstance(port, Input) and port.optional and not spec.optional:
            yield f"its input {port.name} is not optional"
