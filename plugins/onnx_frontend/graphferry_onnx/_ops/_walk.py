"""The graph that walks all the trees of a forest at once, a level at a time.

Every branch becomes the one test `column > threshold`, so a level costs four gathers and a comparison.
What else a branch says (which side a tie takes, and which a NaN) is settled by the choice of the column.
"""

import math
from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder
from graphferry_onnx._ops._forest import ABOVE, AT, BELOW, NAN, Forest

_MAX_UNROLLED = 32
_EXACT_IN_FLOATS = 2**24
# The views of a feature: negated or not, with NaN as the least number or the greatest; or whether it is NaN.
_NEGATED, _NAN_GREATEST, _IS_NAN = 1, 2, 4


class _Tests(NamedTuple):
    """Nodes that each make one test. They are numbered as a Forest's, with more at the end."""

    views: Array
    features: Array
    thresholds: Array
    children: Array
    """[nodes, 2]: the next node if the test fails, and if it holds. A leaf leads to itself."""


def _rounded(forest: Forest, type: ElementType) -> Forest:
    """Round the thresholds to a type. A feature that equals a rounded one lies beside the true one."""
    with np.errstate(over="ignore"):
        thresholds = forest.thresholds.astype(type.dtype)
    sides = AT + (thresholds > forest.thresholds) - (thresholds < forest.thresholds).astype(int)
    children = forest.children.copy()
    children[:, AT] = children[np.arange(len(children)), sides]
    return forest._replace(thresholds=thresholds, children=children)


def _two_way(forest: Forest) -> Forest:
    """Split each branch that has more than two ways out into several."""
    for kind in (NAN, AT):
        features, thresholds, children = forest[:3]
        if kind == NAN:  # An infinite threshold cannot be passed by the infinity that stands for NaN.
            is_known = (children[:, :NAN] == children[:, NAN:]).any(1) & np.isfinite(thresholds)
            odd = np.flatnonzero(~is_known & (children[:, :NAN] != children[:, :1]).any(1))
        else:
            odd = np.flatnonzero((children[:, [BELOW, ABOVE]] != children[:, [AT]]).all(1))
        children, added = children.copy(), children[odd]
        numbers = forest.leaf_count + len(children) + np.arange(len(odd))
        if kind == NAN:
            children[odd, :NAN], added[:, NAN] = numbers[:, None], -1
        else:
            passes_nan = (added[:, NAN] != added[:, ABOVE]) & (added[:, NAN] >= 0)
            children[odd, :ABOVE], added[:, ABOVE] = numbers[:, None], added[:, AT]
            children[odd[passes_nan], NAN] = numbers[passes_nan]
        tables = (features, features[odd]), (thresholds, thresholds[odd]), (children, added)
        forest = Forest(*map(np.concatenate, tables), *forest[3:])  # type: ignore[call-arg, arg-type]
    return forest


def _tests(forest: Forest) -> _Tests:
    below, at, above, missing = forest.children.T
    is_negated, only_nan = at != below, (below == at) & (at == above)
    fails, holds = at, np.where(only_nan, missing, np.where(is_negated, below, above))
    views = np.where(only_nan, _IS_NAN, is_negated * _NEGATED + (missing == holds) * _NAN_GREATEST)
    thresholds = np.where(only_nan, 0, np.where(is_negated, -forest.thresholds, forest.thresholds))
    leaves, ahead = np.arange(forest.leaf_count), (forest.leaf_count, 0)
    return _Tests(
        np.pad(views, ahead, constant_values=views[0] if views.size else 0),
        np.pad(forest.features, ahead),
        np.pad(thresholds.astype(forest.thresholds.dtype), ahead),
        np.concatenate([np.stack([leaves, leaves], 1), np.stack([fails, holds], 1)]).astype(np.int64),
    )


def _depths(children: Array, roots: Array, leaf_count: int) -> Array:
    """The number of tests on the longest path through each tree."""
    depths, trees, level = np.zeros(len(roots), int), np.arange(len(roots)), roots
    for _ in range(len(children) + 1):
        pairs = np.unique((trees * len(children) + level)[level >= leaf_count])
        if not pairs.size:
            return depths
        trees, level = np.divmod(pairs, len(children))
        depths[trees] += 1
        trees, level = trees.repeat(2), children[level].reshape(-1)
    raise InvalidModelError("its branches form a cycle")


def _view(op: Builder, x: Value, view: int) -> Value:
    if view == _IS_NAN:
        return op.cast(op.IsNaN(x), x.type)
    fill = math.inf if view & _NAN_GREATEST else -math.inf
    return op.Where(op.IsNaN(x), fill, op.Neg(x) if view & _NEGATED else x)


def _check(forest: Forest, width: object) -> None:
    targets = np.concatenate([forest.children.reshape(-1), forest.roots])
    if targets.size and (targets.min() < 0 or targets.max() >= forest.leaf_count + len(forest.children)):
        raise InvalidModelError("a branch leads to a node that does not exist")
    if forest.features.min(initial=0) < 0 or (
        isinstance(width, int) and forest.features.max(initial=0) >= width
    ):
        raise InvalidModelError(f"a branch tests a feature that is not among the {width} of the input")


def reached_leaves(op: Builder, x: Value, forest: Forest) -> tuple[Value, Array]:
    """The leaf that each row of `x` reaches, as [trees, rows], and the order in which the trees come."""
    _check(forest, x.shape[1])
    tests = _tests(_two_way(_rounded(forest, x.type)))
    depths = _depths(tests.children, forest.roots, forest.leaf_count)
    order = np.argsort(-depths, kind="stable")
    roots, depths = forest.roots[order], depths[order]

    # Only the features that are tested are copied, once for each view. Each becomes a row.
    used, places = np.unique(tests.features, return_inverse=True)
    views, planes = np.unique(tests.views, return_inverse=True)
    x, count = op.Transpose(op.Gather(x, used, axis=1), perm=(1, 0)), op.dim(x, 0)
    table = op.Concat(*(_view(op, x, view) for view in views), axis=0)
    columns = (planes * len(used) + places).astype(np.int32)
    flat = op.Reshape(op.Transpose(table, perm=(1, 0)), [-1])
    width = len(views) * len(used)
    starts = op.cast(op.Range(0, op.Mul(count, width), width), ElementType.INT32)

    # A walk is at an edge: 2 * node + whether its test held. The tables describe where each edge leads.
    targets = tests.children.reshape(-1)
    edges, features, thresholds = (
        op.constant(values)
        for values in (2 * targets.astype(np.int32), columns[targets], tests.thresholds[targets])
    )

    def step(op: Builder, first: Value, holds: Value) -> Value:
        if len(targets) < _EXACT_IN_FLOATS:  # A runtime may fuse the sum with the comparison.
            return op.Add(first, op.cast(holds, ElementType.INT32))
        return op.Where(holds, op.Add(first, 1), first)

    def descend(op: Builder, level: Value | None, at: Value) -> list[Value]:
        values = op.Gather(flat, op.Add(op.Gather(features, at), starts))
        return [step(op, op.Gather(edges, at), op.Less(op.Gather(thresholds, at), values))]

    holds = op.Less(tests.thresholds[roots, None], op.Gather(table, columns[roots]))
    at, finished = step(op, op.constant(2 * roots[:, None].astype(np.int32)), holds), list[Value]()
    if (deepest := int(depths.max(initial=0))) > _MAX_UNROLLED:
        (at,) = op.loop(deepest - 1, [at], descend)
    else:
        walking = len(roots)
        for level in range(1, deepest):
            if walking - (deeper := int(np.sum(depths > level))) > len(roots) // 8:
                at, rest = op.many("Split", 2, at, [deeper, walking - deeper])
                walking, finished = deeper, [rest, *finished]
            (at,) = descend(op, None, at)
    return op.Gather(targets.astype(np.int32), op.Concat(at, *finished, axis=0)), order
