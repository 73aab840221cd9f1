"""The sets of inputs that a conversion is tried on, each with the source's outputs."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from graphferry._verify._branches import Branches
from graphferry._verify._child import Crash
from graphferry._verify._compare import compare
from graphferry._verify._interface import shape_for
from graphferry._verify._seeding import seeded_inputs
from graphferry._verify._subjects import Arrays
from graphferry._verify._trial import Case, Trial, described
from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.opset import OpSet

_MOST_CRASHES = 4
_STORE = "to verify without running the source, give inputs and their outputs with --data"


def seeded_cases(
    trial: Trial, ops: OpSet, seed: int, pixels: Collection[str], notes: list[str]
) -> Iterator[Case]:
    """Made-up inputs, and then others that take the other sides of Ifs."""
    graph, source = trial.graph, trial.source
    shapes = {value: shape_for(value, trial.converted.outline) for value in graph.inputs}
    try:
        inputs, outputs = _first_that_runs(trial, seeded_inputs(shapes, ops, seed, pixels))
    except Unsupported as error:
        raise Unsupported(f"{error}\n  {_STORE}") from error
    yield Case(inputs, outputs)
    branches, others = Branches(graph, source), seeded_inputs(shapes, ops, seed + 1, pixels)
    for other, outputs in branches.others(inputs, others, lambda fed: source.run(fed, graph.output_names)):
        yield Case(other, outputs)
    notes += _untaken(branches)


def given_cases(trial: Trial, sets: Iterable[tuple[Arrays, Arrays]], notes: list[str]) -> Iterator[Case]:
    """The user's inputs. Their stored outputs stand in for a source that cannot be run."""
    source, failure = trial.source, ""
    branches = Branches(trial.graph, source)
    for number, (inputs, stored) in enumerate(sets):
        try:
            outputs = None if failure and stored else source.run(inputs, trial.graph.output_names)
        except (InvalidModelError, Unsupported, UsageError) as error:
            if not stored:
                error.args = (f"{error}\n  {_STORE}",) if isinstance(error, Unsupported) else error.args
                raise
            outputs, failure = None, f"the stored outputs were used, since {error}"
        if outputs is None:
            yield Case(inputs, stored, is_stored=True, notes=(failure,))
            continue
        stale = tuple(
            f"the stored {name!r} is not what {source.runtime} makes of the source, and was not used"
            for name in stored
            if name in outputs and compare(name, stored[name], outputs[name], trial.tolerance).problem
        )
        yield Case(inputs, outputs, looks_inside=branches.take(inputs) or not number, notes=stale)
    notes += [] if failure else _untaken(branches)


def _untaken(branches: Branches) -> list[str]:
    first, *others = branches.untaken() or [""]
    return [f"no inputs took {first}" + (f" or {len(others)} more" if others else "")] if first else []


def _first_that_runs(trial: Trial, tries: Iterable[Arrays]) -> tuple[Arrays, Arrays]:
    """The first inputs on which the source runs, without NaN if that can be, and its outputs."""
    first: tuple[Arrays, Arrays] | None = None
    failures: list[InvalidModelError] = []
    for inputs in tries:
        if first and described(inputs) != described(first[0]):
            continue
        try:
            outputs = trial.source.run(inputs, trial.graph.output_names)
        except InvalidModelError as error:
            failures.append(error)
            if sum(isinstance(failure, Crash) for failure in failures) == _MOST_CRASHES:
                break
            continue
        if not any(array.dtype.kind == "f" and np.isnan(array).any() for array in outputs.values()):
            return inputs, outputs
        first = first or (inputs, outputs)
    if first is None:
        raise InvalidModelError(f"{failures[0]}\n  no seeded inputs suit the model; give some with --data")
    return first
