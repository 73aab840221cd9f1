"""One call of `verify`, from its arguments to the verdict."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from graphferry._pipeline.loading import naming, read_model
from graphferry._plugins.registry import Registry
from graphferry._verify._cases import given_cases, seeded_cases
from graphferry._verify._data import Data, given_sets
from graphferry._verify._interface import (
    SAME_PREPROCESSING,
    changes,
    check_preprocessing,
    decoder_names,
    renamed_inputs,
    with_cuts,
)
from graphferry._verify._subjects import Subjects, model_in
from graphferry._verify._tolerance import Tolerance
from graphferry._verify._trial import Case, Trial
from graphferry._verify.verdict import Comparison, Verdict
from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Graph, Model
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
    _drop_initial_states(model)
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
        renamed = {}
        if outline:
            check_preprocessing(graph, outline, converted)
            notes += changes(graph, outline, converted)
            renamed = renamed_inputs(graph, outline, converted, meant := decoder_names(graph, outline))
            if aliases := meant | renamed:
                theirs, deployed = replace(theirs, aliases=aliases), replace(deployed, aliases=aliases)
        trial = Trial(graph, ours, theirs, deployed, Tolerance.suiting(graph, outline, tolerance, atol))
        if data is None:
            pixels = {name for name, step in steps.items() if max((0, *step.mean, *step.scale)) > 2}
            verdicts = _until_one_differs(trial, seeded_cases(trial, ops, seed, pixels, notes))
        else:
            sets = given_sets(data, ours, registry.runners, original, outputs_before, frozen, graph)
            verdicts = _until_one_differs(trial, given_cases(trial, sets, notes))
    if (first := verdicts[-1].divergence) and not steps and first.node in _image_readers(graph):
        notes.append(f"{converted} differs from its first layer on; {SAME_PREPROCESSING}")
    faults = [Comparison(old, f"this input is named {new!r} in {converted}") for old, new in renamed.items()]
    return _overall(verdicts, faults, notes)


def _swap_advice(source: Path, converted: Path) -> str:
    """What to type if the files look swapped, since far more models are converted from ONNX than to it."""
    if converted.suffix.lower() != ".onnx" or source.suffix.lower() == ".onnx":
        return ""
    command = shlex.join(["graphferry", "verify", str(converted), str(source)])
    return f"the first file is always the source; if they are swapped, type: {command}"


def _image_readers(graph: Graph) -> set[str]:
    images = (value for value in graph.inputs if len(value.fact.shape or ()) == 4)
    return {node.name for value in images for node in value.consumers}


def _drop_initial_states(model: Model) -> None:
    """Remove the outputs that give states their first values. A run is given its states."""
    graph, initial = model.graph, {state.initial for state in model.states if state.initial}
    if initial:
        kept = {n: y for n, y in zip(graph.output_names, graph.outputs, strict=True) if n not in initial}
        graph.set_outputs(kept.values(), kept)
        model.states = tuple(state._replace(initial="") for state in model.states)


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
