"""Turns a lowered model into OpDescs, and writes them.

A lowered If or While keeps the toolkit's layout, in which its last inputs are captures. GE's While has
a result for every input, so the captures are handed through its body here.
"""

import math
from collections.abc import Sequence

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.formats import UniqueNames
from graphferry.graph import Expr, Graph, Model, Node, Value, bounds, source_names
from graphferry.plugin import Export
from graphferry_ge._chips import chip_of
from graphferry_ge._format import DIM_NAMES, KEEP_DTYPE, METADATA, OUTPUT_NAME, SOURCE_NODES
from graphferry_ge._write.command import atc_notes
from graphferry_ge._write.limits import limits_passed
from graphferry_ge._write.precision import keep_integers_exact
from graphferry_ge.opdesc import (
    ComputeGraph,
    GeModel,
    NamedAttributes,
    OpDesc,
    OpDescBuilder,
    Output,
    Prototype,
    TensorDesc,
    const_op,
    get_weights,
    validate,
)
from graphferry_ge.opdesc._builder import instantiate
from graphferry_ge.opdesc._descs import DATA_TYPES, PARENT_INDEX
from graphferry_ge.opdesc._saving import Writer

_LABELLED_NCHW = ("AscendQuant", "AscendDequant")  # On all ports, as by ATC's own ONNX plugins.


def write(model: Model, export: Export) -> None:
    options, chip = export.options, chip_of(export.options)
    exporter, name = _Exporter(), model.graph.name or "model"
    result = GeModel(exporter.graph(model.graph, name, model.graph.outputs), name)
    if model.metadata:
        result.attributes[METADATA] = NamedAttributes("", model.metadata)
    validate(result.graph, exporter.prototypes.values())
    for warning in limits_passed(result.graph, chip):
        export.warn(warning)
    Writer(result, export, exporter.constants.__getitem__).write(
        external_weights=options["external_weights"], text_dump=options["text_dump"]
    )
    if chip:
        from graphferry_ge._write.kernels import chip_notes

        for note in chip_notes(model.graph, result.graph, chip):
            export.note(note)
    shapes = [value.fact.shape for value in model.graph.inputs]
    for note in atc_notes(export.path, result.graph, shapes, options["chip"]):
        export.note(note)


class _Exporter:
    def __init__(self) -> None:
        self.constants: dict[OpDesc, Value] = {}
        self.prototypes: dict[str, Prototype] = {}
        self._graph_count = 0
        self._names = UniqueNames()  # Kept distinct across subgraphs too, which a compiler may inline.

    def graph(
        self, source: Graph, name: str, results: Sequence[Value], first: int | None = None
    ) -> ComputeGraph:
        """`first` is the position, among its owner's inputs, of a subgraph's first input."""
        graph = ComputeGraph(name)
        ports: dict[Value, Output] = {}
        for index, value in enumerate(source.inputs):
            label = value.name if first is None else f"{name}/{value.name or 'input'}"
            data = graph.add(_data(self._names.claim(label or "input"), value, index, is_main=first is None))
            if first is not None:
                data.attributes[PARENT_INDEX] = first + index
            ports[value] = data.output()
        for node in source:
            op = graph.add(self._op(node, ports))
            ports.update(zip(node.outputs, op.outputs, strict=False))
        ending = graph.add(OpDesc(self._names.claim("NetOutput"), "NetOutput"))
        for k, value in enumerate(results):
            desc = TensorDesc(*ports[value].desc[:2])
            if first is None:
                label = source.output_names[k]
                desc = desc._replace(name=label, attributes=((OUTPUT_NAME, label),))
            ending.add_input(f"input{k}").connect(ports[value], desc)
        self._separate_slice_operands(graph)
        keep_integers_exact(graph)
        return graph

    def _separate_slice_operands(self, graph: ComputeGraph) -> None:
        """Give each operand of a slice a Const of its own: ATC overwrites them, whoever else reads them."""
        for op in graph:
            for port in op.inputs[1:] if op.type == "StridedSliceV2" else ():
                if (source := port.source) and source.readers > 1 and source.op in self.constants:
                    own = const_op(self._names.claim(f"{op.name}/{port.name}"), get_weights(source.op)[0])
                    self.constants[graph.add(own)] = self.constants[source.op]
                    port.connect(own.output())

    def _op(self, node: Node, ports: dict[Value, Output]) -> OpDesc:
        name = self._names.claim(node.name or node.op_type)
        if node.is_constant and (tensor := node.outputs[0].fact.value):
            op = const_op(name, tensor)
            op.outputs[0].desc = _desc(node.outputs[0])
            self.constants[op] = node.outputs[0]
            return op
        prototype, attributes = self._prototype(node), node.attributes
        if prototype.subgraphs or "prototype" in attributes:
            attributes = {k: v for k, v in attributes.items() if k not in (*prototype.subgraphs, "prototype")}
        sources = [value and ports[value] for value in node.inputs]
        results = [_desc(value) for value in node.outputs]
        if node.op_type == "While":
            results += [TensorDesc(*source.desc[:2]) for source in sources[len(results) :] if source]
        op = instantiate(prototype, name, sources, results, attributes)
        for port in op.inputs:
            if port.desc.format != "ND" and port.source and port.source.op.type == "Const":
                port.source.desc = port.source.desc._replace(format=port.desc.format)
        if op.type in _LABELLED_NCHW and len(op.outputs[0].desc.shape or ()) <= 4:
            for side in op.inputs, op.outputs:
                for end in side:
                    end.desc = end.desc._replace(format="NCHW")
        if KEEP_DTYPE in node.rt_info and not prototype.subgraphs:
            op.attributes[KEEP_DTYPE] = 1
        for place in prototype.subgraphs:
            op.bind_subgraph(place, self._subgraph(node, op, place))
        if (origins := source_names(node)) and origins != [name]:
            op.attributes[SOURCE_NODES] = tuple(origins)
        return op

    def _subgraph(self, node: Node, owner: OpDesc, place: str) -> ComputeGraph:
        source: Graph = node.attributes[place]
        results = source.outputs
        if (node.op_type, place) == ("While", "body"):
            results += tuple(source.inputs[len(results) :])
        self._graph_count += 1
        name = f"{owner.name}/{place}_{self._graph_count}"
        graph = self.graph(source, name, results, len(node.inputs) - len(source.inputs))
        for k, port in enumerate(list(graph)[-1].inputs if place != "cond" else ()):
            port.desc = port.desc._replace(attributes=((PARENT_INDEX, k),))
        return graph

    def _prototype(self, node: Node) -> Prototype:
        """A plugin that lowers to an op which is not shipped gives it the attribute `prototype`."""
        if line := node.attributes.get("prototype"):
            self.prototypes[node.op_type] = Prototype.parse(line)
        if prototype := self.prototypes.get(node.op_type) or Prototype.find(node.op_type):
            return prototype
        raise InvalidModelError(f"{node} has no known prototype; its lowering must pass prototype=...")


def _desc(value: Value) -> TensorDesc:
    fact = value.fact
    if fact.kind != "tensor":
        raise Unsupported(f"{value.name!r} is a {fact.kind}, and GE has only tensors")
    if value.type not in DATA_TYPES:
        raise Unsupported(f"{value.name!r} is {value.type}, and GE has no such element type")
    return TensorDesc.of(fact, name=value.names[0] if value.names else "")


def _data(name: str, value: Value, index: int, *, is_main: bool) -> OpDesc:
    desc, builder = _desc(value)._replace(name=""), OpDescBuilder(name, "Data").attributes(index=index)
    shape = value.fact.shape or ()
    if is_main and any(isinstance(dim, Expr) for dim in shape):
        builder.attributes(
            **{DIM_NAMES: tuple(dim.name or "" if isinstance(dim, Expr) else "" for dim in shape)}
        )
        spans = [bounds(dim) for dim in shape]
        if any(
            isinstance(dim, Expr) and span != (0, math.inf) for dim, span in zip(shape, spans, strict=True)
        ):
            ranges = tuple((int(max(low, 0)), -1 if high == math.inf else int(high)) for low, high in spans)
            desc = desc._replace(attributes=(("shape_range", ranges), ("origin_shape_range", ranges)))
    return builder.input("x", desc).output("y", desc).build()
