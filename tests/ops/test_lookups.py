"""Searches in large tables, and integers that are spelt."""

import numpy as np
import pytest

from support import check, make_model, one_node

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, bool])
def test_integers_are_spelt(dtype):
    x = np.array([[0, 7, -10], [2**31 - 1, -(2**31), 16777217]]).astype(dtype)
    check(*one_node("Cast", x, free=(0,), to=8))


@pytest.mark.parametrize("kind", ["int64s", "floats", "strings"])
def test_an_encoder_with_many_keys(kind):
    numbers = RANDOM.permutation(np.arange(-150, 150) + 2**25 * (kind == "int64s"))
    x = {
        "int64s": numbers,
        "floats": np.float32(numbers),
        "strings": np.array([f"é{n}" for n in numbers], object),
    }[kind]
    form = {f"keys_{kind}": x[:200].tolist(), "values_int64s": range(200)}
    model, feed = one_node("ai.onnx.ml.LabelEncoder", x.reshape(3, -1), free=(0,), **form)
    check(make_model(model.graph.node, feed, ["out0"], domains={"ai.onnx.ml": 2}), feed)


def test_counts_of_many_n_grams():
    grams = [np.unique(RANDOM.integers(0, 5, (40, n)), axis=0) for n in (1, 2, 3)]
    form = {
        "pool_int64s": np.concatenate([g.ravel() for g in grams]).tolist(),
        "ngram_counts": np.cumsum([0, grams[0].size, grams[1].size]).tolist(),
        "ngram_indexes": RANDOM.permutation(sum(map(len, grams))).tolist(),
    }
    form |= {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 1, "mode": "TF"}
    check(*one_node("TfIdfVectorizer", RANDOM.integers(0, 6, (3, 40)), free=(0, 1), **form))
