"""Asks the onnx package about one node: for its function body, its outputs' types, or their values."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphferry.errors import Unsupported
from graphferry.graph import Array, Dim, ElementType, Expr, Fact, Graph, Node, Tensor
from graphferry.opset import OPSET
from graphferry_onnx._read.protobuf import open_bytes
from graphferry_onnx._read.translate import translate

_VERSIONS = {
    "": min(OPSET, onnx.defs.onnx_opset_version()),
    "ai.onnx.ml": 5,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
}
_LOCAL = "graphferry.body"
_MAX_SHOWN = 64  # The most elements of a constant operand that shape inference is given.
_FAILURES = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError)


def body_of(node: Node) -> Graph:
    """The op's function body, in the pinned opset, with one input for each operand that is present."""
    schema, call = _schema(node), _proto(node)
    function = _function(schema, node, call)
    function.domain = call.domain = _LOCAL
    del function.output[len(call.output) :]  # It lists optional outputs that it was built without.
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (call.input, call.output)
    )
    imports = [helper.make_opsetid(*entry) for entry in _VERSIONS.items()]
    graph = helper.make_graph([call], node.op_type, inputs, outputs)
    return _translated(
        helper.make_model(graph, opset_imports=imports, functions=[function]).SerializeToString()
    )


@functools.lru_cache(maxsize=64)
def _translated(model: bytes) -> Graph:
    return translate(open_bytes(model)).graph


def _function(schema: Any, node: Node, call: onnx.NodeProto) -> onnx.FunctionProto:
    def newest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= OPSET), default=0)

    data = b""
    if version := newest(schema.context_dependent_function_opset_versions):
        symbols = _symbols(node)
        # Asking for each type and shape declines the unknown ones, of which the body would assume something.
        facts = [value and Fact(value.type, value.shape, kind=value.fact.kind) for value in node.inputs]
        types = [onnx.TypeProto() if fact is None else _type(fact, symbols) for fact in facts]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), [type.SerializeToString() for type in types]
            )
        except _FAILURES as error:
            raise Unsupported(f"ONNX has no function body for this form ({error})") from error
    elif version := newest(schema.function_opset_versions):
        data = schema.get_function_with_opset_version(version)
    if not data:
        raise Unsupported
    return onnx.FunctionProto.FromString(data)


def facts_of(node: Node) -> list[Fact]:
    """The types and shapes that ONNX infers. A symbolic dim that it passes through stays that dim."""
    call, symbols = _proto(node), _symbols(node)
    operands = {name: value.fact for name, value in zip(call.input, node.inputs, strict=True) if value}
    types = {name: _type(fact, symbols) for name, fact in operands.items()}
    data = {
        name: numpy_helper.from_array(fact.value.numpy(), name)
        for name, fact in operands.items()
        if fact.value and fact.value.size <= _MAX_SHOWN
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(_schema(node), call, types, data)
    except _FAILURES as error:
        raise Unsupported(str(error)) from error
    dims = {name: dim for dim, name in symbols.items()}
    return [_fact(found.get(name, onnx.TypeProto()), dims) for name in call.output]


def values_of(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """What ONNX's reference implementation computes."""
    from onnx.reference import ReferenceEvaluator

    call = _proto(node)
    feed = {name: array for name, array in zip(call.input, arrays, strict=False) if array is not None}
    try:
        results = ReferenceEvaluator(call, opsets=_VERSIONS).run(None, feed)
    except Exception as error:  # It has no error type of its own.
        raise Unsupported(f"ONNX's reference implementation says {error!r:.200}") from error
    return [np.asarray(result) for result in results]


def _schema(node: Node) -> Any:
    """The op's definition. An older onnx package may lack the op, or one of its attributes."""
    if onnx.defs.has(node.op_type, node.domain):
        schema = onnx.defs.get_schema(node.op_type, _VERSIONS[node.domain], node.domain)
        if node.attributes.keys() <= schema.attributes.keys():
            return schema
    raise Unsupported(f"onnx {onnx.__version__} does not define this form; a newer onnx may")


def _proto(node: Node) -> onnx.NodeProto:
    inputs = [f"in{k}" if value else "" for k, value in enumerate(node.inputs)]
    call = helper.make_node(node.op_type, inputs, [f"out{k}" for k in range(len(node.outputs))])
    call.domain = node.domain
    declared = _schema(node).attributes
    for name, value in node.attributes.items():
        kind = declared[name].type.value
        if isinstance(value, Fact):
            raise Unsupported
        if isinstance(value, Tensor):
            value = numpy_helper.from_array(value.numpy())
        elif kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        elif kind == onnx.AttributeProto.STRING:
            value = value.encode("utf-8", "surrogateescape")
        elif kind == onnx.AttributeProto.STRINGS:
            value = [text.encode("utf-8", "surrogateescape") for text in value]
        call.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return call


def _symbols(node: Node) -> dict[Dim, str]:
    """A name for each symbolic dim of the operands."""
    dims = (dim for value in node.inputs if value for dim in value.fact.shape or ())
    return {dim: f"dim{k}" for k, dim in enumerate(dims) if isinstance(dim, Expr)}


def _type(fact: Fact, symbols: dict[Dim, str]) -> onnx.TypeProto:
    if fact.kind != "tensor" or fact.type is None:
        raise Unsupported
    shape = None if fact.shape is None else [d if isinstance(d, int) else symbols[d] for d in fact.shape]
    return helper.make_tensor_type_proto(fact.type, shape)


def _fact(type: onnx.TypeProto, dims: dict[str, Dim]) -> Fact:
    tensor = type.tensor_type
    if not tensor.elem_type:
        raise Unsupported
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") else dims.get(dim.dim_param, Expr.unknown())
        for dim in tensor.shape.dim
    )
    return Fact(ElementType(tensor.elem_type), shape if tensor.HasField("shape") else None)
