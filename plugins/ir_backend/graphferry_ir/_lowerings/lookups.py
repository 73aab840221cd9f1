"""The bytes of strings, and the search for strings in a large table."""

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._text import INT32, NO_BYTE, Text, greatest

lowers = Lowerings()

_FEW_KEYS = 32
_MAX_WIDTH = 256  # Up to here no hash overflows.


@lowers("graphferry.Bytes")
def bytes_of(ir: Target, x: Value) -> Value:
    text = Text.of(ir, x)
    return text.rows(ir.op, ir.op.Add(greatest(ir.op, text.lengths(ir.op)), 1))


@lowers("graphferry.Strings")
def strings_of(ir: Target, rows: Value) -> Value:
    return Text.of_rows(ir.op, rows).strings(ir, in_order=True)


@lowers("graphferry.IndexIn")
def hashed_search(ir: Target, x: Value, keys: Value) -> Value:
    """Each string is compared only with the few keys that share its hash."""
    if x.type is not ElementType.STRING or (listed := keys.array()) is None or len(listed) <= _FEW_KEYS:
        raise Unsupported
    op, encoded = ir.op, [key.encode(errors="surrogateescape") for key in listed]
    if (width := max(map(len, encoded)) + 1) > _MAX_WIDTH:
        raise Unsupported
    table = np.full((len(encoded) + 1, width), NO_BYTE, np.int32)
    for row, key in zip(table, encoded, strict=False):
        row[: len(key)] = list(key)
    table[-1] = NO_BYTE - 1  # It matches nothing, and fills the buckets up.
    factors = np.random.default_rng(0).integers(1, 2**15, width, np.int32)
    mask = (1 << len(encoded).bit_length()) - 1
    distinct = np.array(list({key: k for k, key in enumerate(encoded)}.values()))
    hashes = table[distinct] @ factors & mask
    order = np.argsort(hashes, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    buckets = np.full((mask + 1, places.max() + 1), len(encoded), np.int32)
    buckets[hashes[order], places] = distinct[order]

    rows = Text.of(ir, x).rows(op, op.constant(width, INT32))
    candidates = op.Gather(
        buckets, op.BitwiseAnd(op.ReduceSum(op.Mul(rows, factors), [-1], keepdims=0), mask)
    )
    same = op.cast(op.Equal(op.Gather(table, candidates), op.Unsqueeze(rows, [-2])), ElementType.FLOAT)
    is_found = op.Greater(op.ReduceSum(same, [-1], keepdims=0), width - 0.5)
    return op.ReduceMin(op.Where(is_found, candidates, len(encoded)), [-1], keepdims=0)
