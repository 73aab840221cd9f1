"""One run of both sides, and what is concluded from it."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphferry._verify._compare import Tolerance, compare, compare_kinds
from graphferry._verify._seeding import seeded_inputs
from graphferry._verify._subjects import Subject
from graphferry._verify._tracing import compare_inner, first_difference, random_values, steady_values
from graphferry._verify.verdict import Comparison, Divergence, Verdict
from graphferry.errors import GraphferryError, InvalidModelError
from graphferry.graph import Array, Dim, Graph, Tensor, Value, bounds
from graphferry.plugin import Outline

_Arrays: TypeAlias = Mapping[str, Array]
_WITNESSES = 3
_FAINT = 100  # An output within this many absolute tolerances of zero would pass almost whatever it was.


class Trial:
    """The two sides, and the source's graph as the conversion shaped it."""

    def __init__(
        self, graph: Graph, source: Subject, converted: Subject, outline: Outline | None, tolerance: Tolerance
    ) -> None:
        self._graph, self._source, self._converted = graph, source, converted
        self._outline, self._tolerance = outline, tolerance
        self._random = random_values(graph)
        self._steady = steady_values(graph, self._random)
        if outline and len(outline.inputs) < len(graph.inputs):
            lost = [value.name for value in graph.inputs if value.name not in outline.inputs]
            raise InvalidModelError(
                f"{converted.label} lacks the inputs {lost}; if they were frozen or cut off, "
                "give the same --freeze, --input and --output as to convert"
            )

    def seed(self, seed: int) -> tuple[_Arrays, _Arrays]:
        """The first inputs on which the source runs, without NaN if that can be, and its outputs."""
        first: tuple[_Arrays, _Arrays] | None = None
        failures = []
        for inputs in seeded_inputs({value: self._shape(value) for value in self._graph.inputs}, seed):
            if first and _described(inputs) != _described(first[0]):
                continue
            try:
                outputs = self._source.run(inputs, self._graph.output_names)
            except InvalidModelError as error:
                failures.append(error)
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
        """Run the converted model, given what the source made of the same inputs."""
        outputs = dict(zip(self._graph.output_names, self._graph.outputs, strict=True))
        if hidden := [name for name in outputs if name not in expected]:
            raise InvalidModelError(
                f"{self._source.runtime} gives no tensor for {hidden} of {self._source.label}"
            )
        got = self._converted.run(inputs, list(outputs))
        found = [self._compare(name, value, expected[name], got.get(name)) for name, value in outputs.items()]
        notes = [side.note for side in (self._source, self._converted) if side.note]
        if self._tolerance.is_coarse:
            notes.append("the tolerance for a quantized model is wide, and catches only gross faults")
        if doubts := [
            doubt for name in outputs if (doubt := self._doubt(name, outputs[name], expected[name]))
        ]:
            notes += doubts
            found += self._witnesses(inputs)
        differs = any(c.problem and (c.name in got or c.name not in outputs) for c in found)
        divergence = self._divergence(inputs, notes) if differs else None
        return Verdict(
            outputs=tuple(found),
            divergence=divergence,
            inputs=_described(inputs),
            precision=self._tolerance.precision,
            tolerance=self._tolerance.relative,
            runtimes=(self._source.runtime, self._converted.runtime),
            notes=tuple(notes),
        )

    def _shape(self, value: Value) -> Sequence[Dim] | None:
        """An input's shape, with the dims that the conversion fixed or bounded."""
        fact = self._outline.inputs.get(value.name) if self._outline else None
        own, theirs = value.fact.shape, fact.shape if fact else None
        if own is None or theirs is None or len(own) != len(theirs):
            return own if theirs is None else theirs
        return [b if _is_tighter(b, a) else a for a, b in zip(own, theirs, strict=True)]

    def _compare(self, name: str, value: Value, expected: Array, got: Array | None) -> Comparison:
        if got is None:
            return Comparison(name, "it is missing; if it was cut off, give the same --output as to convert")
        if value in self._random:
            return compare_kinds(name, expected, got)
        return compare(name, expected, got, self._tolerance)

    def _doubt(self, name: str, value: Value, expected: Array) -> str:
        """Why an output's agreement would show little, if so."""
        if cause := self._random.get(value):
            return f"{name!r} depends on the random {cause}, so only its type and rank were compared"
        if expected.dtype.kind == "f" and not (np.abs(expected) > _FAINT * self._tolerance.absolute).any():
            return f"{name!r} is near zero, NaN or empty on these inputs, which proves little"
        return ""

    def _witnesses(self, inputs: _Arrays) -> list[Comparison]:
        """Inner tensors that stand in for doubtful outputs: the last ones, or the last before randomness."""
        values = [v for v in self._steady if v.fact.type and v.fact.type.is_float and v.fact.uniform is None]
        edge = [v for v in values if any(node.outputs[0] in self._random for node in v.consumers)]
        last = [value for value in edge or values if not value.is_output][-_WITNESSES:]
        return list(compare_inner(last, (self._source, self._converted), inputs, self._tolerance)[0].values())

    def _divergence(self, inputs: _Arrays, notes: list[str]) -> Divergence | None:
        sides, layers = (self._source, self._converted), self._outline.layers if self._outline else {}
        try:
            return first_difference(self._steady, sides, inputs, self._tolerance, layers)
        except GraphferryError as error:
            notes.append(f"the first difference was not found: {error}")
            return None


def _is_tighter(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) or (
        not isinstance(b, int) and (bounds(a)[0] > bounds(b)[0] or bounds(a)[1] < bounds(b)[1])
    )


def _described(inputs: _Arrays) -> dict[str, str]:
    return {name: str(Tensor.of(array)) for name, array in inputs.items()}
