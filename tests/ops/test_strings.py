"""Strings, which IR computes as bytes."""

import numpy as np
import pytest
from onnx import helper

from graphferry.errors import UnsupportedModelError
from support import check, check_op, make_model, noise, parse, run_converted


def text(*items):
    return np.array(items, object)


def ints(*items):
    return np.array(items, np.int64)


# The long one does not fit inside a C++ string, so an op that copies pointers would free it twice.
WORDS = text(["a", "Fähre", ""], ["鸟", "a string that is too long to be stored in place", "b"])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Concat", [WORDS[::-1]], {"axis": 1}),
        ("Expand", [ints(2, 1, 1)], {}),
        ("Flatten", [], {"axis": 0}),
        ("Gather", [ints(2, 0, -2, 0)], {"axis": 1}),
        ("GatherElements", [ints([1, 0, 1])], {}),
        ("GatherND", [ints([1, 1], [0, 1])], {}),
        ("Reshape", [ints(3, 2)], {}),
        ("ScatterND", [ints([1, 1]), text("new")], {}),
        ("Slice", [ints(-1), ints(0), ints(1), ints(-1)], {}),
        ("Tile", [ints(1, 2)], {}),
        ("Transpose", [], {}),
    ],
)
def test_strings_move(op, operands, attributes):
    check_op(op, WORDS, *operands, constant=range(1, 1 + len(operands)), **attributes)


def test_where_chooses_between_strings():
    check_op("Where", np.array([True, False, True]), WORDS, text("other"), constant=[2])


@pytest.mark.parametrize("rows", [1, 5])
def test_a_classifier_returns_labels(rows):
    model = parse(
        "g (float[N, 6] x) => (string[N] y) { k = ArgMax<axis=1, keepdims=0>(x) y = Gather(labels, k) }",
        labels=WORDS.reshape(-1),
    )
    check(model, {"x": noise(rows, 6)})


@pytest.mark.parametrize("op", ["Equal", "StringConcat"])
@pytest.mark.parametrize(
    ("other", "constant"), [(text("a", "Fähr", ""), []), (text(""), [1]), (text(["鸟"], ["bb"]), [1])]
)
def test_binary_ops_broadcast(op, other, constant):
    check_op(op, WORDS, other, constant=constant)


@pytest.mark.parametrize(
    ("delimiter", "maxsplit"), [(None, None), (None, 1), (" ", 2), (", ", None), ("ä", 1)]
)
def test_split(delimiter, maxsplit):
    x = text(["one, two, three, ", "  Fähre  fährt"], ["alone", "a b c  d "])
    check_op("StringSplit", x, outputs=2, delimiter=delimiter, maxsplit=maxsplit)


@pytest.mark.parametrize(("action", "change"), [("LOWER", str.lower), ("UPPER", str.upper), ("NONE", str)])
def test_normalizer_knows_the_case_of_every_script(action, change):
    x = text("Über", "Ⱥⱥ Жук 鸟", "", "THE", "𐐀𐐨", "the")
    expected = text(*map(change, x[[1, 2, 4]]))
    check_op("StringNormalizer", x, case_change_action=action, stopwords=["The", "über"], expected=[expected])


def test_normalizer_leaves_one_empty_string_when_all_are_dropped():
    x = text(["a", "a"])
    check_op("StringNormalizer", x, stopwords=["a"], is_case_sensitive=1, expected=[text([""])])


@pytest.mark.parametrize(
    ("mode", "shape", "as_strings"),
    [("TF", (2,), False), ("TF", (30,), True), ("IDF", (3, 12), False), ("TFIDF", (3, 12), True)],
)
def test_tf_idf(mode, shape, as_strings):
    x, pool = np.random.default_rng(0).integers(0, 4, shape), [0, 3, 1, 2, 2, 2, 0, 1, 1]
    check_op(
        "TfIdfVectorizer",
        x.astype(str).astype(object) if as_strings else x,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 0, 1, 3, 2],
        weights=[0.5, 2.0, 3.0, 4.0, 5.0],
        **({"pool_strings": list(map(str, pool))} if as_strings else {"pool_int64s": pool}),
    )


@pytest.mark.parametrize(
    ("op", "attributes", "reason"),
    [
        ("RegexFullMatch", {"pattern": "a+"}, "regular expressions"),
        ("StringSplit", {"delimiter": "--"}, "overlap itself"),
        ("StringNormalizer", {"locale": "tr_TR"}, "rules of case"),
        ("Unique", {}, "sort strings"),
    ],
)
def test_refusals_give_the_reason(op, attributes, reason):
    feed = {"x": WORDS[0]}
    with pytest.raises(UnsupportedModelError, match=reason):
        run_converted(make_model([helper.make_node(op, ["x"], ["y"], **attributes)], feed, ["y"]), feed)
