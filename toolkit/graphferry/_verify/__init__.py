"""Runs a model and its conversion on the same inputs, and compares what they give."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from graphferry._toolkit import Toolkit, _naming
from graphferry._verdict import Comparison, Divergence, Verdict
from graphferry._verify._compare import Tolerance, compare, compare_kinds
from graphferry._verify._data import Data, given_inputs
from graphferry._verify._seeding import seeded_inputs
from graphferry._verify._subjects import Subject, converted_subject, source_subject
from graphferry._verify._tracing import compare_inner, first_difference, random_values, steady_values
from graphferry.errors import GraphferryError, InvalidModelError, UsageError
from graphferry.graph import Array, Dim, Expr, Graph, Tensor, Value, bounds
from graphferry.opset import infer_facts
from graphferry.passes import prune
from graphferry.passes._shaping import Shaping
from graphferry.passes._shaping.plan import Plan
from graphferry.plugin import Outline

_Arrays = Mapping[str, Array]
_BEFORE_RANDOM = 4


def verify(
    toolkit: Toolkit,
    source: Path,
    converted: Path,
    *,
    data: Data | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    atol: float = 1e-6,
    options: Mapping[str, object],
    shaping: Shaping,
    to: str | None = None,
) -> Verdict:
    if unknown := shaping.keys() - Shaping.__annotations__.keys():
        raise UsageError(f"unknown argument {min(unknown)!r}")
    if not (seed >= 0 and atol >= 0 and (tolerance or 0) >= 0):
        raise UsageError("the seed and the tolerances must be zero or more")
    model, ops = toolkit._read(source, options, {}), toolkit._registry.ops()
    graph, original = model.graph, [value.name for value in model.graph.inputs]
    with tempfile.TemporaryDirectory(prefix="graphferry-") as scratch:
        theirs = converted_subject(toolkit, converted, to, Path(scratch))
        outline = theirs.outline()
        with _naming(source):
            frozen = Plan.of(graph, _with_cuts(shaping, graph, outline)).apply(graph, ops)
            prune(graph)
            infer_facts(graph, ops)
        arrays = {name: tensor.numpy() for name, tensor in frozen.items()}
        ours = source_subject(toolkit, source, model, arrays, Path(scratch))
        limits = Tolerance.suiting(graph, outline.types if outline else (), tolerance, atol)
        trial = _Trial(graph, ours, theirs, outline, limits)
        if data is None:
            return trial.judge(*trial.seed(seed))
        for inputs in given_inputs(data, ours, original, graph.inputs):
            if not (verdict := trial.judge(inputs, ours.run(inputs, graph.output_names))):
                break
        return verdict


def _with_cuts(shaping: Shaping, graph: Graph, outline: Outline | None) -> Shaping:
    """An inner tensor of the source at either end of the converted model shows where it was cut."""
    if outline is None:
        return shaping
    inner = {name for node in graph for value in node.outputs for name in value.names}
    found = shaping.copy()
    if not shaping.get("outputs") and set(outline.outputs) & (inner - set(graph.output_names)):
        found["outputs"] = list(outline.outputs)
    if not shaping.get("inputs") and inner & outline.inputs.keys():
        found["inputs"] = list(outline.inputs)
    return found


class _Trial:
    """The two sides, and the source's graph as the conversion shaped it."""

    def __init__(
        self, graph: Graph, source: Subject, converted: Subject, outline: Outline | None, tolerance: Tolerance
    ) -> None:
        self._graph, self._sides, self._outline, self._tolerance = (
            graph,
            (source, converted),
            outline,
            tolerance,
        )
        self._random = random_values(graph)
        if outline and len(outline.inputs) < len(graph.inputs):
            lost = [value.name for value in graph.inputs if value.name not in outline.inputs]
            raise InvalidModelError(
                f"{converted.label} lacks the inputs {lost}; if they were frozen or cut off, "
                "give the same --freeze, --input and --output as to convert"
            )

    def seed(self, seed: int) -> tuple[_Arrays, _Arrays]:
        """The first inputs on which the source runs and gives no NaN, if there are such, and its outputs."""
        first: tuple[_Arrays, _Arrays] | None = None
        failures = []
        for inputs in seeded_inputs({value: self._shape(value) for value in self._graph.inputs}, seed):
            try:
                outputs = self._sides[0].run(inputs, self._graph.output_names)
            except InvalidModelError as error:
                failures.append(f"{error}\n  the inputs: {_listing(inputs)}")
                continue
            if not any(array.dtype.kind == "f" and np.isnan(array).any() for array in outputs.values()):
                return inputs, outputs
            first = first or (inputs, outputs)
        if first is None:
            raise InvalidModelError(
                f"{failures[0]}\n  no seeded inputs suit the model; give some with --data"
            )
        return first

    def judge(self, inputs: _Arrays, expected: _Arrays) -> Verdict:
        graph = self._graph
        try:
            got = self._sides[1].run(inputs, graph.output_names)
        except InvalidModelError as error:
            raise InvalidModelError(f"{error}\n  the inputs: {_listing(inputs)}") from error
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
        notes = [side.note for side in self._sides if side.note]
        comparisons = [self._compare(name, value, expected, got, notes) for name, value in outputs.items()]
        comparisons += self._before_random(inputs)
        differs = any(c.problem and (c.name in got or c.name not in outputs) for c in comparisons)
        return Verdict(
            outputs=tuple(comparisons),
            divergence=self._divergence(inputs, notes) if differs else None,
            inputs={name: str(Tensor.of(array)) for name, array in inputs.items()},
            precision=self._tolerance.precision,
            tolerance=self._tolerance.relative,
            runtimes=(self._sides[0].runtime, self._sides[1].runtime),
            notes=tuple(notes),
        )

    def _shape(self, value: Value) -> Sequence[Dim] | None:
        """An input's shape, with the dims that the conversion fixed or bounded."""
        fact = self._outline and self._outline.inputs.get(value.name)
        own, theirs = value.fact.shape, fact.shape if fact else None
        if own is None or theirs is None or len(own) != len(theirs):
            return own if theirs is None else theirs
        return [
            b if isinstance(b, int) or (isinstance(a, Expr) and _is_tighter(b, a)) else a
            for a, b in zip(own, theirs, strict=True)
        ]

    def _compare(
        self, name: str, value: Value, expected: _Arrays, got: _Arrays, notes: list[str]
    ) -> Comparison:
        if name not in expected:
            raise InvalidModelError(
                f"{self._sides[0].runtime} cannot show {name!r} of {self._sides[0].label}"
            )
        if name not in got:
            return Comparison(name, "it is missing; if it was cut off, give the same --output as to convert")
        if cause := self._random.get(value):
            notes.append(f"{name!r} depends on the random {cause}, so only its type and rank were compared")
            return compare_kinds(name, expected[name], got[name])
        if expected[name].dtype.kind == "f" and not (np.abs(expected[name]) > self._tolerance.absolute).any():
            notes.append(
                f"{name!r} is all zero, NaN or empty on these inputs, which proves little; try --data"
            )
        return compare(name, expected[name], got[name], self._tolerance)

    def _before_random(self, inputs: _Arrays) -> list[Comparison]:
        """In place of random outputs: the last tensors that go into the random part."""
        if not self._random.keys() & self._graph.outputs:
            return []
        edge = [
            value
            for value in steady_values(self._graph, self._random)
            if value.fact.dims is None
            and any(node.outputs[0] in self._random for node in value.consumers)
            and value.fact.type
            and value.fact.type.is_float
            and not value.is_output
        ]
        return list(compare_inner(edge, self._sides, inputs, self._tolerance)[0].values())[-_BEFORE_RANDOM:]

    def _divergence(self, inputs: _Arrays, notes: list[str]) -> Divergence | None:
        values, layers = (
            steady_values(self._graph, self._random),
            self._outline.layers if self._outline else {},
        )
        try:
            return first_difference(values, self._sides, inputs, self._tolerance, layers)
        except GraphferryError as error:
            notes.append(f"the first difference was not found: {error}")
            return None


def _is_tighter(a: Dim, b: Dim) -> bool:
    return bounds(a)[0] > bounds(b)[0] or bounds(a)[1] < bounds(b)[1]


def _listing(inputs: _Arrays) -> str:
    return ", ".join(f"{name} {Tensor.of(array)}" for name, array in list(inputs.items())[:6])
