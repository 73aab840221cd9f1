"""Runs a model and its conversion on the same inputs, and compares what they give."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from graphferry._pipeline.loading import naming, read_model
from graphferry._plugins.registry import Registry
from graphferry._verify._compare import Tolerance
from graphferry._verify._data import Data, given_inputs
from graphferry._verify._subjects import converted_subject, source_subject
from graphferry._verify._trial import Trial
from graphferry._verify.verdict import Verdict
from graphferry.errors import UsageError
from graphferry.graph import Graph
from graphferry.opset import infer_facts
from graphferry.passes._prune import prune
from graphferry.passes._shaping import Shaping
from graphferry.passes._shaping.plan import Plan
from graphferry.plugin import Outline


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
) -> Verdict:
    if unknown := shaping.keys() - Shaping.__annotations__.keys():
        raise UsageError(f"unknown argument {min(unknown)!r}")
    if not (seed >= 0 and atol >= 0 and (tolerance or 0) >= 0):
        raise UsageError("the seed and the tolerances must be zero or more")
    model, ops = read_model(registry, source, options, {}), registry.ops()
    graph, original = model.graph, {value.name: value for value in model.graph.inputs}
    with tempfile.TemporaryDirectory(prefix="graphferry-") as scratch:
        theirs = converted_subject(registry, converted, to, Path(scratch))
        outline = theirs.outline()
        with naming(source):
            frozen = Plan.of(graph, _with_cuts(shaping, graph, outline)).apply(graph, ops)
            prune(graph)
            infer_facts(graph, ops)
        arrays = {name: tensor.numpy() for name, tensor in frozen.items()}
        ours = source_subject(registry, source, model, arrays, Path(scratch))
        limits = Tolerance.suiting(graph, outline.types if outline else (), tolerance, atol)
        trial = Trial(graph, ours, theirs, outline, limits)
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
