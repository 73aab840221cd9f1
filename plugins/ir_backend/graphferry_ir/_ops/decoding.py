"""Ops that turn scores into tokens."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_ints
from graphferry_ir._ops._rules import INT64, IrRules, converted, scalar, seed_of

rules = IrRules()


def _collapsed(op: Builder, best: Value, is_inside: Value, blank: Value, *, merges: bool) -> Sequence[Value]:
    """Each row without its blanks and its repeats, filled up with -1, and the lengths that are left."""
    steps, stays = op.dim(best, 1), op.And(is_inside, op.Not(op.Equal(best, blank)))
    if merges:
        previous = op.Slice(op.Pad(best, [0, 1, 0, 0], -1), [0], [-1], [1])
        stays = op.And(stays, op.Not(op.Equal(best, previous)))
    counts = op.Cast(stays, to=INT64)
    places = op.Where(stays, op.CumSum(counts, op.constant(1), exclusive=1), steps)
    rows = op.Expand(op.constant(-1), op.Add(op.Shape(best), [0, 1]))  # What is dropped goes last.
    rows = op.Slice(op.ScatterElements(rows, places, op.Where(stays, best, -1), axis=1), [0], [-1], [1])
    return rows, op.ReduceSum(counts, [1], keepdims=0)


@rules.reads("CTCGreedyDecoder")
def ctc_by_mask(op: Builder, scores: Value, mask: Value, *, ctc_merge_repeated: bool = True) -> Value:
    """Time is the first axis, the last class is the blank, and a sequence ends at its mask's first 0."""
    best, mask = op.Transpose(op.ArgMax(scores, axis=2, keepdims=0)), op.Transpose(mask)
    is_inside = op.Equal(op.CumSum(op.Cast(op.Equal(mask, 0), to=INT64), op.constant(1)), 0)
    rows, _ = _collapsed(op, best, is_inside, op.Sub(op.dim(scores, 2), 1), merges=ctc_merge_repeated)
    return op.Unsqueeze(op.cast(rows, scores.type), [2, 3])


@rules.reads("CTCGreedyDecoderSeqLen")
def ctc_by_lengths(
    op: Builder,
    scores: Value,
    lengths: Value,
    blank: Value | None = None,
    *,
    merge_repeated: bool = True,
    classes_index_type: ElementType = ElementType.INT32,
    sequence_length_type: ElementType = ElementType.INT32,
) -> Sequence[Value]:
    blank = op.cast(scalar(op, blank), INT64) if blank else op.Sub(op.dim(scores, 2), 1)
    is_inside = op.Less(op.Range(0, op.dim(scores, 1), 1), op.Unsqueeze(op.dims(lengths), [1]))
    best = op.ArgMax(scores, axis=2, keepdims=0)
    rows, counts = _collapsed(op, best, is_inside, blank, merges=merge_repeated)
    return converted(op, rows, classes_index_type), converted(op, counts, sequence_length_type)


@rules.reads("Multinomial")
def multinomial(
    op: Builder,
    x: Value,
    count: Value,
    *,
    convert_type: ElementType,
    with_replacement: bool,
    log_probs: bool,
    global_seed: int = 0,
    op_seed: int = 0,
) -> Value:
    """Only the distribution carries over."""
    (draws,) = known_ints(count)
    if draws > 1 and not with_replacement:
        raise Unsupported("ONNX draws only with replacement")
    logits = op.cast(x if log_probs else op.Log(x), ElementType.FLOAT)
    drawn = op.Multinomial(logits, sample_size=draws, dtype=INT64, seed=seed_of(global_seed, op_seed))
    return converted(op, drawn, convert_type)
