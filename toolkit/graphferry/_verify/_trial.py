"""One run of both sides, and what is concluded from it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphferry._verify._compare import compare, compare_kinds, is_blunt
from graphferry._verify._noise import nudged_runs, own_error
from graphferry._verify._scores import holds_scores, score_figures
from graphferry._verify._stretches import Stretches
from graphferry._verify._subjects import Arrays, Subject
from graphferry._verify._tolerance import Tolerance
from graphferry._verify._tracing import compare_inner, in_rounds, random_values, steady_values
from graphferry._verify.verdict import Comparison, Divergence, Verdict
from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Graph, Node, Tensor, Value, source_names

_WITNESSES = 3
_LEAST_COSINE = {"int8 weights": 0.95, "int4 weights": 0.5}  # That of an unrelated result is near 0.
_FAINT = 100  # An output within this many absolute tolerances of zero would pass almost whatever it was.


@dataclass(frozen=True)
class Case:
    """One set of inputs, and the outputs that they should give."""

    inputs: Arrays
    expected: Arrays
    is_stored: bool = False
    """The outputs came with the data, because the source cannot be run."""
    looks_inside: bool = True
    """Whether to compare inner tensors if the outputs cannot tell."""
    notes: tuple[str, ...] = ()


@dataclass
class _Inside:
    """What the inner tensors showed."""

    agreed: list[Comparison] = field(default_factory=list)
    first: tuple[Value, Comparison] | None = None
    """The first that differs."""
    is_whole: bool = False
    """Whether there were some, all could be compared, and all agree."""


@dataclass
class Trial:
    """The two sides, and the source's graph as the conversion shaped it."""

    graph: Graph
    source: Subject
    converted: Subject
    """As exactly as its runtime can run it. Inner tensors come from this."""
    deployed: Subject
    """As the user asked for it. Outputs come from this."""
    tolerance: Tolerance
    """What suits `converted`."""

    def judge(self, case: Case) -> Verdict:
        """Run the converted model, given what the source made of the same inputs."""
        outputs, expected = dict(zip(self.graph.output_names, self.graph.outputs, strict=True)), case.expected
        if hidden := [name for name in outputs if name not in expected]:
            raise InvalidModelError(
                f"{self.source.runtime} gives no tensor for {hidden} of {self.source.label}"
            )
        got = self.deployed.run(case.inputs, list(outputs))
        tolerance = self.tolerance.computing_in(self.deployed.arithmetic)
        found = {n: self._compare(n, v, expected[n], got.get(n), tolerance) for n, v in outputs.items()}
        doubts = [doubt for n, v in outputs.items() if (doubt := self._doubt(n, v, expected[n]))]
        notes = [*(side.note for side in (self.source, self.converted) if side.note), *case.notes, *doubts]
        differs = any(found[name].problem for name in got)
        is_unsure = tolerance.precision != "float32" or any(is_blunt(expected[name]) for name in outputs)
        is_wanted = bool(doubts) or (is_unsure and not tolerance.is_given and self._stretches is not None)
        inside = _Inside()
        if not case.is_stored and (differs or (is_wanted and case.looks_inside)):
            inside = self._look_inside(case.inputs, differs, tolerance, notes)
        if inside.first and not differs:
            found[inside.first[1].name] = inside.first[1]
        elif differs and inside.is_whole and not tolerance.is_given and tolerance.precision != "float32":
            excused = dict(self._excuses(case, got, found, tolerance))
            more = f" (and so for {len(excused) - 1} more)" if len(excused) > 1 else ""
            notes += [f"in {n!r} {found[n].problem}, {reason}{more}" for n, reason in excused.items()][:1]
            found |= {name: replace(found[name], problem="") for name in excused}
        if differs and inside.is_whole and any(c.problem for c in found.values()):
            notes.append(
                "no inner tensor differs when it is computed apart, so the model amplifies rounding, "
                "or the runtime goes wrong where it fuses layers or computes in a narrower type"
            )
        if tolerance.is_lossy and tolerance.relative >= 0.2 and case.looks_inside and not differs:
            more = ", so inner tensors were compared too" if inside.agreed or inside.first else ""
            notes.append(f"the outputs of a quantized model show only gross faults{more}")
        return Verdict(
            outputs=tuple(found.values()),
            divergence=self._divergence(*inside.first) if inside.first else None,
            inputs=described(case.inputs),
            precision=tolerance.precision,
            tolerance=tolerance.relative,
            runtimes=("stored outputs" if case.is_stored else self.source.runtime, self.deployed.runtime),
            notes=tuple(notes),
            inner_tensors=len(inside.agreed) + bool(inside.first),
        )

    @cached_property
    def _random(self) -> dict[Value, Node]:
        return random_values(self.graph)

    @cached_property
    def _stretches(self) -> Stretches | None:
        outline = self.converted.outline
        return Stretches(self.graph, outline.tensors) if outline and self.converted.child else None

    def _compare(
        self, name: str, value: Value, expected: Array, got: Array | None, tolerance: Tolerance
    ) -> Comparison:
        if got is None:
            return Comparison(name, "it is missing; if it was cut off, give the same --output as to convert")
        outline = self.converted.outline
        if outline and outline.states and expected.dtype == np.float16 and got.dtype == np.float32:
            expected = expected.astype(np.float32)  # A stateful decoder gives its logits in float32.
        if value in self._random:
            return compare_kinds(name, expected, got)
        top1, kl = score_figures(expected, got) if holds_scores(name, value, expected) else (None, None)
        return replace(compare(name, expected, got, tolerance), top1=top1, kl=kl)

    def _doubt(self, name: str, value: Value, expected: Array) -> str:
        """Why an output's agreement would show little, if so."""
        if cause := self._random.get(value):
            return f"{name!r} depends on the random {cause}, so only its type and rank were compared"
        if expected.dtype.kind == "f" and not (np.abs(expected) > _FAINT * self.tolerance.absolute).any():
            return f"{name!r} is near zero, NaN or empty on these inputs, which proves little"
        return ""

    def _look_inside(self, inputs: Arrays, differs: bool, tolerance: Tolerance, notes: list[str]) -> _Inside:
        inside = _Inside()
        try:
            for value, comparison in self._inner_comparisons(inputs, differs, tolerance):
                if comparison.problem:
                    inside.first = value, comparison
                    break
                inside.agreed.append(comparison)
            else:
                inside.is_whole = bool(inside.agreed)
        except (InvalidModelError, Unsupported) as error:
            notes.append(f"not all inner tensors could be compared: {error}")
        return inside

    def _inner_comparisons(
        self, inputs: Arrays, differs: bool, tolerance: Tolerance
    ) -> Iterator[tuple[Value, Comparison]]:
        """Stretch by stretch, or else from whole runs: all tensors, or those that end the steady part."""
        # In float32 little piles up, and a whole run also shows where a small error first counts.
        if self._stretches and not tolerance.is_given and not (differs and tolerance.precision == "float32"):
            return self._stretches.compare(self.source, self.converted, inputs, self.tolerance)
        values = steady_values(self.graph, self._random)
        if not differs:
            values = [v for v in values if v.fact.type and v.fact.type.is_float and v.fact.uniform is None]
            edge = [v for v in values if any(node.outputs[0] in self._random for node in v.consumers)]
            values = [value for value in edge or values if not value.is_output][-_WITNESSES:]
        sides = self.source, self.converted
        return in_rounds(values, lambda some: compare_inner(some, sides, inputs, tolerance))

    def _excuses(
        self, case: Case, got: Arrays, found: Mapping[str, Comparison], tolerance: Tolerance
    ) -> Iterator[tuple[str, str]]:
        """The outputs whose difference rounding explains, given that every stretch is right."""
        nudged = nudged_runs(self.graph, self.source, case.inputs, case.expected, tolerance)
        for name in (name for name in got if found[name].problem and self._stretches):
            if _are_near_ties(case.expected[name], got[name]):
                yield name, "as rounding can decide near ties"
            elif own := own_error(found[name], nudged):
                yield name, f"but the source's own is {own:.3g} when a few of its codes round the other way"
            elif (found[name].cosine or 0) > _LEAST_COSINE.get(tolerance.precision, math.inf):
                yield name, "as the rounding of the weights adds up; measure the quality on real data"

    def _divergence(self, value: Value, comparison: Comparison) -> Divergence:
        node, outline = value.node, self.converted.outline
        assert node
        name = (source_names(node) or [node.name])[0]
        return Divergence(name, node.op, comparison, tuple(outline.layers.get(name, ()) if outline else ()))


def _are_near_ties(expected: Array, got: Array) -> bool:
    """Whether two sets of decisions, such as labels, differ no more than rounding might make them."""
    is_alike = expected.dtype.kind in "biu" and (expected.dtype, expected.shape) == (got.dtype, got.shape)
    return is_alike and 2 * int(np.count_nonzero(expected != got)) <= expected.size


def described(inputs: Arrays) -> dict[str, str]:
    return {name: str(Tensor.of(array)) for name, array in inputs.items()}
