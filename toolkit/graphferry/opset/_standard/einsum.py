"""Einsum, as transposes, sums and matrix products."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, Fact, Value
from graphferry.opset import Builder, OpRules, broadcast, size_of

rules = OpRules()

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_Labels = list[str]


class _Term(NamedTuple):
    value: Value
    labels: _Labels


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], _Labels]:
    """The operands and the labels of the result. The axes of an ellipsis are numbered from its end."""
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise InvalidModelError(f"the equation {equation!r} has {len(texts)} operands, not {len(operands)}")
    terms = [_Term(x, _labels(text, x.rank - len(text) + 3)) for text, x in zip(texts, operands, strict=True)]
    if any(len(labels) != x.rank for x, labels in terms):
        raise InvalidModelError(f"the equation {equation!r} does not fit the ranks of its operands")
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label in counts if label.isalpha() and counts[label] == 1))
    result = _labels(right, sum(label.isdigit() for label in counts))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise InvalidModelError(f"the result of {equation!r} has a label that is repeated or new")
    return terms, result


def _labels(text: str, unnamed: int) -> _Labels:
    if not (match := _TERM.fullmatch(text)):
        raise InvalidModelError(f"{text!r} is not a term of an equation")
    return [*match[1], *(map(str, range(unnamed, 0, -1)) if match[2] else ()), *match[3]]


def _sizes(terms: Sequence[_Term]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for x, labels in terms:
        for label, dim in zip(labels, x.shape, strict=True):
            (sizes[label],) = broadcast((sizes.get(label, 1),), (dim,))
    return sizes


@rules.facts("Einsum")
def einsum_facts(*operands: Value, equation: str) -> Fact:
    terms, result = _parse(equation, operands)
    sizes = _sizes(terms)
    return Fact(operands[0].fact.type, tuple(sizes[label] for label in result))


@rules.cost("Einsum")
def einsum_cost(*operands: Value, equation: str) -> Dim:
    """For products taken from left to right, as the decomposition takes them."""
    terms, result = _parse(equation, operands)
    sizes, held = _sizes(terms), set(terms[0].labels)
    total: Dim = 0
    for k, term in enumerate(terms[1:], 1):
        later, own = _needed(terms[k + 1 :], result), set(term.labels)
        held = (held & own) | ((held | own) & later)
        total = total + size_of(sizes[label] for label in sorted(held))
        held &= later
    return total


@rules.decomposes("Einsum")
def einsum(op: Builder, *operands: Value, equation: str) -> Value:
    terms, result = _parse(equation, operands)
    sizes = _sizes(terms)
    terms = [_without_stretched_axes(op, _diagonal(op, term), sizes) for term in terms]
    product = terms[0]
    for k, term in enumerate(terms[1:], 1):
        later = _needed(terms[k + 1 :], result)
        left = _summed(op, product, later | set(term.labels))
        product = _multiplied(op, left, _summed(op, term, later | set(left.labels)), later)
    return _arranged(op, _summed(op, product, set(result)), result)


def _needed(terms: Sequence[_Term], result: _Labels) -> set[str]:
    return set(result).union(*(term.labels for term in terms))


def _diagonal(op: Builder, term: _Term) -> _Term:
    """The term with each label once."""
    for label in dict.fromkeys(term.labels):
        while term.labels.count(label) > 1:
            x, labels = term
            pair = [axis for axis, found in enumerate(labels) if found == label][:2]
            others = [axis for axis in range(x.rank) if axis not in pair]
            places = op.Unsqueeze(op.Range(0, op.dim(x, pair[0]), 1), [1])
            picked = op.GatherND(op.Transpose(x, perm=pair + others), op.Concat(places, places, axis=1))
            term = _Term(picked, [label, *(labels[axis] for axis in others)])
    return term


def _without_stretched_axes(op: Builder, term: _Term, sizes: dict[str, Dim]) -> _Term:
    """An axis of size 1 that is broadcast against another operand counts as absent."""
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if x.shape[axis] == 1 and sizes[label] != 1]
    if not axes:
        return term
    return _Term(op.Squeeze(x, axes), [label for axis, label in enumerate(labels) if axis not in axes])


def _summed(op: Builder, term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    return _Term(
        op.ReduceSum(term.value, axes, keepdims=0), [label for label in term.labels if label in kept]
    )


def _arranged(op: Builder, term: _Term, order: _Labels) -> Value:
    """The axes in this order, with one of size 1 for each label that the term lacks."""
    x, labels = term
    perm = [labels.index(label) for label in order if label in labels]
    x = x if perm == sorted(perm) else op.Transpose(x, perm=perm)
    missing = [axis for axis, label in enumerate(order) if label not in labels]
    return op.Unsqueeze(x, missing) if missing else x


def _multiplied(op: Builder, a: _Term, b: _Term, kept: set[str]) -> _Term:
    """The product of two terms, summed over the labels that they share and that are not kept."""
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not inner:
        return _Term(op.Mul(_arranged(op, a, labels), _arranged(op, b, labels)), labels)
    left, right = _matrices(op, a, batch, rows, inner), _matrices(op, b, batch, inner, columns)
    product = op.MatMul(left, right)
    if len(rows) != 1 or len(columns) != 1:
        leading = [op.dim(product, axis) for axis in range(len(batch))]
        product = _reshaped(op, product, leading + _dims(op, a, rows) + _dims(op, b, columns))
    return _Term(product, labels)


def _matrices(op: Builder, term: _Term, batch: _Labels, rows: _Labels, columns: _Labels) -> Value:
    """The term as a batch of matrices."""
    x = _arranged(op, term, batch + rows + columns)
    if len(rows) == len(columns) == 1:
        return x
    sides = [_dims(op, term, group) or [op.constant(1)] for group in (rows, columns)]
    return _reshaped(op, x, _dims(op, term, batch) + [functools.reduce(op.Mul, side) for side in sides])


def _dims(op: Builder, term: _Term, labels: _Labels) -> list[Value]:
    return [op.dim(term.value, term.labels.index(label)) for label in labels]


def _reshaped(op: Builder, x: Value, dims: list[Value]) -> Value:
    return op.Reshape(x, op.dims(*dims), allowzero=1)
