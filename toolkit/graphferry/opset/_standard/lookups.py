"""The toolkit's own ops for tables and for the bytes of strings, from which ops on text are built.

IndexIn(x, keys)    the position of each element among constant keys as an int32, or else their number
Bytes(strings)      the UTF-8 bytes of each along a new last axis as int32, filled up with -1
Strings(bytes)      the reverse. Any -1 is left out, wherever it stands
"""

import numpy as np

from graphferry.errors import Unknown, Unsupported
from graphferry.graph import Array, ElementType, Expr, Fact, Value
from graphferry.opset import Builder, OpRules, known_dim

rules = OpRules()

INDEX_IN, BYTES, STRINGS = "graphferry.IndexIn", "graphferry.Bytes", "graphferry.Strings"
_INT32 = ElementType.INT32
_FEW_KEYS = 32


@rules.facts(INDEX_IN)
def index_facts(x: Value, keys: Value) -> Fact:
    return Fact(_INT32, x.fact.shape)


@rules.decomposes(INDEX_IN)
def index_in(op: Builder, x: Value, keys: Value) -> Value:
    """Of equal keys the last counts, and NaN matches NaN."""
    if (listed := keys.array()) is None:
        raise Unknown("its keys are known only at run time")
    absent = op.constant(count := known_dim(keys, 0), _INT32)
    is_nan = np.isnan(listed) if listed.dtype.kind == "f" else np.zeros(count, bool)
    if is_nan.any():
        absent = op.Where(op.IsNaN(x), op.constant(np.flatnonzero(is_nan)[-1], _INT32), absent)
    distinct, first = np.unique(listed[~is_nan][::-1], return_index=True)
    positions = np.flatnonzero(~is_nan)[::-1][first].astype(np.int32)
    if not distinct.size:
        return op.Expand(absent, op.Shape(x))
    if count <= _FEW_KEYS or x.type is ElementType.STRING:
        marks = op.Where(op.Equal(op.Unsqueeze(x, [-1]), distinct), positions, op.constant(-1, _INT32))
        found = op.ReduceMax(marks, [-1], keepdims=0)
        return op.Where(op.Less(found, 0), absent, found)
    place = last_at_most(
        op, x, distinct, op.constant(0, _INT32), op.constant(len(distinct) - 1, _INT32), len(distinct)
    )
    return op.Where(op.Equal(op.Gather(distinct, place), x), op.Gather(positions, place), absent)


def last_at_most(op: Builder, x: Value, keys: Array, first: Value, last: Value, longest: int) -> Value:
    """Bisect ascending stretches of keys, none longer than `longest`, for the last that is at most `x`."""
    table, place = op.constant(keys), first
    for bit in reversed(range((longest - 1).bit_length())):
        further = op.Min(op.Add(place, 1 << bit), last)
        place = op.Where(op.LessOrEqual(op.Gather(table, further), x), further, place)
    return place


@rules.facts(BYTES)
def bytes_facts(x: Value) -> Fact:
    return Fact(_INT32, (*x.shape, Expr.unknown(1)))


@rules.facts(STRINGS)
def strings_facts(x: Value) -> Fact:
    return Fact(ElementType.STRING, x.shape[:-1])


@rules.decomposes(BYTES, STRINGS)
def no_bytes(op: Builder, x: Value) -> Value:
    raise Unsupported("this format cannot reach the bytes of a string; cut the model behind it with --input")
