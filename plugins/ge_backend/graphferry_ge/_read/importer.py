"""Turns OpDescs into a model.

Data, Const and control flow become the toolkit's own at once. Any other op becomes a node of a private
domain, which `_ops` rewrites into standard ops as soon as its operands have facts.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphferry.errors import InvalidModelError
from graphferry.graph import (
    FUSED_NAMES,
    Dim,
    ElementType,
    Expr,
    Fact,
    FusedNames,
    Graph,
    Model,
    Node,
    Value,
    constant_node,
)
from graphferry_ge._format import DIM_NAMES, DOMAIN, METADATA, OUTPUT_NAME, SCAN_OUTPUT, SOURCE_NODES, TRUTH
from graphferry_ge._read.context import as_compiled, as_first_written
from graphferry_ge.opdesc import ComputeGraph, NamedAttributes, OpDesc, Output, Prototype, get_weights, load
from graphferry_ge.opdesc._descs import PARENT_INDEX
from graphferry_ge.opdesc._prototypes import spread
from graphferry_ge.opdesc._validation import in_order
from graphferry_ge.opdesc._weights import CONST_TYPES, is_invariant, parent_index

_MAX_OPS_IN_CONDITIONS = 100_000


def read(path: Path) -> Model:
    source = load(path)
    graph = Graph(source.graph.name)
    data = [op for op in source.graph if op.type == "Data"]
    if {_index(op) for op in data} == set(range(len(data))):  # Otherwise ATC numbers them as they come.
        data.sort(key=_index)
    inputs = {op: graph.add_input(op.name, _input_fact(op)) for op in data}
    ending = _ending(source.graph)
    results = _Importer(is_early=_is_early(ending)).fill(graph, source.graph, inputs)
    names = [
        str(dict(port.desc.attributes).get(OUTPUT_NAME) or port.desc.name or value.name)
        for port, value in zip(ending.inputs, results, strict=True)
    ]
    graph.set_outputs(results, names)
    group = source.attributes.get(METADATA)
    entries = group.attributes if isinstance(group, NamedAttributes) else {}
    return Model(graph, {k: v for k, v in entries.items() if isinstance(v, str)}, source.source_files)


def _is_early(ending: OpDesc) -> bool:
    """Whether the file is from an early release of graphferry, which took some ops to mean what ONNX's do.

    Only those files name their outputs on the NetOutput's descriptors without telling ATC the names.
    """
    is_named = any(port.desc.name not in ("", port.name) for port in ending.inputs)
    return is_named and not any(OUTPUT_NAME in dict(port.desc.attributes) for port in ending.inputs)


class _Importer:
    def __init__(self, *, is_early: bool) -> None:
        self._copied, self._is_early = 0, is_early

    def fill(self, graph: Graph, source: ComputeGraph, inputs: Mapping[OpDesc, Value]) -> list[Value]:
        """Add the ops of a GE graph, given the values of its Data ops. Returns its results."""
        values: dict[Output | None, Value | None] = {None: None}
        for op in in_order(source):
            if any(port.source not in values for port in op.inputs):
                raise InvalidModelError(f"the op {op.name!r} reads an output that its producer cannot have")
            operands = [values[port.source] for port in op.inputs]
            if op.type == "Data":
                values[op.output()] = inputs[op]
            elif op.type != "NetOutput":
                values.update(zip(op.outputs, self._op(graph, op, operands), strict=True))
        ending = _ending(source)
        return _connected(ending, [values[port.source] for port in ending.inputs])

    def _op(self, graph: Graph, op: OpDesc, operands: list[Value | None]) -> Sequence[Value]:
        if op.type == "While":
            return self._while(graph, op, _connected(op, operands))
        if op.type in CONST_TYPES:
            node = constant_node(get_weights(op)[0])
        elif op.type == "If":
            node = self._if(graph, op, _connected(op, operands))
        else:
            node = _node(op, operands)
            node.attributes |= as_first_written(op) if self._is_early else as_compiled(op)
        if len(node.outputs) != len(op.outputs):
            raise InvalidModelError(f"{op} has {len(op.outputs)} outputs")
        return _add(graph, node, op, op.outputs)

    def _if(self, graph: Graph, op: OpDesc, operands: list[Value]) -> Node:
        if not operands:
            raise InvalidModelError(f"{op} has no condition")
        branches = {}
        for place in "then_branch", "else_branch":
            branch = branches[place] = Graph(place)
            arguments = {k: branch.add_input("") for k in range(1, len(operands))}
            branch.set_outputs(self._call(branch, op, place, arguments, len(op.outputs)))
        inputs = [_truth(graph, operands[0], op), *operands[1:]]
        return Node("If", inputs, branches, outputs=len(op.outputs), captures=len(operands) - 1)

    def _while(self, graph: Graph, op: OpDesc, operands: list[Value]) -> list[Value]:
        """A Loop whose condition is worked out once ahead, and again at the end of its body."""
        if len(op.outputs) != len(operands):
            raise InvalidModelError(f"{op} must have as many outputs as inputs")
        scanned = _scan_outputs(op)
        fixed = [k for k in range(len(operands)) if k in scanned or is_invariant(op, k)]
        carried = sorted(set(range(len(operands))) - set(fixed))
        body = Graph("body")
        body.add_input("", Fact(ElementType.INT64, ()))
        body.add_input("", Fact(ElementType.BOOL, ()))
        results = self._call(
            body, op, "body", {k: body.add_input("") for k in carried + fixed}, len(operands)
        )
        rows = [_sole_row(body, results[k]) for k in scanned]
        body.set_outputs([self._condition(body, op, results), *(results[k] for k in carried), *rows])
        inputs = [None, self._condition(graph, op, operands), *(operands[k] for k in carried + fixed)]
        given = carried + scanned
        node = Node("Loop", inputs, {"body": body}, outputs=len(given), captures=len(fixed))
        finals = dict(zip(given, _add(graph, node, op, [op.outputs[k] for k in given]), strict=True))
        return [finals.get(k, value) for k, value in enumerate(operands)]

    def _condition(self, graph: Graph, op: OpDesc, state: Sequence[Value]) -> Value:
        self._copied += len(list(op.subgraphs.get("cond") or ()))
        if self._copied > _MAX_OPS_IN_CONDITIONS:  # Each is read twice, so nesting doubles the count.
            raise InvalidModelError(f"its loop conditions expand to more than {_MAX_OPS_IN_CONDITIONS} ops")
        return _truth(graph, self._call(graph, op, "cond", dict(enumerate(state)), 1)[0], op)

    def _call(
        self, graph: Graph, op: OpDesc, place: str, arguments: Mapping[int, Value], count: int
    ) -> list[Value]:
        """Add one of an op's subgraphs. Returns its results in the order of that op's outputs."""
        if (source := op.subgraphs.get(place)) is None:
            raise InvalidModelError(f"{op} has no {place}")
        inputs = {}
        for data in (inner for inner in source if inner.type == "Data"):
            position = parent_index(data)
            position = _index(data) + (op.type == "If") if position is None else position
            if position not in arguments:
                raise InvalidModelError(f"{data} stands for input {position} of {op}, which has none such")
            inputs[data] = arguments[position]
        results = self.fill(graph, source, inputs)
        ports = enumerate(_ending(source).inputs)
        positions = [dict(port.desc.attributes).get(PARENT_INDEX, k) for k, port in ports]
        if len(positions) != count or any(k not in positions for k in range(count)):
            raise InvalidModelError(f"the {place} of {op} must give {count} results")
        return [results[positions.index(k)] for k in range(count)]


def _scan_outputs(loop: OpDesc) -> list[int]:
    """The states that only collect rows. As scan outputs they spare a runtime a copy in each iteration."""
    body = loop.subgraphs.get("body")
    return [
        k
        for k, port in enumerate(_ending(body).inputs if body else ())
        if dict(port.desc.attributes).get(PARENT_INDEX, k) == k
        and (source := port.source)
        and source.op.type in ("ScatterNdUpdate", "TensorScatterUpdate")
        and source.op.attributes.get(SCAN_OUTPUT)
    ]


def _sole_row(body: Graph, scattered: Value) -> Value:
    assert scattered.node is not None
    row = Node("Squeeze", scattered.node.inputs[2:], {"axis": (0,)}, domain=DOMAIN, name=scattered.name)
    return body.insert(row).outputs[0]


def _node(op: OpDesc, operands: list[Value | None]) -> Node:
    """The node for an ordinary op. Its descriptors lend it only formats, which say how to read an image."""
    attributes: dict[str, Any] = {k: v for k, v in op.attributes.items() if not k.startswith("_")}
    if prototype := Prototype.find(op.type):
        attributes = _declared_attributes(op, prototype)
        specs = spread(prototype.inputs, len(op.inputs))
        by_name = {port.name: k for k, port in enumerate(op.inputs)}
        if len(by_name) != len(op.inputs) or not by_name.keys() <= {spec.name for spec in specs}:
            raise InvalidModelError(f"{op} has the inputs {list(by_name)}, not {[s.name for s in specs]}")
        operands = [operands[by_name[spec.name]] if spec.name in by_name else None for spec in specs]
        for spec, operand in zip(specs, operands, strict=True):
            if operand is None and not spec.optional:
                raise InvalidModelError(f"the input {spec.name} of {op} is not connected")
            if operand and spec.is_image:
                attributes[f"{spec.name}_layout"] = op.input(spec.name).desc.format
    node = Node(op.type, operands, attributes, outputs=len(op.outputs), domain=DOMAIN)
    for value, port in zip(node.outputs, () if prototype else op.outputs, strict=False):
        shape = port.desc.shape
        value.fact = Fact(port.desc.type, shape and tuple(Expr.unknown() for _ in shape))
    return node


def _declared_attributes(op: OpDesc, prototype: Prototype) -> dict[str, Any]:
    """Check an op's attributes against its prototype, and leave out the notes that GE's tools add."""
    for name, declared in prototype.attributes.items():
        value = op.attributes.get(name, declared.default)
        if value is None or not (declared.fits(value) or value == declared.default):
            raise InvalidModelError(f"{op}: it needs the attribute {name}, of the kind {declared.kind}")
    return {name: value for name, value in op.attributes.items() if name in prototype.attributes}


def _add(graph: Graph, node: Node, op: OpDesc, ports: Sequence[Output]) -> Sequence[Value]:
    origins = _strings(op.attributes.get(SOURCE_NODES)) or [op.name]
    node.name, node.rt_info[FUSED_NAMES] = op.name, FusedNames(*origins)
    for value, port in zip(node.outputs, ports, strict=True):
        value.names = (port.desc.name or f"{op.name}:{port.index}",)
    return graph.insert(node).outputs


def _truth(graph: Graph, condition: Value, owner: OpDesc) -> Value:
    return graph.insert(Node(TRUTH, [condition], domain=DOMAIN, name=f"{owner.name}/condition")).outputs[0]


def _ending(graph: ComputeGraph) -> OpDesc:
    found = [op for op in graph if op.type == "NetOutput"]
    if len(found) != 1:
        raise InvalidModelError(f"the graph {graph.name!r} must have one NetOutput, but has {len(found)}")
    return found[0]


def _connected(op: OpDesc, operands: Sequence[Value | None]) -> list[Value]:
    if None in operands:
        raise InvalidModelError(f"input {operands.index(None)} of {op} is not connected")
    return [value for value in operands if value]


def _index(data: OpDesc) -> int:
    index = data.attributes.get("index", 0)
    return index if type(index) is int else -1


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, tuple) else []


def _input_fact(data: OpDesc) -> Fact:
    """ATC reads the input descriptor of a Data op, so that comes first."""
    descs = [port.desc for port in data.inputs] + [port.desc for port in data.outputs]
    desc = next((desc for desc in descs if desc.type), None)
    if desc is None:
        raise InvalidModelError(f"{data} has no element type")
    if desc.shape is None:
        return Fact(desc.type)
    names = dict(enumerate(_strings(data.attributes.get(DIM_NAMES))))
    ranges = dict(desc.attributes).get("shape_range")
    spans = dict(enumerate(ranges)) if isinstance(ranges, tuple) else {}
    return Fact(desc.type, tuple(_dim(dim, names.get(k), spans.get(k)) for k, dim in enumerate(desc.shape)))


def _dim(size: int, name: str | None, span: object) -> Dim:
    if size >= 0:
        return size
    match span:
        case (int(low), int(high)) if 0 <= low <= high or high == -1 < low:
            limits = low, math.inf if high < 0 else high
        case _:
            limits = 0, math.inf
    return Expr.symbol(name, *limits) if name else Expr.unknown(*limits)
