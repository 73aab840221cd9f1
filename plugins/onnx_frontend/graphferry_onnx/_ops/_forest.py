"""An ensemble of decision trees as flat tables, and the scores of the leaves that are reached."""

from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Value
from graphferry.opset import Builder

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
# Whether each mode holds for a feature that is below its threshold, at it, above it, and NaN.
_HOLDS = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 1, 1]], bool)
BELOW, AT, ABOVE, NAN = range(4)
_REDUCTIONS = {"AVERAGE": "ReduceMean", "SUM": "ReduceSum", "MIN": "ReduceMin", "MAX": "ReduceMax"}
AGGREGATES = tuple(_REDUCTIONS)
_MAX_SCORES = 2**28


class Forest(NamedTuple):
    """Nodes are numbered with the leaves first, and then the branches, which the first three describe."""

    features: Array
    thresholds: Array
    children: Array
    """[branches, 4]: the next node for a feature below the threshold, at it, above it, and NaN."""
    roots: Array
    leaf_count: int


def children_of(modes: Array, if_true: Array, if_false: Array, missing_is_true: Array) -> Array:
    holds = _HOLDS[modes]
    holds[:, NAN] |= missing_is_true.astype(bool)
    return np.where(holds, if_true[:, None], if_false[:, None])


def aggregated(
    op: Builder,
    reached: Value,
    votes: tuple[Array, Array, Array],
    shape: tuple[int, int],
    aggregate: str,
    owners: Array | None = None,
) -> Value:
    """The targets' scores. `votes` lists leaves, targets and weights; `shape` counts the first two.

    `owners` has the target of each tree, if each scores only one, as in boosting.
    """
    if aggregate not in _REDUCTIONS:
        raise Unsupported(f"aggregate_function={aggregate!r} is not one of {', '.join(_REDUCTIONS)}")
    leaves, targets, weights = votes
    if targets.size and (targets.min() < 0 or targets.max() >= shape[1]):
        raise InvalidModelError(f"a leaf scores a target that is not among the {shape[1]}")
    if shape[0] * shape[1] > _MAX_SCORES:
        raise Unsupported(f"a table of {shape[0]} leaves by {shape[1]} targets is too large")
    largest = float(np.finfo(np.float32).max)
    combine, absent = {"MIN": (np.minimum, largest), "MAX": (np.maximum, -largest)}.get(
        aggregate, (np.add, 0)
    )
    table = np.full(shape, absent, weights.dtype)
    combine.at(table, (leaves, targets), weights)
    if owners is not None and aggregate == "SUM" and shape[1] > 1:
        values = op.Gather(table.sum(1), reached)
        sums = [op.ReduceSum(op.Gather(values, np.flatnonzero(owners == k)), [0]) for k in range(shape[1])]
        return op.Transpose(op.Concat(*sums, axis=0), perm=(1, 0))
    scores = op.call(_REDUCTIONS[aggregate], op.Gather(table, reached), [0], keepdims=0)
    return op.Where(op.Equal(scores, absent), 0, scores) if absent else scores
