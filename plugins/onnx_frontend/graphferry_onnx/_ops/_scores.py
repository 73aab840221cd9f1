"""What the classical models of ai.onnx.ml share: rows of features in, scores and labels out.

Where the specification is vague, as it is on binary classifiers, this follows onnxruntime, against
which the exporters are written.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder

ML = "ai.onnx.ml"


def rows(op: Builder, x: Value, type: ElementType = ElementType.FLOAT) -> Value:
    """The features as a matrix with one row for each sample."""
    if x.rank not in (1, 2):
        raise InvalidModelError(f"the features have rank {x.rank}, not 1 or 2")
    return op.cast(op.Unsqueeze(x, [0]) if x.rank == 1 else x, type)


def matrix(name: str, values: Sequence[float] | None, count: int) -> Array:
    """A flat attribute, cut into so many rows."""
    if not values or count < 1 or len(values) % count:
        raise InvalidModelError(f"its {len(values or ())} {name} do not form {count} rows")
    return np.array(values, np.float32).reshape(count, -1)


def class_labels(ints: Sequence[int] | None, strings: Sequence[str] | None) -> Array:
    if not ints and not strings:
        raise InvalidModelError("it has no class labels")
    return np.array(strings, object) if strings else np.array(ints, np.int64)


def best_label(op: Builder, labels: Array, scores: Value) -> Value:
    if isinstance(count := scores.shape[1], int) and count != len(labels):
        raise InvalidModelError(f"it has {len(labels)} labels for {count} classes")
    return op.Gather(labels, op.ArgMax(scores, axis=1, keepdims=0))


def _softmax_zero(op: Builder, scores: Value) -> Value:
    """A softmax in which a score of zero stands for a class that is absent."""
    powers = op.Exp(op.Sub(scores, op.ReduceMax(scores, [1])))
    powers = op.Where(op.Greater(op.Abs(scores), 1e-7), powers, 0)
    return op.Div(powers, op.ReduceSum(powers, [1]))


def _probit(op: Builder, p: Value) -> Value:
    """Invert the normal distribution by Winitzki's approximation, which ONNX's reference uses too."""
    x = op.Sub(op.Mul(p, 2), 1)
    log = op.Log(op.Mul(op.Sub(1, x), op.Add(1, x)))
    shift = op.Add(op.Mul(log, 0.5), 2 / (math.pi * 0.147))
    square = op.Sub(op.Sqrt(op.Sub(op.Mul(shift, shift), op.Div(log, 0.147))), shift)
    return op.Mul(op.Sign(x), op.Sqrt(op.Mul(op.Abs(square), 2)))


# In the order in which TreeEnsemble numbers them.
TRANSFORMS: dict[str, Callable[[Builder, Value], Value]] = {
    "NONE": lambda op, scores: scores,
    "SOFTMAX": lambda op, scores: op.Softmax(scores, axis=1),
    "LOGISTIC": lambda op, scores: op.Sigmoid(scores),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def transformed(op: Builder, scores: Value, post_transform: str) -> Value:
    if post_transform not in TRANSFORMS:
        raise Unsupported(f"post_transform={post_transform!r} is not one of {', '.join(TRANSFORMS)}")
    if scores.shape[1] == 1 and post_transform not in ("NONE", "PROBIT"):
        op.warn(f"post_transform={post_transform} is not applied to a single score, as in onnxruntime")
        return scores
    return TRANSFORMS[post_transform](op, scores)


def both_classes(op: Builder, score: Value, post_transform: str, *, is_probability: bool) -> Value:
    """The scores of two classes, from a column that holds that of the second."""
    if post_transform not in ("NONE", "LOGISTIC"):
        raise Unsupported(f"post_transform={post_transform!r} is not defined for one score and two classes")
    other = op.Sub(1, score) if is_probability and post_transform == "NONE" else op.Neg(score)
    return transformed(op, op.Concat(other, score, axis=1), post_transform)
