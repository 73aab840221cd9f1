"""Compares a conversion stretch by stretch, each fed the source's values, so that rounding cannot pile up.

A stretch is what computes one tensor that both models name from the nearest such tensors before it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphferry._verify._compare import compare, compare_stretch
from graphferry._verify._subjects import Arrays, Subject
from graphferry._verify._tolerance import QUANTIZING, Tolerance
from graphferry._verify._tracing import can_be_shown, in_rounds, is_random
from graphferry._verify.verdict import Comparison
from graphferry.graph import Array, Graph, Value

_PRODUCTS = ("Attention", "Conv", "Einsum", "Gemm", "GRU", "If", "Loop", "LSTM", "MatMul", "RNN", "Scan")
_MOVING = frozenset("Flatten Identity MaxPool Reshape Slice Split Squeeze Transpose Unsqueeze".split())
_WIDEST = 0.7  # Zeros in place of a result have an error of 1.


class _Stretch(NamedTuple):
    products: int = 0
    """The most on any one path. Each adds the error of its weights."""
    is_random: bool = False


class Stretches:
    """The source's graph, cut at every tensor that depends on the data and is in the converted file."""

    def __init__(self, graph: Graph, shown: frozenset[str]) -> None:
        self._names: dict[Value, str] = {}
        self._stretches = dict.fromkeys(graph.inputs, _Stretch())
        outputs = dict(zip(graph.outputs, graph.output_names, strict=True))
        for node in graph:
            operands = (
                [] if node.op in ("Shape", "Size") else [v for v in node.inputs if v in self._stretches]
            )
            if not operands and not is_random(node):
                continue
            before = [self._stretches[v] for v in operands if v and not self._is_fed(v)]
            stretch = _Stretch(
                max((s.products for s in before), default=0) + any(op in node.op_type for op in _PRODUCTS),
                is_random(node) or any(s.is_random for s in before),
            )
            for value in node.outputs:
                self._stretches[value] = stretch
                names = [name for name in (outputs.get(value, ""), *value.names) if name in shown]
                if names and value.is_used and can_be_shown(value) and (_is_signal(value) or value.is_output):
                    self._names[value] = names[0]

    def compare(
        self, source: Subject, converted: Subject, inputs: Arrays, tolerance: Tolerance
    ) -> Iterator[tuple[Value, Comparison]]:
        """The result of each stretch, in the graph's order."""

        def look(values: Sequence[Value]) -> tuple[Mapping[Value, Comparison], int]:
            names = {value: self._names[value] for value in values}
            starts = [self._names[value] for value in self._starts(values)]
            expected = source.run(inputs, list(dict.fromkeys([*starts, *names.values()])))
            replaced = {name: expected[name] for name in starts if name in expected}
            got = converted.run(inputs, list(names.values()), replaced)
            found = {
                value: self._compare(value, expected[name], got[name], tolerance)
                for value, name in names.items()
                if name in expected and name in got and expected[name].size == got[name].size
            }
            return found, sum(array.nbytes for array in expected.values())

        return in_rounds([value for value in self._names if not self._stretches[value].is_random], look)

    def _is_fed(self, value: Value) -> bool:
        return value in self._names and _is_signal(value)

    def _starts(self, ends: Sequence[Value]) -> list[Value]:
        """The tensors at which the stretches of `ends` begin."""
        seen: dict[Value, None] = {}
        pending = list(ends)
        while pending:
            node = pending.pop().node
            for value in node.inputs if node else ():
                if value and value not in seen:
                    seen[value] = None
                    pending += [] if self._is_fed(value) else [value]
        return list(filter(self._is_fed, seen))

    def _compare(self, value: Value, expected: Array, got: Array, tolerance: Tolerance) -> Comparison:
        name, step, got = self._names[value], _step(value), got.reshape(expected.shape)
        if expected.dtype.kind in "biuOU" and not step:
            return compare(name, expected, got.astype(expected.dtype), tolerance)
        limit = min(tolerance.stretch * math.sqrt(self._stretches[value].products or 1), _WIDEST)
        tolerance = tolerance._replace(relative=limit)
        return compare_stretch(name, expected, got, tolerance, step=step, is_output=value.is_output)


def _is_signal(value: Value) -> bool:
    """Floats and codes. Other integers may be sizes, which a runtime must know when it loads the model."""
    type = value.fact.type
    return bool(type and (type.is_float or (type.is_integer and _step(value))))


def _step(value: Value) -> float:
    """The distance between two levels of a quantized tensor, and 0 for any other."""
    node, scale = value.node, 1.0
    while node and node.inputs and node.inputs[0] and node.op in (*_MOVING, "DequantizeLinear"):
        if node.op == "DequantizeLinear" and node.inputs[1]:
            scales = node.inputs[1].array()
            scale *= 0 if scales is None else float(np.abs(scales).max(initial=0))
        value = node.inputs[0]
        node = value.node
    type = value.fact.type
    return scale if node and node.op_type.startswith(QUANTIZING) and type and type.is_integer else 0
