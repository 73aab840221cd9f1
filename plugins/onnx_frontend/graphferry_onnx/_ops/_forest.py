"""An ensemble of decision trees as flat tables, and the graph that walks all its trees at once."""

from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
# Whether each mode holds for a feature that is below its threshold, at it, above it, and NaN.
_HOLDS = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 1, 1]], bool)
_BELOW, _AT, _ABOVE, _NAN = range(4)
_REDUCTIONS = {"AVERAGE": "ReduceMean", "SUM": "ReduceSum", "MIN": "ReduceMin", "MAX": "ReduceMax"}
AGGREGATES = tuple(_REDUCTIONS)
_MAX_UNROLLED = 32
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
    holds[:, _NAN] |= missing_is_true.astype(bool)
    return np.where(holds, if_true[:, None], if_false[:, None])


def _depth(children: Array, roots: Array, leaf_count: int) -> int:
    level = roots
    for depth in range(len(children) + 1):
        if level.size and (level.min() < 0 or level.max() >= leaf_count + len(children)):
            raise InvalidModelError("a branch leads to a node that does not exist")
        level = np.unique(level[level >= leaf_count])
        if not level.size:
            return depth
        level = children[level - leaf_count]
    raise InvalidModelError("its branches form a cycle")


def _rounded(forest: Forest, type: ElementType) -> Forest:
    """With thresholds of the features' type. A feature that equals a rounded one lies beside the true one."""
    with np.errstate(over="ignore"):
        thresholds = forest.thresholds.astype(type.dtype)
    sides = _AT + (thresholds > forest.thresholds) - (thresholds < forest.thresholds).astype(int)
    children = forest.children.copy()
    children[:, _AT] = children[np.arange(len(children)), sides]
    return forest._replace(thresholds=thresholds, children=children)


def reached_leaves(op: Builder, x: Value, forest: Forest) -> Value:
    """The leaf that each row of `x` reaches in each tree. A row that is there early stays there."""
    forest, leaves, width = _rounded(forest, x.type), forest.leaf_count, x.shape[1]
    if forest.features.min(initial=0) < 0 or (
        isinstance(width, int) and forest.features.max(initial=0) >= width
    ):
        raise InvalidModelError(f"a branch tests a feature that is not among the {width} of the input")
    depth = _depth(forest.children, forest.roots, leaves)
    features = op.constant(np.pad(forest.features, (leaves, 0)).astype(np.int32))
    thresholds = op.constant(np.pad(forest.thresholds, (leaves, 0)))
    table = np.concatenate([np.arange(leaves)[:, None].repeat(4, 1), forest.children]).astype(np.int32)
    below, at, above, missing = (op.constant(np.ascontiguousarray(column)) for column in table.T)
    if np.array_equal(table[:, _AT], table[:, _BELOW]):
        at = below
    elif np.array_equal(table[:, _AT], table[:, _ABOVE]):
        at = above

    def descend(op: Builder, level: Value | None, nodes: Value) -> list[Value]:
        value, threshold = (
            op.GatherElements(x, op.Gather(features, nodes), axis=1),
            op.Gather(thresholds, nodes),
        )
        chosen = op.Gather(at, nodes)
        for comparison, children in ("Less", below), ("Greater", above):
            if children is not at:
                chosen = op.Where(op.call(comparison, value, threshold), op.Gather(children, nodes), chosen)
        return [op.Where(op.IsNaN(value), op.Gather(missing, nodes), chosen)]

    nodes = op.Expand(forest.roots.astype(np.int32), [op.dim(x, 0), len(forest.roots)])
    if depth > _MAX_UNROLLED:
        return op.loop(depth, [nodes], descend)[0]
    for _ in range(depth):
        (nodes,) = descend(op, None, nodes)
    return nodes


def aggregated(
    op: Builder, reached: Value, votes: tuple[Array, Array, Array], shape: tuple[int, int], aggregate: str
) -> Value:
    """The targets' scores. `votes` lists leaves, targets and weights; `shape` counts the first two."""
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
    scores = op.call(_REDUCTIONS[aggregate], op.Gather(table, reached), [1], keepdims=0)
    return op.Where(op.Equal(scores, absent), 0, scores) if absent else scores
