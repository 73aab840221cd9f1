"""Ops on strings, built from integer ops on their bytes."""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Fact, Value
from graphferry.opset import Builder, Lowerings, Target
from graphferry_ir._lowerings._text import INT32, NO_BYTE, Text, greatest, is_text

lowers = Lowerings()

_WHITESPACE = list(b" \t\n\v\f\r")
_CASES: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper}
_LAST_CASED = 0x1E943


@lowers("Equal")
def equal(ir: Target, a: Value, b: Value) -> Value:
    if not is_text(a):
        raise Unsupported
    return _equal(ir.op, Text.of(ir, a), Text.of(ir, b))


def _equal(op: Builder, a: Text, b: Text) -> Value:
    """One byte past the end of the shorter string is enough to tell the two apart."""
    width = op.Add(op.Min(*(greatest(op, text.lengths(op)) for text in (a, b))), 1)
    same = op.cast(op.Equal(a.rows(op, width), b.rows(op, width)), INT32)
    return op.Equal(op.ReduceMin(same, [-1], keepdims=0), 1)


@lowers("StringConcat")
def concat(ir: Target, a: Value, b: Value) -> Value:
    op, texts = ir.op, (Text.of(ir, a), Text.of(ir, b))
    shape = op.dims(op.Shape(op.Add(texts[0].begins, texts[1].begins)), 1)
    rows = op.Concat(*(op.Expand(text.rows(op), shape) for text in texts), axis=-1)
    return Text.of_rows(op, rows).strings(ir, in_order=True)


def _shifted(op: Builder, x: Value, count: int, fill: int) -> Value:
    """Each element of the last axis is replaced by the one `count` further on."""
    return op.Pad(x, [-count, count], fill, [-1]) if count else x


def _running_count(op: Builder, flags: Value) -> Value:
    return op.CumSum(op.cast(flags, INT32), op.constant(flags.rank - 1))


def _total(op: Builder, flags: Value) -> Value:
    return op.ReduceSum(op.cast(flags, INT32), [-1])


@lowers("StringSplit")
def split(ir: Target, x: Value, *, delimiter: str | None, maxsplit: int | None) -> Sequence[Value]:
    op, text = ir.op, Text.of(ir, x)
    width = op.Add(greatest(op, text.lengths(op)), 1)
    rows, columns = text.rows(op, width), op.Range(0, width, 1)
    limit = 2**31 - 2 if maxsplit is None or maxsplit < 0 else min(maxsplit, 2**31 - 2)
    if delimiter:
        starts, stops = _between(op, rows, delimiter.encode(), limit)
        starts = op.Or(starts, op.Equal(columns, 0))
        stops = op.Or(stops, op.Equal(columns, op.Unsqueeze(text.lengths(op), [-1])))
    else:
        starts, stops = _words(op, rows, limit)
    counts = op.Squeeze(_total(op, starts), [-1])
    most, places = greatest(op, counts), op.Add(op.Unsqueeze(text.begins, [-1]), columns)
    blank = op.Expand(op.constant(0, INT32), op.dims(op.Shape(counts), op.Add(most, 1)))

    def collect(flags: Value) -> Value:  # What is not flagged goes to a spare slot.
        slots = op.Where(flags, op.Sub(_running_count(op, flags), 1), most)
        return op.Slice(op.ScatterElements(blank, slots, places, axis=-1), [0], [-1], [-1])

    return Text(collect(starts), collect(stops), text.bytes).strings(ir), op.cast(counts, ElementType.INT64)


def _between(op: Builder, rows: Value, delimiter: bytes, limit: int) -> tuple[Value, Value]:
    """Flags for the bytes that follow a delimiter, and for those with which one begins."""
    if any(delimiter.endswith(delimiter[:size]) for size in range(1, len(delimiter))):
        raise Unsupported(f"the delimiter {delimiter.decode()!r} can overlap itself")
    matches = (op.Equal(_shifted(op, rows, k, NO_BYTE), byte) for k, byte in enumerate(delimiter))
    found = functools.reduce(op.And, matches)
    found = op.And(found, op.LessOrEqual(_running_count(op, found), limit))
    return _shifted(op, found, -len(delimiter), False), found


def _words(op: Builder, rows: Value, limit: int) -> tuple[Value, Value]:
    """Flags for the first byte of each word, and for the one after its last."""
    solid = op.Not(functools.reduce(op.Or, (op.Equal(rows, byte) for byte in [*_WHITESPACE, NO_BYTE])))
    after_solid = _shifted(op, solid, -1, False)
    starts, stops = op.And(solid, op.Not(after_solid)), op.And(op.Not(solid), after_solid)
    number = _running_count(op, starts)
    is_cut = op.Or(op.LessOrEqual(number, limit), op.Equal(number, _total(op, starts)))
    return op.And(starts, op.LessOrEqual(number, limit + 1)), op.And(stops, is_cut)


@lowers("StringNormalizer")
def normalize(
    ir: Target,
    x: Value,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str | None,
    stopwords: tuple[str, ...] | None,
) -> Value:
    if case_change_action not in (*_CASES, "NONE"):
        raise Unsupported(f"{case_change_action=} is not supported")
    if locale and locale.startswith(("az", "lt", "tr")):
        raise Unsupported(f"{locale=} has its own rules of case")
    op, text = ir.op, Text.of(ir, x)
    if stopwords:
        words = text
        if not is_case_sensitive:
            words, stopwords = (
                _in_case(ir, text, "LOWER"),
                tuple("".join(map(_lower, word)) for word in stopwords),
            )
        banned = Text.of(ir, op.constant(np.array(stopwords, object)))
        words = Text(op.Reshape(words.begins, [-1, 1]), op.Reshape(words.ends, [-1, 1]), words.bytes)
        keep = op.Equal(op.Squeeze(_total(op, _equal(op, words, banned)), [1]), 0)
        missing = op.dims(0, op.Equal(_total(op, keep), 0))  # An empty result holds one empty string.
        begins, ends = (
            op.Pad(op.Compress(places, keep, axis=-1), missing, None, [-1]) for places in text[:2]
        )
        text = Text(begins, ends, text.bytes)
    if case_change_action == "NONE":
        return text.strings(ir)
    return _in_case(ir, text, case_change_action).strings(ir, in_order=True)


def _lower(character: str) -> str:
    return character.lower() if len(character.lower()) == 1 else character


@functools.cache
def _case_table(case: str) -> tuple[Array, Array]:
    """The code points that become one other, in order, and the bytes of those others."""
    pairs = ((point, _CASES[case](chr(point))) for point in range(_LAST_CASED + 1))
    changed = {point: list(new.encode()) for point, new in pairs if len(new) == 1 and ord(new) != point}
    rows = [new + [NO_BYTE] * (4 - len(new)) for new in changed.values()]
    return np.array(list(changed), np.int32), np.array(rows, np.int32)


def _in_case(ir: Target, text: Text, case: str) -> Text:
    """The first byte of each character gives all bytes of the new one, and the others give none."""
    op, (points, replacements) = ir.op, _case_table(case)
    rows = text.rows(op, op.Add(greatest(op, text.lengths(op)), 1))
    sizes = np.repeat(np.array([1, 0, 2, 3, 4, 0], np.int32), [128, 64, 32, 16, 16, 1])  # The last: NO_BYTE.
    size, window = op.Gather(sizes, rows), [_shifted(op, rows, k, NO_BYTE) for k in range(4)]
    point = op.BitwiseAnd(rows, op.Gather(np.array([0, 0x7F, 0x1F, 0x0F, 0x07], np.int32), size))
    for k in range(1, 4):
        point = op.Where(op.Greater(size, k), op.Add(op.Mul(point, 64), op.BitwiseAnd(window[k], 63)), point)
    place = ir.Bucketize(
        point, points[:-1], output_type="i32", with_right_bound=True, out=Fact(INT32, point.shape)
    )
    own = [op.Unsqueeze(op.Where(op.Greater(size, k), byte, NO_BYTE), [-1]) for k, byte in enumerate(window)]
    changes = op.Unsqueeze(op.Equal(op.Gather(points, place), point), [-1])
    spelt = op.Where(changes, op.Gather(replacements, place), op.Concat(*own, axis=-1))
    shape = op.dims(op.Shape(text.begins), op.Mul(op.dim(rows, -1), 4))
    return Text.of_rows(op, op.Reshape(spelt, shape, allowzero=1))


@lowers("RegexFullMatch")
def regex_full_match(ir: Target, x: Value, *, pattern: str | None) -> NoReturn:
    raise Unsupported("IR has no op that matches regular expressions")
