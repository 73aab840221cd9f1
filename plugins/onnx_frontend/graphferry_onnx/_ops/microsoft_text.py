"""The ops with which exporters of classical models split and hash text."""

import re

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_INT32 = ElementType.INT32
_BYTES, _STRINGS = "graphferry.Bytes", "graphferry.Strings"
_ATOM = (
    r"\[\^?(?:\\[^A-Za-z0-9]|\\[dDsSwWnrtf]|[^\\\[\]])+\]|\\[^A-Za-z0-9]|\\[dDsSwWnrtf]|[^\\\[\](){}|*+?^$]"
)
_RUN = re.compile(
    rf"(?P<edge>\\b)?(?P<atom>{_ATOM})(?P<more>(?P=atom)*)(?:\+|\{{(?P<least>[1-9]\d?),\}})(?(edge)\\b)"
)
_ADVICE = "only runs of one class of characters, such as [a-z]+, can be matched; tokenize outside the model"


def _members(atom: str) -> Array:
    """Whether each byte belongs to a class of characters, and last that the filler does not."""
    if not atom.isascii():
        raise Unsupported(f"{atom!r} is not ASCII: {_ADVICE}")
    probes = [chr(byte) if byte < 128 else "é" for byte in range(256)]
    if r"\s" in atom.lower():  # For onnxruntime's RE2, a vertical tab is no white space.
        probes[11] = "\x0e"
    try:
        return np.array([bool(re.fullmatch(atom, probe, re.ASCII)) for probe in probes] + [False])
    except re.error as error:
        raise InvalidModelError(f"{atom!r} is not a regular expression: {error}") from error


def _token_bytes(tokenexp: str, separators: tuple[str, ...]) -> tuple[Array, Array, int]:
    """The bytes that form runs, those that a token may hold, and the fewest characters in one."""
    inside = np.arange(257) < 256
    for separator in separators:
        if not (found := re.fullmatch(rf"({_ATOM})\+?", separator)):
            raise Unsupported(f"the separator {separator!r} is not one character: {_ADVICE}")
        inside &= ~_members(found[1])
    if separators:
        return inside, inside, 1
    if found := _RUN.fullmatch(tokenexp):
        allowed = _members(found["atom"])
        inside = _members(r"\w") if found["edge"] else allowed
        if np.all(inside >= allowed):
            return inside, allowed, len(found["more"]) // len(found["atom"]) + int(found["least"] or 1)
    raise Unsupported(f"{tokenexp=}: {_ADVICE}")


def _tally(op: Builder, slots: Value, amounts: Value, count: Value) -> Value:
    """For each row, the sum of the amounts that fall into each slot."""
    zeros = op.Expand(op.constant(0, _INT32), [op.dim(slots, 0), count])
    return op.ScatterElements(zeros, slots, amounts, axis=1, reduction="add")


def _greatest(op: Builder, counts: Value) -> Value:
    return op.ReduceMax(op.Concat(op.Reshape(counts, [-1]), [0], axis=0), keepdims=0)


@rules.decomposes("com.microsoft.Tokenizer", defaults={"mark": 0})
def tokenizer(
    op: Builder,
    x: Value,
    *,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str = "",
) -> Value:
    rows = op.call(_BYTES, op.Reshape(x, [-1]))
    begins_character = op.Gather(np.append(np.arange(256) >> 6 != 2, False), rows)
    if separators == ("",) or (not separators and tokenexp == "."):
        inside, starts, strays, least = op.Greater(rows, -1), begins_character, None, 1
    else:
        members, allowed, least = _token_bytes(tokenexp, separators)
        inside, strays = (
            op.Gather(members, rows),
            op.Gather(~allowed, rows) if np.any(members > allowed) else None,
        )
        starts = op.And(inside, op.Not(op.Pad(inside, [0, 1, 0, -1])))

    def numbered() -> Value:  # Tokens count from 1, and what lies between them is 0.
        return op.Mul(op.CumSum(op.cast(starts, _INT32), op.constant(1)), op.cast(inside, _INT32))

    if (least := max(least, mincharnum)) > 1 or strays:
        slots = numbered()

        def in_its_run(flags: Value) -> Value:
            counts = _tally(op, slots, op.cast(flags, _INT32), op.dim(rows, 1))
            return op.GatherElements(counts, slots, axis=1)

        is_token = op.GreaterOrEqual(in_its_run(begins_character), least)
        is_token = op.And(is_token, op.Equal(in_its_run(strays), 0)) if strays else is_token
        inside, starts = op.And(inside, is_token), op.And(starts, is_token)
    slots, width = numbered(), op.cast(op.dim(rows, 1), _INT32)
    count, places = _greatest(op, slots), op.Range(0, op.cast(op.Size(rows), _INT32), 1)
    begins, lengths = (
        op.Slice(_tally(op, slots, amounts, op.Add(count, 1)), [1], [2**31 - 1], [1])
        for amounts in (
            op.Mul(op.Reshape(places, [-1, width]), op.cast(starts, _INT32)),
            op.cast(inside, _INT32),
        )
    )
    filler = np.array([*pad_value.encode(), -1], np.int32)
    columns = op.Range(0, op.Max(_greatest(op, lengths), len(filler)), 1)
    lengths = op.Unsqueeze(lengths, [2])
    sources = op.Where(op.Less(columns, lengths), op.Add(op.Unsqueeze(begins, [2]), columns), -1)
    tokens = op.Gather(op.Reshape(rows, [-1]), sources)  # The last byte of all is a filler.
    tokens = op.Where(op.Equal(lengths, 0), op.Gather(filler, op.Min(columns, len(filler) - 1)), tokens)
    return op.call(_STRINGS, op.Reshape(tokens, [op.Shape(x), op.Shape(tokens, start=1)], allowzero=1))


def _signed(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _shifted_down(op: Builder, x: Value, bits: int) -> Value:
    return op.BitwiseAnd(op.BitShift(x, bits, direction="RIGHT"), (1 << (32 - bits)) - 1)


def _rotated(op: Builder, x: Value, bits: int) -> Value:
    return op.BitwiseOr(op.Mul(x, 1 << bits), _shifted_down(op, x, 32 - bits))


def _scrambled(op: Builder, block: Value) -> Value:
    return op.Mul(_rotated(op, op.Mul(block, _signed(0xCC9E2D51)), 15), 0x1B873593)


def _stirred(op: Builder, state: Value) -> Value:
    return op.Add(op.Mul(_rotated(op, state, 13), 5), _signed(0xE6546B64))


def _hashed_strings(op: Builder, x: Value, seed: Value) -> tuple[Value, Value]:
    """The state after all the bytes of each string, and their number."""
    rows = op.call(_BYTES, op.Reshape(x, [-1]))
    lengths = op.ReduceSum(op.cast(op.Greater(rows, -1), _INT32), [1], keepdims=0)
    rows = op.Pad(op.Max(rows, 0), [0, 0, 0, op.Mod(op.Neg(op.dim(rows, 1)), 4)])
    quads = op.Mul(op.Reshape(rows, [0, op.Div(op.dim(rows, 1), 4), 4]), [1, 2**8, 2**16, 2**24])
    blocks = _scrambled(op, op.ReduceSum(quads, [2], keepdims=0))

    def absorb(op: Builder, k: Value, state: Value) -> list[Value]:
        state = op.BitwiseXor(state, op.Gather(blocks, k, axis=1))  # A block of zeros changes nothing.
        is_whole = op.Greater(lengths, op.cast(op.Add(op.Mul(k, 4), 3), _INT32))
        return [op.Where(is_whole, _stirred(op, state), state)]

    return op.loop(op.dim(blocks, 1), [op.Expand(seed, op.Shape(lengths))], absorb)[0], lengths


@rules.decomposes("com.microsoft.MurmurHash3")
def murmur_hash(op: Builder, x: Value, *, positive: int = 1, seed: int = 0) -> Value:
    """Hash to 32 bits, in int32 arithmetic that wraps."""
    state = op.constant(_signed(seed), _INT32)
    if x.type is ElementType.STRING:
        state, length = _hashed_strings(op, x, state)
    elif x.type is ElementType.DOUBLE or x.type.bits not in (32, 64):
        raise Unsupported(f"keys of type {x.type} are not supported")
    else:
        low = op.BitCast(x, to=_INT32) if x.type.is_float else op.cast(x, _INT32)
        blocks = [low]
        if x.type.bits == 64:
            op.warn("keys of 64 bits are hashed rightly only if they fit in 32")
            blocks.append(op.Neg(op.cast(op.Less(x, 0), _INT32)))
        for block in blocks:
            state = _stirred(op, op.BitwiseXor(state, _scrambled(op, block)))
        length = op.constant(4 * len(blocks), _INT32)
    state = op.BitwiseXor(state, length)
    for bits, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = op.Mul(op.BitwiseXor(state, _shifted_down(op, state, bits)), _signed(factor))
    state = op.Reshape(state, op.Shape(x), allowzero=1)
    return op.cast(state, ElementType.UINT32) if positive else state
