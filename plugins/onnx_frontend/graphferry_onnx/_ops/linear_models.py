"""The linear models and support vector machines of ai.onnx.ml."""

import itertools
from typing import TypeAlias

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder, OpRules
from graphferry_onnx._ops._scores import ML, best_label, both_classes, class_labels, matrix, rows, transformed

rules = OpRules()

_Floats: TypeAlias = tuple[float, ...]
_MAX_SWEEPS = 100
_MAX_UNROLLED = 12


def _linear(op: Builder, x: Value, weights: Array, intercepts: _Floats) -> Value:
    return op.Add(op.MatMul(x, weights.T), intercepts or 0)


@rules.decomposes(f"{ML}.LinearRegressor")
def linear_regressor(
    op: Builder,
    x: Value,
    *,
    coefficients: _Floats = (),
    intercepts: _Floats = (),
    post_transform: str,
    targets: int,
) -> Value:
    scores = _linear(op, rows(op, x), matrix("coefficients", coefficients, targets), intercepts)
    return transformed(op, scores, post_transform)


@rules.decomposes(f"{ML}.LinearClassifier")
def linear_classifier(
    op: Builder,
    x: Value,
    *,
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    coefficients: _Floats,
    intercepts: _Floats = (),
    multi_class: int,  # It says only how the model was trained.
    post_transform: str,
) -> list[Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    weights = matrix("coefficients", coefficients, len(intercepts) or len(labels))
    scores = _linear(op, rows(op, x), weights, intercepts)
    if len(weights) == 1 and len(labels) == 2:
        label = best_label(op, labels, op.Concat(op.Neg(scores), scores, axis=1))
        return [label, both_classes(op, scores, post_transform, is_probability=True)]
    return [best_label(op, labels, scores), transformed(op, scores, post_transform)]


def _kernel(op: Builder, x: Value, vectors: Array, kernel_type: str, kernel_params: _Floats) -> Value:
    """The kernel of each sample with each support vector."""
    gamma, offset, degree = kernel_params or (0, 0, 0)
    if kernel_type == "RBF":  # Centred, or else the expanded square would cancel the digits that matter.
        centre = vectors.mean(0)
        x, vectors = op.Sub(x, centre), vectors - centre
        squares = op.Add(op.ReduceSum(op.Mul(x, x), [1]), np.square(vectors).sum(1))
        return op.Exp(op.Mul(op.Max(op.Add(squares, op.MatMul(x, -2 * vectors.T)), 0), -gamma))
    products = op.MatMul(x, vectors.T)
    if kernel_type == "POLY":
        return op.Pow(op.Add(op.Mul(products, gamma), offset), float(degree))
    if kernel_type == "SIGMOID":
        return op.Tanh(op.Add(op.Mul(products, gamma), offset))
    if kernel_type != "LINEAR":
        raise Unsupported(f"kernel_type={kernel_type!r} is not one of LINEAR, POLY, RBF, SIGMOID")
    return products


@rules.decomposes(f"{ML}.SVMRegressor")
def svm_regressor(
    op: Builder,
    x: Value,
    *,
    coefficients: _Floats = (),
    kernel_params: _Floats = (),
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: _Floats = (),
    support_vectors: _Floats = (),
) -> Value:
    x = rows(op, x)
    if n_supports:
        x = _kernel(op, x, matrix("support_vectors", support_vectors, n_supports), kernel_type, kernel_params)
    score = _linear(op, x, matrix("coefficients", coefficients, 1), rho[:1])
    if one_class:
        score = op.Where(op.Greater(score, 0), op.constant(1.0), -1)
    return transformed(op, score, post_transform)


def _pair_weights(coefficients: _Floats, counts: tuple[int, ...]) -> Array:
    """The weight of each support vector in the contest between each pair of classes."""
    table = matrix("coefficients", coefficients, len(counts) - 1)
    owners = np.repeat(np.arange(len(counts)), counts)
    pairs = itertools.combinations(range(len(counts)), 2)
    return np.array([table[j - 1] * (owners == i) + table[i] * (owners == j) for i, j in pairs])


def _against(op: Builder, firsts: Value, count: int) -> Value:
    """How each class fares against each other, from how the first of each pair does. The diagonal is 0."""
    first, second = np.triu_indices(count, 1)
    places = np.zeros((count, count), np.int64)
    places[first, second] = 1 + np.arange(len(first))
    places[second, first] = 1 + len(first) + np.arange(len(first))
    return op.Gather(op.Pad(op.Concat(firsts, op.Sub(1, firsts), axis=1), [0, 1, 0, 0]), places, axis=1)


def _coupled(op: Builder, wins: Value, count: int) -> Value:
    """The probability of each class, by the pairwise coupling of Wu, Lin and Weng as libsvm runs it.

    It stops early and short of the solution, so each sample must stop at the same sweep here.
    """
    wins = op.Transpose(wins, perm=(1, 2, 0))  # With the samples last, each op runs along them.
    losses, identity = op.Transpose(wins, perm=(1, 0, 2)), np.eye(count, dtype=np.float32)[..., None]
    diagonal = op.ReduceSum(op.Mul(losses, losses), [1], keepdims=0)
    q, units = op.Sub(op.Mul(diagonal, identity), op.Mul(wins, losses)), op.constant(identity)

    def adjust(op: Builder, k: Value, p: Value, qp: Value) -> list[Value]:
        residual = op.Sub(op.ReduceSum(op.Mul(p, qp), [0]), op.Gather(qp, k))
        change = op.Div(residual, op.Gather(diagonal, k))
        pairs = (p, op.Gather(units, k)), (qp, op.Gather(q, k))
        return [op.Div(op.Add(old, op.Mul(change, step)), op.Add(change, 1)) for old, step in pairs]

    def is_settled(op: Builder, p: Value, qp: Value) -> Value:
        residuals = op.Abs(op.Sub(op.ReduceSum(op.Mul(p, qp), [0]), qp))
        return op.Less(op.ReduceSum(op.cast(op.Less(0.005 / count, residuals), ElementType.FLOAT), [0]), 0.5)

    def sweep(op: Builder, iteration: Value, p: Value, qp: Value, settled: Value) -> list[Value]:
        state = list(op.loop(count, [p, qp], adjust)) if count > _MAX_UNROLLED else [p, qp]
        for k in range(count if count <= _MAX_UNROLLED else 0):
            state = adjust(op, op.constant(k), *state)
        state = [op.Where(settled, old, new) for old, new in zip((p, qp), state, strict=True)]
        return [*state, is_settled(op, *state)]

    p, qp = op.Expand(op.constant(1 / count), op.Shape(diagonal)), op.ReduceMean(q, [1], keepdims=0)
    results = op.loop(max(_MAX_SWEEPS, count), [p, qp, is_settled(op, p, qp)], sweep)
    _stop_once_settled(op, results[0])
    return op.Transpose(results[0], perm=(1, 0))


def _stop_once_settled(op: Builder, result: Value) -> None:
    """End a loop as soon as the flags that it carries last are all set."""
    assert result.node is not None
    inner = op.within(result.node.attributes["body"])
    _, *state = inner.graph.outputs
    pending = inner.ReduceSum(inner.cast(inner.Not(state[-1]), ElementType.FLOAT), keepdims=0)
    inner.graph.set_outputs([inner.Less(0.5, pending), *state])


@rules.decomposes(f"{ML}.SVMClassifier")
def svm_classifier(
    op: Builder,
    x: Value,
    *,
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    coefficients: _Floats = (),
    kernel_params: _Floats = (),
    kernel_type: str,
    post_transform: str,
    prob_a: _Floats = (),
    prob_b: _Floats = (),
    rho: _Floats = (),
    support_vectors: _Floats = (),
    vectors_per_class: tuple[int, ...] = (),
) -> list[Value]:
    labels, x = class_labels(classlabels_ints, classlabels_strings), rows(op, x)
    count = len(labels)
    if not any(vectors_per_class):
        scores = _linear(op, x, matrix("coefficients", coefficients, count), rho[:1])
        return [best_label(op, labels, scores), transformed(op, scores, post_transform)]
    if len(vectors_per_class) != count or len(prob_a) != len(prob_b):
        raise InvalidModelError("vectors_per_class must match the labels, and prob_a must match prob_b")
    vectors = matrix("support_vectors", support_vectors, sum(vectors_per_class))
    kernels = _kernel(op, x, vectors, kernel_type, kernel_params)
    scores = _linear(op, kernels, _pair_weights(coefficients, vectors_per_class), rho)
    votes = _against(op, op.cast(op.Greater(scores, 0), ElementType.FLOAT), count)
    label = best_label(op, labels, op.ReduceSum(votes, [2], keepdims=0))
    if prob_a:
        chances = op.Clip(op.Sigmoid(op.Neg(op.Add(op.Mul(scores, prob_a), prob_b))), 1e-7, 1 - 1e-7)
        scores = _coupled(op, _against(op, chances, count), count)
    elif count == 2:
        return [label, both_classes(op, scores, post_transform, is_probability=False)]
    return [label, transformed(op, scores, post_transform)]
