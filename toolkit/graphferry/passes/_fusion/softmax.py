"""Finds a Softmax that is spelled out, as JAX's exporters and some models' own code do."""

from graphferry.graph import Value
from graphferry.opset import Builder, normal_axis
from graphferry.rewrite import PatternBuilder, Rewrites, Term

fuse_softmax = Rewrites()


def _shifted(p: PatternBuilder, x: Term, peak: Term) -> Term:
    return p.Sub(x, p.bind(peak, p.ReduceMax(x, ...)))  # type: ignore[no-any-return]


def _normalized(p: PatternBuilder, x: Term, peak: Term, powers: Term, axes: Term) -> Term:
    return p.Div(p.bind(powers, p.Exp(p.either(_shifted(p, x, peak), x))), p.ReduceSum(powers, axes))  # type: ignore[no-any-return]


@fuse_softmax.replaces(_normalized)
def spelled_softmax(op: Builder, x: Value, peak: Value | None, powers: Value, axes: Value) -> Value | None:
    """exp(x - max) / sum(exp(x - max))  ->  Softmax(x)."""
    return _softmax(op, x, peak) if axes.ints() in ((-1,), (x.rank - 1,)) else None


@fuse_softmax.replaces(lambda p, x, peak, axis: p.Softmax(_shifted(p, x, peak), axis=axis))
def shifted_softmax(op: Builder, x: Value, peak: Value, axis: int) -> Value | None:
    """Softmax(x - max)  ->  Softmax(x)."""
    return _softmax(op, x, peak) if normal_axis(axis, x.rank) == x.rank - 1 else None


def _softmax(op: Builder, x: Value, peak: Value | None) -> Value | None:
    """A shift makes no difference if it is the same along each row."""
    return op.Softmax(x, axis=-1) if peak is None or peak.shape[-1:] in ((), (1,)) else None
