"""One call of `verify`, from its arguments to the verdict."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from graphferry._pipeline.loading import naming, read_model
from graphferry._plugins.registry import Registry
from graphferry._verify._cases import given_cases, seeded_cases
from graphferry._verify._data import Data, given_sets
from graphferry._verify._interface import changes, renamed_inputs, with_cuts
from graphferry._verify._subjects import Subject, Subjects, model_in
from graphferry._verify._tolerance import Tolerance
from graphferry._verify._trial import Case, Trial
from graphferry._verify.verdict import Comparison, Verdict
from graphferry.errors import InvalidModelError, UsageError
from graphferry.opset import infer_facts
from graphferry.passes._preprocessing import preprocess
from graphferry.passes._prune import prune
from graphferry.passes._shaping import Shaping, wants_preprocessing
from graphferry.passes._shaping.plan import Plan

_PRECISIONS = {"default": "default", "f32": "f32", "fp32": "f32", "float32": "f32"}


def verify(
    registry: Registry,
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
    device: str | None = None,
    precision: str | None = None,
) -> Verdict:
    if unknown := shaping.keys() - Shaping.__annotations__.keys():
        raise UsageError(f"unknown argument {min(unknown)!r}")
    if not (seed >= 0 and atol >= 0 and (tolerance or 0) >= 0):
        raise UsageError("the seed and the tolerances must be zero or more")
    if precision is not None and (precision := _PRECISIONS.get(precision.lower())) is None:
        raise UsageError("the precision is f32, or default for the device's own")
    converted, swap = model_in(converted, source), _swap_advice(source, converted)
    try:
        model, ops = read_model(registry, source, options, {}), registry.ops()
    except InvalidModelError as error:
        error.args = (f"{error}\n  {swap}",) if swap and source.exists() else error.args
        raise
    graph, original = model.graph, {value.name: value for value in model.graph.inputs}
    outputs_before = list(graph.output_names)
    with Subjects(registry) as subjects:
        theirs = subjects.converted(converted, to)
        deployed, outline, notes = subjects.deployed(theirs, device, precision), theirs.outline, list[str]()
        if outline:
            shaping, notes = with_cuts(shaping, graph, outline, converted)
        if swap and source.stat().st_mtime_ns > converted.stat().st_mtime_ns:
            notes.append(f"{source} is the newer file, but {swap}")
        with naming(source):
            frozen = {name: t.numpy() for name, t in Plan.of(graph, shaping).apply(graph, ops).items()}
            steps = preprocess(model, shaping, ops, fold=False) if wants_preprocessing(shaping) else {}
            prune(graph)
            infer_facts(graph, ops)
        ours = subjects.source(source, model)
        if ours.path == source:  # A stand-in is written from the shaped graph.
            ours = replace(
                ours,
                prepare=lambda raw: (
                    {n: steps[n].apply(a) if n in steps else a for n, a in raw.items()} | frozen
                ),
            )
        renamed = renamed_inputs(graph, outline, converted) if outline else {}
        if renamed:
            theirs, deployed = _renaming(theirs, renamed), _renaming(deployed, renamed)
        notes += changes(graph, outline, converted) if outline else ()
        trial = Trial(graph, ours, theirs, deployed, Tolerance.suiting(graph, outline, tolerance, atol))
        if data is None:
            pixels = {name for name, step in steps.items() if max((0, *step.mean, *step.scale)) > 2}
            verdicts = _until_one_differs(trial, seeded_cases(trial, ops, seed, pixels, notes))
        else:
            sets = given_sets(data, ours, registry.runners, original, outputs_before, frozen, graph)
            verdicts = _until_one_differs(trial, given_cases(trial, sets, notes))
    faults = [Comparison(old, f"this input is named {new!r} in {converted}") for old, new in renamed.items()]
    return _overall(verdicts, faults, notes)


def _swap_advice(source: Path, converted: Path) -> str:
    """What to type if the files look swapped, since far more models are converted from ONNX than to it."""
    if converted.suffix.lower() != ".onnx" or source.suffix.lower() == ".onnx":
        return ""
    command = shlex.join(["graphferry", "verify", str(converted), str(source)])
    return f"the first file is always the source; if they are swapped, type: {command}"


def _renaming(subject: Subject, names: Mapping[str, str]) -> Subject:
    return replace(subject, prepare=lambda inputs: {names.get(name, name): a for name, a in inputs.items()})


def _until_one_differs(trial: Trial, cases: Iterable[Case]) -> list[Verdict]:
    verdicts = []
    for case in cases:
        verdicts.append(trial.judge(case))
        if not verdicts[-1]:
            break
    return verdicts


def _overall(verdicts: Sequence[Verdict], faults: Sequence[Comparison], notes: Sequence[str]) -> Verdict:
    """The last verdict, with the notes and the mean scores of all."""

    def mean(name: str, figure: str) -> float | None:
        figures = [getattr(c, figure) for verdict in verdicts for c in verdict.outputs if c.name == name]
        known = [figure for figure in figures if figure is not None]
        return sum(known) / len(known) if known else None

    outputs = [replace(c, top1=mean(c.name, "top1"), kl=mean(c.name, "kl")) for c in verdicts[-1].outputs]
    return replace(
        verdicts[-1],
        outputs=(*outputs, *faults),
        notes=tuple(dict.fromkeys([*notes, *(note for verdict in verdicts for note in verdict.notes)])),
        inner_tensors=max(verdict.inner_tensors for verdict in verdicts),
        runs=len(verdicts),
    )
