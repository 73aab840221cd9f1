"""Reads a model: its records are decoded, its ops are wired, and its weights are located."""

import os
from collections.abc import Sequence
from pathlib import Path

from graphferry.errors import InvalidModelError
from graphferry.graph import FileRange, SourceFile
from graphferry.sidefiles import SideFiles
from graphferry_ge._format import is_text_dump
from graphferry_ge.opdesc._decoding import Decoder, GraphRecord, OpRecord
from graphferry_ge.opdesc._graph import ComputeGraph, GeModel, OpDesc, Output
from graphferry_ge.opdesc._prototypes import Prototype
from graphferry_ge.opdesc._records import Body, Records

_MAX_NESTING = 32


def load(path: str | os.PathLike[str]) -> GeModel:
    """Read an .air file or a text dump. Weights stay where they are, so the files must too."""
    try:
        source = SourceFile(path)
    except OSError as error:
        raise InvalidModelError(f"{path} cannot be read: {error.strerror}") from error
    side_files = SideFiles(path)
    with source.open() as handle:
        records = Records(source, handle)
        body: Body = FileRange(source, 0, source.size)
        head = records.read(FileRange(source, 0, min(source.size, 1024)))
        if head.startswith(b"IMOD"):
            raise InvalidModelError("it is a compiled .om model, not the .air file that one is made from")
        if is_text_dump(head):
            from graphferry_ge.opdesc._text import from_text

            body = from_text(records.read(body))
        name, graphs, attributes = Decoder(records, side_files).model(body)
    if not graphs:
        raise InvalidModelError("it holds no graph, so it is not a GraphEngine model")
    unused = {graph.name: graph for graph in graphs[1:]}
    return GeModel(_wire(graphs[0], unused, 0), name, attributes, [Path(source.path), *side_files.paths])


def _wire(record: GraphRecord, unused: dict[str, GraphRecord], depth: int) -> ComputeGraph:
    if depth > _MAX_NESTING:
        raise InvalidModelError(f"its subgraphs nest more than {_MAX_NESTING} deep")
    graph = ComputeGraph(record.name)
    graph.attributes = record.attributes
    ops = {found.op.name: graph.add(found.op) for found in record.ops}
    for found in record.ops:
        _connect(found, ops)
        for place, name in zip(_places(found), found.subgraphs, strict=True):
            if name not in unused:
                raise InvalidModelError(f"{found.op} needs the subgraph {name!r}, which is missing or taken")
            found.op.subgraphs[place] = None
            found.op.bind_subgraph(place, _wire(unused.pop(name), unused, depth + 1))
    if record.outputs and not any(op.type == "NetOutput" for op in ops.values()):
        results = graph.add(OpDesc(graph.unused_name("NetOutput"), "NetOutput"))
        for k, edge in enumerate(record.outputs):
            results.add_input(f"input{k}").connect(_source(edge, ops, results))
    return graph


def _connect(record: OpRecord, ops: dict[str, OpDesc]) -> None:
    op, waits = record.op, []
    data_edges = []
    for edge in record.edges:
        if edge.endswith(":-1") and edge[:-3] in ops:
            waits.append(ops[edge[:-3]])
        else:
            data_edges.append(edge)
    if any(data_edges[len(op.inputs) :]):
        raise InvalidModelError(f"{op} has more edges than input descriptors")
    for port, edge in zip(op.inputs, data_edges, strict=False):
        if edge:
            port.connect(_source(edge, ops, op), port.desc)
    op.control_inputs = tuple(waits)


def _source(edge: str, ops: dict[str, OpDesc], reader: OpDesc) -> Output:
    name, _, index = edge.rpartition(":")
    outputs = ops[name].outputs if name in ops else ()
    if not (index.isascii() and index.isdigit() and len(index) < 10 and int(index) < len(outputs)):
        raise InvalidModelError(f"{reader} reads {edge!r}, which nothing produces")
    return outputs[int(index)]


def _places(record: OpRecord) -> Sequence[str]:
    """The file lists subgraphs in order, and only the prototype says what each is for."""
    count = len(record.subgraphs)
    prototype = Prototype.find(record.op.type) if count else None
    if prototype and len(prototype.subgraphs) == count:
        return prototype.subgraphs
    return [f"subgraph{k}" for k in range(count)]
