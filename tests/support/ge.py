"""Builds small GE graphs by hand, and looks into the files that the backend writes."""

import numpy as np

from graphferry.graph import Tensor
from graphferry_ge.opdesc import (
    ComputeGraph,
    GeModel,
    OpDescBuilder,
    Prototype,
    TensorDesc,
    const_op,
    load,
    save,
)
from support import TOOLKIT, assert_same, run_ir, run_onnx
from support.atc import miscompiled


def desc_of(array, format="ND"):
    return TensorDesc.of(Tensor.of(array), format)


def add_data(graph, name, array, index=0, **attributes):
    desc = desc_of(array)
    builder = OpDescBuilder(name, "Data").input("x", desc).output("y", desc)
    return graph.add(builder.attributes(index=index, **attributes).build()).output()


def add_const(graph, name, array, format="ND"):
    return graph.add(const_op(name, Tensor.of(array), format)).output()


def add_op(graph, name, op_type, results, attributes=None, **inputs):
    """An op with its prototype's ports, of which those named in `inputs` are connected."""
    prototype, builder = Prototype.find(op_type), OpDescBuilder(name, op_type)
    for port in prototype.inputs:
        declare = (
            builder.dynamic_input
            if port.dynamic
            else builder.optional_input
            if port.optional
            else builder.input
        )
        declare(port.name, inputs.pop(port.name, TensorDesc()))
    assert not inputs
    if prototype.outputs[0].dynamic:
        builder.dynamic_output(prototype.outputs[0].name, results)
    else:
        for port, desc in zip(prototype.outputs, results, strict=True):
            builder.output(port.name, desc)
    for place in prototype.subgraphs:
        builder.subgraph(place)
    return graph.add(builder.attributes(**attributes or {}).build())


def finish(graph, *results):
    graph.add(OpDescBuilder(f"{graph.name}_end", "NetOutput").dynamic_input("input", results).build())
    return graph


def scaled_graph(weight):
    """y = x * weight."""
    graph = ComputeGraph("main")
    x, w = add_data(graph, "x", weight), add_const(graph, "w", weight)
    return finish(graph, add_op(graph, "product", "Mul", [desc_of(weight)], x1=x, x2=w).output())


def run_graph(graph, folder, **feed):
    save(GeModel(graph), folder / "model.air")
    TOOLKIT.convert(folder / "model.air", folder / "model.xml")
    return run_ir(folder / "model.xml", feed)


def exported(model, folder, **options):
    """The main graph of the file that a model converts to, in which ATC must find no trap."""
    TOOLKIT.convert(model, folder / "model.air", **options)
    graph = load(folder / "model.air").graph
    assert not miscompiled(graph), miscompiled(graph)
    return graph


def through_air(model, feed, folder, expected=None, *, atol=1e-5, **options):
    """The graph that is written, which must compute `expected`, or else what onnxruntime does."""
    graph = exported(model, folder, **options)
    TOOLKIT.convert(folder / "model.air", folder / "model.xml")
    assert_same(run_ir(folder / "model.xml", feed), expected or run_onnx(model, feed), atol=atol)
    return graph


def types_in(graph):
    """The types of the ops that do the work, bodies included."""
    ops = (op for inner in graph.graphs() for op in inner)
    return [op.type for op in ops if op.type not in ("Const", "Data", "NetOutput")]


def floats(values):
    return np.array(values, np.float32)
