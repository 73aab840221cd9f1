"""Builds a Model from a graph iterator."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import (
    FUSED_NAMES,
    ElementType,
    Fact,
    FusedNames,
    Graph,
    Model,
    Node,
    Tensor,
    Value,
    constant_node,
)
from graphferry.opset import OPSET
from graphferry_onnx._decoders import (
    AttributeReference,
    Function,
    GraphIterator,
    OperationDecoder,
    TensorMetaInfo,
)
from graphferry_onnx._read.faults import malformed
from graphferry_onnx._read.lifting import lift
from graphferry_onnx._read.limits import Expansion, check_nesting
from graphferry_onnx._read.ordering import in_order
from graphferry_onnx._read.tensors import Weights, fact_of

STATED_SHAPE = "stated_shape"
"""The key under which an output of another domain's op keeps the shape that the file states for it."""
_NEWEST = {"": OPSET, "ai.onnx.ml": 5}
_COUNTS_OUTPUTS = ("If", "Loop", "Scan", "SequenceMap", "Split")  # Even those that have no name.
_CONSTANT_TYPES = {"float": ElementType.FLOAT, "int": ElementType.INT64, "string": ElementType.STRING}


def translate(source: GraphIterator, path: Path | None = None) -> Model:
    """The model, in the pinned opset, with its functions inlined. No facts are inferred.

    `path` is the model's file, or the folder of its side files.
    """
    translator = _Translator(source, path)
    opsets = _opsets(source)  # Like onnxruntime, read a domain that is left out at its newest version.
    scope = _Scope(Graph(source.name()), opsets and _NEWEST | opsets)
    outputs = translator.fill(scope, source)
    ranks = {info.name: len(info.shape) for info in outputs if info.shape is not None}
    return Model(scope.graph, dict(source.metadata()), translator.weights.paths, output_ranks=ranks)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(source: GraphIterator) -> dict[str, int]:
    versions = {_domain(domain): version for domain, version in source.opset_imports().items()}
    if not 1 <= versions.get("", 1) <= OPSET:
        raise InvalidModelError(
            f"it uses opset {versions['']}, and this release reads opsets 1 to {OPSET}; "
            "upgrade graphferry, or export with an older opset"
        )
    return versions


@dataclass(eq=False)
class _Scope:
    """The names that are visible in one graph, or in one call of a function."""

    graph: Graph
    opsets: Mapping[str, int]
    values: dict[str, Value | None] = field(default_factory=dict)
    outer: _Scope | None = None
    captured: dict[Value, Value] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0

    def find(self, name: str) -> Value | None:
        """Raises KeyError for an undefined name. None is a function's omitted input."""
        if name in self.values or self.outer is None:
            return self.values[name]
        value = self.outer.find(name)
        return value and self.capture(value)

    def capture(self, value: Value) -> Value:
        if value not in self.captured:
            self.captured[value] = self.graph.add_input("")
        return self.captured[value]

    def define(self, name: str, value: Value) -> None:
        if name in self.values:
            raise malformed(f"the tensor {name!r} is defined twice")
        self.values[name] = value
        value.names += (self.prefix + name,)

    def nested(self, **changes: Any) -> _Scope:
        check_nesting(self.depth + 1)
        return replace(self, values={}, captured={}, depth=self.depth + 1, **changes)


class _Contents(NamedTuple):
    """The decoders of one graph, sorted."""

    inputs: list[TensorMetaInfo]
    outputs: list[TensorMetaInfo]
    constants: dict[str, TensorMetaInfo]
    declared: dict[str, TensorMetaInfo]
    operations: Iterable[tuple[int, OperationDecoder]]

    @staticmethod
    def of(source: GraphIterator) -> _Contents:
        inputs, outputs, constants, declared, operations = {}, {}, {}, {}, []
        for decoder in source:
            if isinstance(decoder, OperationDecoder):
                operations.append(decoder)
                continue
            info = decoder.info
            if info.is_constant:
                constants[info.name] = info
            else:
                declared[info.name] = info
            if decoder.input_index >= 0:
                inputs[decoder.input_index] = info
            if decoder.output_index >= 0:
                outputs[decoder.output_index] = info
        ports = ([found[k] for k in sorted(found)] for found in (inputs, outputs))
        return _Contents(
            next(ports), next(ports), constants, declared, [(k, operations[k]) for k in in_order(operations)]
        )


class _Translator:
    def __init__(self, source: GraphIterator, path: Path | None) -> None:
        self.weights = Weights(path or source.model_dir())
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in source.functions()}
        self._attribute_tensor = functools.cache(self.weights.tensor)  # Equal attributes are one object.
        self._bodies: dict[GraphIterator, _Contents] = {}

    def fill(self, scope: _Scope, source: GraphIterator) -> list[TensorMetaInfo]:
        """Build a whole graph, and return its declared outputs. An input with an initializer is constant."""
        contents = _Contents.of(source)
        if self._functions and not scope.depth:
            Expansion(self._callee).check((operation for _, operation in contents.operations), {})
        for info in contents.inputs:
            if info.name not in contents.constants:
                scope.define(info.name, scope.graph.add_input("", fact_of(info)))
        results = self._body(scope, contents._replace(operations=_drained(contents.operations)))
        outputs = [value for value in results if value]
        if len(outputs) < len(results):
            raise InvalidModelError("a subgraph returns an input that the caller of its function omitted")
        scope.graph.set_outputs(outputs, [scope.prefix + info.name for info in contents.outputs])
        return contents.outputs

    def _body(self, scope: _Scope, contents: _Contents) -> list[Value | None]:
        for name, info in contents.constants.items():
            node = scope.graph.insert(constant_node(self.weights.tensor(info), scope.prefix + name))
            scope.define(name, node.outputs[0])
        for position, operation in contents.operations:
            self._operation(scope, operation, position, contents.declared)
        try:
            return [scope.find(info.name) for info in contents.outputs]
        except KeyError as error:
            raise malformed(f"the output {error.args[0]!r} is not defined: nothing produces it") from None

    def _operation(
        self,
        scope: _Scope,
        operation: OperationDecoder,
        position: int,
        declared: Mapping[str, TensorMetaInfo],
    ) -> None:
        op_type, domain = operation.op_type, _domain(operation.domain)
        name = scope.prefix + (operation.name or f"{op_type}_{position}")
        try:
            inputs = [scope.find(input) if input else None for input in operation.inputs]
        except KeyError as error:
            problem = f"node {name!r} ({op_type}) reads {error.args[0]!r}, which nothing produces"
            raise malformed(problem) from None
        attributes = _bind(operation.attributes, scope.arguments) if operation.attributes else {}
        if self._functions and (function := self._callee(operation)):
            results = self._call(scope, function, name, inputs, attributes)
            if len(operation.outputs) > len(results):
                raise InvalidModelError(f"node {name!r} has more outputs than the function {op_type}")
            for output, result in zip(operation.outputs, results, strict=False):
                if output and result:
                    scope.define(output, result)
            return
        outputs = operation.outputs
        while len(outputs) > 1 and not outputs[-1] and not domain and op_type not in _COUNTS_OUTPUTS:
            outputs = outputs[:-1]
        node = Node(op_type, inputs, outputs=len(outputs), domain=domain, name=name)
        node.rt_info[FUSED_NAMES] = FusedNames(name)
        if attributes:
            self._set_attributes(scope, node, attributes)
        scope.graph.insert(node)
        if domain in _NEWEST:
            if not 1 <= (version := scope.opsets.get(domain, 0)) <= _NEWEST[domain]:
                found = f"imports opset {version}" if version else "imports no opset"
                raise malformed(f"{node} cannot be read: the model {found} for {domain or 'ai.onnx'}")
            if op_type == "Constant" and not domain:
                _as_constant(node)
            else:
                lift(node, version)
        for value in node.outputs:
            if output := outputs[value.index]:
                scope.define(output, value)
                if domain and output in declared:  # Only the type and rank: stored sizes are often stale.
                    info = declared[output]
                    value.fact = fact_of(replace(info, shape=info.shape and [None] * len(info.shape)))
                    value.rt_info[STATED_SHAPE] = tuple(info.shape or ())

    def _callee(self, operation: OperationDecoder) -> Function | None:
        return self._functions.get((_domain(operation.domain), operation.op_type, operation.overload))

    def _call(
        self,
        scope: _Scope,
        function: Function,
        name: str,
        inputs: list[Value | None],
        attributes: dict[str, Any],
    ) -> Sequence[Value | None]:
        if function.body not in self._bodies:
            self._bodies[function.body] = _Contents.of(function.body)
        contents = self._bodies[function.body]
        if len(inputs) > len(contents.inputs):
            raise InvalidModelError(f"node {name!r} has more inputs than the function {function.name}")
        opsets = {**scope.opsets, **_opsets(function.body)}
        inner = scope.nested(
            outer=None, opsets=opsets, arguments={**function.defaults, **attributes}, prefix=f"{name}/"
        )
        padded = inputs + [None] * (len(contents.inputs) - len(inputs))
        inner.values.update(zip((info.name for info in contents.inputs), padded, strict=True))
        return self._body(inner, contents)

    def _set_attributes(self, scope: _Scope, node: Node, attributes: dict[str, Any]) -> None:
        inner_scopes = []
        for key, value in attributes.items():
            if type(value) in (int, float, str):
                continue
            if isinstance(value, GraphIterator):
                inner_scopes.append(scope.nested(graph=Graph(value.name()), outer=scope))
                self.fill(inner_scopes[-1], value)
                attributes[key] = inner_scopes[-1].graph
            elif isinstance(value, TensorMetaInfo):
                attributes[key] = self._attribute_tensor(value) if value.is_constant else fact_of(value)
            elif isinstance(value, list | tuple):
                is_tensors = bool(value) and isinstance(value[0], TensorMetaInfo)
                attributes[key] = tuple(map(self.weights.tensor, value) if is_tensors else value)
        node.attributes = attributes
        if inner_scopes:
            _pass_captures(node, inner_scopes)


def _drained(operations: Iterable[tuple[int, OperationDecoder]]) -> Iterator[tuple[int, OperationDecoder]]:
    """Empty a list from its front, so that each node can take the memory of its decoder."""
    assert isinstance(operations, list)
    operations.reverse()
    while operations:
        yield operations.pop()


def _pass_captures(node: Node, scopes: Sequence[_Scope]) -> None:
    """Every subgraph takes all captures, in one order."""
    captured = list(dict.fromkeys(value for inner in scopes for value in inner.captured))
    for inner in scopes if captured else ():
        inputs = [inner.capture(value) for value in captured]
        inner.graph.inputs[-len(inputs) :] = inputs
    node.captures = len(captured)
    node.set_inputs([*node.inputs, *captured])


def _bind(attributes: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve references to a caller's attributes. One that the caller left out is left out.

    So is a private attribute, whose name starts with two underscores.
    """
    bound = dict(attributes)
    for key, value in attributes.items():
        if key.startswith("__"):
            del bound[key]
        elif type(value) is AttributeReference:
            if value.name in arguments:
                bound[key] = arguments[value.name]
            else:
                del bound[key]
    return bound


def _as_constant(node: Node) -> None:
    """Bring the many spellings of a Constant to the one with a tensor."""
    if len(node.attributes) != 1 or len(node.outputs) != 1 or node.inputs:
        raise InvalidModelError(f"{node} must have one attribute, one output and no inputs")
    ((key, value),) = node.attributes.items()
    if not isinstance(value, Tensor):
        try:
            type = _CONSTANT_TYPES[key.removeprefix("value_").removesuffix("s")]
            value = Tensor.of(np.array(value, type.dtype))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InvalidModelError(f"{node} has no value in its attribute {key!r}") from None
    node.attributes = {"value": value}
    node.outputs[0].fact = Fact.of(value)
