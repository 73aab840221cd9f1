"""Ops on strings and on the tokens of a text."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Expr, Fact, Value
from graphferry.opset import Builder, OpRules, broadcast

rules = OpRules()

_FLOAT, _STRING = ElementType.FLOAT, ElementType.STRING


@rules.facts("StringConcat")
def string_concat_facts(a: Value, b: Value) -> Fact:
    return Fact(_STRING, broadcast(a.shape, b.shape))


@rules.evaluates("StringConcat")
def string_concat(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@rules.facts("StringSplit")
def string_split_facts(x: Value) -> list[Fact]:
    return [Fact(_STRING, (*x.shape, Expr.unknown())), Fact(ElementType.INT64, x.shape)]


@rules.facts("StringNormalizer")
def string_normalizer_facts(x: Value, *, stopwords: tuple[str, ...] | None) -> Fact:
    if x.rank not in (1, 2):
        raise InvalidModelError("its input must be one list of words")
    return Fact(_STRING, (*x.shape[:-1], Expr.unknown()) if stopwords else x.shape)


@rules.facts("RegexFullMatch")
def regex_full_match_facts(x: Value) -> Fact:
    return Fact(ElementType.BOOL, x.fact.shape)


@rules.decomposes("TfIdfVectorizer")
def tf_idf(
    op: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] | None,
    pool_strings: tuple[str, ...] | None,
    weights: tuple[float, ...] | None,
) -> Value:
    """Every token is compared with every word of the pool, so memory grows with the product."""
    if mode not in ("IDF", "TF", "TFIDF"):
        raise Unsupported(f"{mode=} is not supported")
    pool = np.array(pool_strings, object) if pool_strings else np.array(pool_int64s or (), np.int64)
    words, numbers = np.unique(pool, return_inverse=True)
    is_word = op.Equal(op.Unsqueeze(op.cast(x, ElementType.of(pool.dtype)), [-1]), words)
    result, seen = op.ConstantOfShape(op.dims(op.Shape(x, end=-1), max(ngram_indexes) + 1)), 0
    for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1):
        grams = numbers[start:end].reshape(-1, length)
        own, seen = slice(seen, seen + len(grams)), seen + len(grams)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            counts = op.Sum(*_counts(op, is_word, grams, max_skip_count if length > 1 else 0))
            scores = op.Min(counts, 1.0) if mode == "IDF" else counts
            if weights and mode != "TF":
                scores = op.Mul(scores, weights[own])
            places = op.Expand(op.dims(ngram_indexes[own]), op.Shape(counts))
            result = op.ScatterElements(result, places, scores, axis=-1, reduction="add")
    return result


def _counts(op: Builder, is_word: Value, grams: Array, most_skipped: int) -> Iterator[Value]:
    """For each distance between their words, how often n-grams of one length occur."""
    length = grams.shape[1]
    found = [op.Gather(is_word, grams[:, k], axis=-1) for k in range(length)]
    for stride in range(1, most_skipped + 2):
        aligned = [
            op.Slice(found[k], [k * stride], [(k + 1 - length) * stride or 2**63 - 1], [-2])
            for k in range(length)
        ]
        yield op.ReduceSum(op.cast(functools.reduce(op.And, aligned), _FLOAT), [-2], keepdims=0)
