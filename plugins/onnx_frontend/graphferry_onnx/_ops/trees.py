"""The tree ensembles of ai.onnx.ml. Each way of listing the nodes is read into a Forest."""

from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Tensor, Value
from graphferry.opset import Builder, OpRules
from graphferry_onnx._ops._forest import AGGREGATES, MODES, Forest, aggregated, children_of
from graphferry_onnx._ops._scores import (
    ML,
    TRANSFORMS,
    best_label,
    both_classes,
    class_labels,
    rows,
    transformed,
)
from graphferry_onnx._ops._walk import reached_leaves

rules = OpRules()

_MAX_OWNED = 256
_OPTIONAL = ("nodes_hitrates", "nodes_missing")
_EQUAL, _MEMBER = MODES.index("BRANCH_EQ"), len(MODES)


def _features(op: Builder, x: Value) -> Value:
    return rows(op, x, x.type if x.type is ElementType.DOUBLE else ElementType.FLOAT)


def _column(attributes: dict[str, Any], name: str, dtype: type = np.int64) -> Array:
    """An attribute that is given as a list or as a tensor. It is empty if it is absent."""
    found = attributes.get(f"{name}_as_tensor") or attributes.get(name, ())
    return np.array(found.numpy() if isinstance(found, Tensor) else found, dtype).reshape(-1)


def _check_lengths(attributes: dict[str, Any], *prefixes: str) -> None:
    """The attributes with one prefix are the columns of one table. Only some may be left empty."""
    for prefix in prefixes:
        lengths = {
            column.size if isinstance(column, Tensor) else len(column)
            for name, column in attributes.items()
            if name.startswith(prefix) and (column or not name.startswith(_OPTIONAL))
        }
        if len(lengths) != 1:
            raise InvalidModelError(f"its {prefix}* attributes are absent or differ in length")


def _missing_is_true(attributes: dict[str, Any], count: int) -> Array:
    flags = _column(attributes, "nodes_missing_value_tracks_true")
    return flags if flags.size else np.zeros(count, bool)


def _owners(voters: Array, targets: Array, trees: int, count: int) -> Array | None:
    """The target of each tree, if each scores only one and each of a few targets has a tree."""
    owners = np.zeros(trees, np.int64)
    owners[voters] = targets
    is_sole = np.array_equal(owners[voters], targets) and len(np.unique(owners)) == count <= _MAX_OWNED
    return owners if is_sole else None


def _listed_scores(
    op: Builder, x: Value, attributes: dict[str, Any], kind: str, count: int, aggregate: str
) -> Value:
    """The scores of an ensemble that names each node by its tree and its number within that tree."""
    _check_lengths(attributes, "nodes_", f"{kind}_")
    trees, names = _column(attributes, "nodes_treeids"), _column(attributes, "nodes_modes", object)
    if unknown := set(names) - {*MODES, "LEAF"}:
        raise Unsupported(f"nodes_modes has the unknown mode {min(unknown)!r}")
    is_branch = names != "LEAF"
    keys = (trees << 32) + _column(attributes, "nodes_nodeids")
    by_key, numbers = np.argsort(keys), np.argsort(np.argsort(is_branch, kind="stable"))

    def find(trees: Array, nodes: Array) -> Array:
        wanted = (trees << 32) + nodes
        found = by_key[np.searchsorted(keys, wanted, sorter=by_key).clip(max=len(keys) - 1)]
        if not np.array_equal(keys[found], wanted):
            raise InvalidModelError("it refers to a node that does not exist")
        return np.asarray(numbers[found])

    def of_branches(name: str, dtype: type = np.int64) -> Array:
        return np.asarray(_column(attributes, f"nodes_{name}", dtype)[is_branch])

    children = children_of(
        np.array([MODES.index(name) for name in names[is_branch]], int),
        find(trees[is_branch], of_branches("truenodeids")),
        find(trees[is_branch], of_branches("falsenodeids")),
        _missing_is_true(attributes, len(trees))[is_branch],
    )
    roots, leaf_count = numbers[np.unique(trees, return_index=True)[1]], int(np.sum(~is_branch))
    forest = Forest(of_branches("featureids"), of_branches("values", np.float64), children, roots, leaf_count)
    leaves = find(_column(attributes, f"{kind}_treeids"), _column(attributes, f"{kind}_nodeids"))
    targets, weights = _column(attributes, f"{kind}_ids"), _column(attributes, f"{kind}_weights", np.float32)
    real = np.flatnonzero(leaves < leaf_count)  # Old exporters give weights to branches too.
    if count == 1 and kind == "target":  # onnxruntime reads only the first entry of each leaf.
        real = real[np.unique(leaves[real], return_index=True)[1]]
    reached, order = reached_leaves(op, _features(op, x), forest)
    voters = np.searchsorted(np.unique(trees), _column(attributes, f"{kind}_treeids")[real])
    owners = _owners(voters, targets[real], len(roots), count)
    votes = leaves[real], targets[real], weights[real]
    scores = aggregated(
        op, reached, votes, (leaf_count, count), aggregate, owners if owners is None else owners[order]
    )
    base = _column(attributes, "base_values", np.float32)
    return op.Add(scores, np.pad(base, (0, count - len(base)))) if base.size else scores


@rules.decomposes(f"{ML}.TreeEnsembleRegressor")
def tree_regressor(
    op: Builder, x: Value, *, aggregate_function: str, n_targets: int = 1, post_transform: str, **nodes: Any
) -> Value:
    return transformed(
        op, _listed_scores(op, x, nodes, "target", n_targets, aggregate_function), post_transform
    )


@rules.decomposes(f"{ML}.TreeEnsembleClassifier")
def tree_classifier(
    op: Builder,
    x: Value,
    *,
    classlabels_int64s: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    post_transform: str,
    **nodes: Any,
) -> list[Value]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    base = _column(nodes, "base_values", np.float32)
    if len(labels) == len(base) == 2:
        if base[0] != -base[1] or set(nodes.get("class_ids", ())) != {0, 1}:
            raise Unsupported("runtimes disagree on what two base_values mean for two classes")
        op.warn("each class gets its base value, as in CatBoost; onnxruntime mixes the two classes up")
    if len(labels) == 2 and not any(nodes.get("class_ids", ())):  # One score, which is the second class's.
        score = _listed_scores(op, x, nodes, "class", 1, "SUM")
        is_probability = bool(np.all(_column(nodes, "class_weights", np.float32) >= 0))
        second = op.cast(op.Greater(op.Squeeze(score, [1]), 0.5 if is_probability else 0), ElementType.INT64)
        return [
            op.Gather(labels, second),
            both_classes(op, score, post_transform, is_probability=is_probability),
        ]
    if len(labels) == 2:
        op.warn("the label is that of the higher score; onnxruntime looks only at the second class's score")
    scores = _listed_scores(op, x, nodes, "class", len(labels), "SUM")
    return [best_label(op, labels, scores), transformed(op, scores, post_transform)]


def _with_searches(forest: Forest, branches: Array, members: Array) -> Forest:
    """Turn each branch that tests for membership into a binary search of its set."""
    sets = [np.unique(part[~np.isnan(part)]) for part in np.split(members, np.flatnonzero(np.isnan(members)))]
    if len(sets) < len(branches):
        raise InvalidModelError("membership_values has too few sets")
    features, thresholds, children = (table.tolist() for table in forest[:3])

    def search(branch: int, values: Array) -> int:
        if_false, if_true, _, if_missing = children[branch]
        if not values.size:
            return int(if_false)
        middle = len(values) // 2
        lower, higher = search(branch, values[:middle]), search(branch, values[middle + 1 :])
        features.append(features[branch])
        thresholds.append(values[middle])
        children.append([lower, if_true, higher, if_missing])
        return forest.leaf_count + len(children) - 1

    for branch, values in zip(branches, sets, strict=False):
        children[branch][:3] = [search(branch, values)] * 3
    return Forest(np.array(features), np.array(thresholds), np.array(children), *forest[3:])


@rules.decomposes(f"{ML}.TreeEnsemble")
def tree_ensemble(
    op: Builder, x: Value, *, aggregate_function: int, n_targets: int = 1, post_transform: int, **nodes: Any
) -> Value:
    _check_lengths(nodes, "nodes_", "leaf_")
    modes, features = _column(nodes, "nodes_modes"), _features(op, x)
    if aggregate_function not in range(len(AGGREGATES)) or post_transform not in range(len(TRANSFORMS)):
        raise Unsupported(f"{aggregate_function=} or {post_transform=} is unknown")
    if not np.isin(modes, range(_MEMBER + 1)).all():
        raise Unsupported("nodes_modes has an unknown mode")
    weights = _column(nodes, "leaf_weights", features.type.dtype.type)
    leaf_count, is_member = len(weights), modes == _MEMBER
    if_true, if_false = (
        _column(nodes, f"nodes_{side}nodeids") + leaf_count * (_column(nodes, f"nodes_{side}leafs") == 0)
        for side in ("true", "false")
    )
    forest = Forest(
        _column(nodes, "nodes_featureids"),
        np.where(is_member, 0, _column(nodes, "nodes_splits", np.float64)),
        children_of(
            np.where(is_member, _EQUAL, modes), if_true, if_false, _missing_is_true(nodes, len(modes))
        ),
        _column(nodes, "tree_roots") + leaf_count,
        leaf_count,
    )
    if is_member.any():
        forest = _with_searches(
            forest, np.flatnonzero(is_member), _column(nodes, "membership_values", np.float64)
        )
    votes = np.arange(leaf_count), _column(nodes, "leaf_targetids"), weights
    reached, _ = reached_leaves(op, features, forest)
    scores = aggregated(op, reached, votes, (leaf_count, n_targets), AGGREGATES[aggregate_function])
    return op.cast(transformed(op, scores, list(TRANSFORMS)[post_transform]), x.type)
