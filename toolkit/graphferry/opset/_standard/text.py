"""Ops on strings and on the tokens of a text."""

import itertools

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Expr, Fact, Value
from graphferry.opset import Builder, OpRules, broadcast
from graphferry.opset._standard.lookups import INDEX_IN, last_at_most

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
    if mode not in ("IDF", "TF", "TFIDF"):
        raise Unsupported(f"{mode=} is not supported")
    pool = np.array(pool_strings, object) if pool_strings else np.array(pool_int64s or (), np.int64)
    words, numbers = np.unique(pool, return_inverse=True)
    tokens = op.call(INDEX_IN, op.cast(x, ElementType.of(pool.dtype)), op.constant(words))
    width, seen = max(ngram_indexes) + 1, 0
    result = op.ConstantOfShape(op.dims(op.Shape(x, end=-1), width))
    for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1):
        grams = numbers[start:end].reshape(-1, length)
        own, seen = slice(seen, seen + len(grams)), seen + len(grams)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            strides = range(1, 2 + (max_skip_count if length > 1 else 0))
            found = op.Concat(
                *(_grams_at(op, tokens, grams, len(words), stride) for stride in strides), axis=-1
            )
            found = op.Pad(found, [0, 1], len(grams), [-1])  # So that it is never empty.
            zeros = op.ConstantOfShape(op.dims(op.Shape(x, end=-1), len(grams) + 1))
            counts = op.ScatterElements(
                zeros, found, op.Expand(op.constant(1.0), op.Shape(found)), axis=-1, reduction="add"
            )
            counts = op.Slice(counts, [0], [len(grams)], [-1])
            scores = op.Min(counts, 1.0) if mode == "IDF" else counts
            if weights and mode != "TF":
                scores = op.Mul(scores, weights[own])
            places = op.Expand(op.dims(ngram_indexes[own]), op.Shape(counts))
            result = op.ScatterElements(result, places, scores, axis=-1, reduction="add")
    return result


def _grams_at(op: Builder, tokens: Value, grams: Array, words: int, stride: int) -> Value:
    """The number of the n-gram that starts at each token, or else the number of n-grams.

    They are searched a word at a time, each among those that may follow the words before it.
    """
    prefixes, found, count = grams[:, 0], tokens, words
    for k in range(1, grams.shape[1]):
        pairs, prefixes = np.unique(prefixes * words + grams[:, k], return_inverse=True)
        parents, followers = np.divmod(pairs, words)
        starts = np.searchsorted(parents, np.arange(count + 2)).astype(np.int32)
        later = op.Pad(tokens, [0, k * stride], words, [-1])
        later = op.Slice(later, [k * stride], [2**31 - 1], [-1])
        first, last = op.Gather(starts[:-1], found), op.Gather(np.maximum(starts[1:] - 1, starts[:-1]), found)
        followers, parents = (np.append(table, -1).astype(np.int32) for table in (followers, parents))
        place = last_at_most(op, later, followers, first, last, int(np.diff(starts).max()))
        matches = op.And(
            op.Equal(op.Gather(followers, place), later), op.Equal(op.Gather(parents, place), found)
        )
        found, count = op.Where(matches, place, len(pairs)), len(pairs)
    numbers = np.full(count + 1, len(grams), np.int32)
    numbers[prefixes] = np.arange(len(grams))
    return op.Gather(numbers, found)
