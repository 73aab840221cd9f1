"""How far rounding alone moves the outputs of a quantized source."""

import numpy as np

from graphferry._verify._compare import compare
from graphferry._verify._subjects import Arrays, Subject
from graphferry._verify._tolerance import QUANTIZING, Tolerance
from graphferry._verify.verdict import Comparison
from graphferry.graph import Graph

_NUDGE = 1e-3  # Enough for a few values in a hundred to round the other way.
_PLACES = _DRAWS = 3


def nudged_runs(
    graph: Graph, source: Subject, inputs: Arrays, expected: Arrays, tolerance: Tolerance
) -> list[Comparison]:
    """The source's outputs beside its own, after a slight change to what its first quantizers read."""
    operands = (node.inputs[0] for node in graph if node.op_type.startswith(QUANTIZING))
    floats = [
        v.name for v in operands if v and v.names and v.fact.value is None and v.fact.type and v.type.is_float
    ]
    if not (floats and source.child):
        return []
    exact, random = source.run(inputs, list(dict.fromkeys(floats))[:_PLACES]), np.random.default_rng(0)
    found = []
    for _ in range(_DRAWS):
        nudged = {n: np.asarray(a * random.normal(1, _NUDGE, a.shape), a.dtype) for n, a in exact.items()}
        got = source.run(inputs, graph.output_names, nudged)
        found += [compare(name, expected[name], got[name], tolerance) for name in got]
    return found


def own_error(found: Comparison, nudged: list[Comparison]) -> float:
    """The source's own relative error if an output's is of that order, and else 0."""
    own = [c for c in nudged if c.name == found.name and c.relative_error and c.cosine is not None]
    if not own or found.relative_error is None or found.cosine is None:
        return 0
    largest, widest = max(c.relative_error or 0 for c in own), max(1 - (c.cosine or 0) for c in own)
    return largest if found.relative_error <= 2 * largest and 1 - found.cosine <= 3 * widest else 0
