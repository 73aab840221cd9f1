"""The figures by which people judge class scores: top-1 agreement and KL divergence."""

import numpy as np

from graphferry.graph import Array, Value

_WORDS = ("logit", "prob", "score")
_SCORING = (
    "Gemm",
    "MatMul",
    "Softmax",
    "LogSoftmax",
    "GlobalAveragePool",
    "LinearClassifier",
    "TreeEnsemble",
)
_PASSING = frozenset("Add Cast DequantizeLinear Flatten Identity Mul QuantizeLinear Reshape Squeeze".split())


def holds_scores(name: str, value: Value, expected: Array) -> bool:
    """Whether an output's last axis looks like classes: by its sum, its name, or the op that makes it."""
    if _are_probabilities(expected):
        return True
    node = value.node
    while node and node.op in _PASSING:
        node = next((v.node for v in node.inputs if v and v.fact.value is None), None)
    return any(word in name.lower() for word in _WORDS) or bool(node and node.op_type.startswith(_SCORING))


def score_figures(expected: Array, got: Array) -> tuple[float | None, float | None]:
    """The share of rows with the same best class, and the mean KL(source ‖ converted) of a row in nats."""
    if expected.shape != got.shape or expected.dtype.kind != "f" or got.dtype.kind != "f":
        return None, None
    if not (expected.size and expected.ndim and expected.shape[-1] > 1):
        return None, None
    a, b = expected.astype(np.float64), got.astype(np.float64)
    top1 = float(np.mean(a.argmax(-1) == b.argmax(-1)))
    with np.errstate(all="ignore"):
        if _are_probabilities(a):
            a, b = np.log(np.maximum(a, 1e-12)), np.log(np.maximum(b, 1e-12))
        elif a.min() >= 0 and a.max() <= 1:  # Each class has a score of its own, as from a sigmoid.
            return top1, None
        p, q = _log_softmax(a), _log_softmax(b)
        kl = float(np.where(np.exp(p) > 0, np.exp(p) * (p - q), 0).sum(-1).mean())
    return top1, max(kl, 0.0) if np.isfinite(kl) else None


def _are_probabilities(a: Array) -> bool:
    return bool(
        a.dtype.kind == "f" and a.size and a.ndim and a.min() >= 0 and np.allclose(a.sum(-1), 1, atol=0.02)
    )


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
