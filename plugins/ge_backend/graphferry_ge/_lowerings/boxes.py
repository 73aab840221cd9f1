"""Non-maximum suppression."""

from graphferry.graph import ElementType, Expr, Fact, Value
from graphferry.opset import Builder
from graphferry_ge._format import KEEP_DTYPE
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_INT32, _INT64 = ElementType.INT32, ElementType.INT64
_MAX_LIMIT = 700


@lowers("NonMaxSuppression")
def non_max_suppression(
    ge: Ge, boxes: Value, scores: Value, *limits: Value | None, center_point_box: int
) -> Value:
    """GE's op gives a row for each box that could be selected, and fills the spare ones with -1."""
    op, (batch, classes, count) = ge.op, scores.shape
    most, overlap, least = (x and op.Reshape(x, []) for x in (*limits, None, None, None)[:3])
    most = most or op.constant(0)
    known = most.ints()
    limit = known and (min(known[0], count) if isinstance(count, int) else known[0])
    if not isinstance(limit, int) or limit > _MAX_LIMIT:
        op.warn(f"GE's op needs a constant limit of at most {_MAX_LIMIT} boxes, so a slower loop stands in")
        ge.node.rt_info[KEEP_DTYPE] = True  # Areas in pixels overflow float16.
        return _one_by_one(op, _corners(op, boxes, center_point_box), scores, most, overlap, least)
    if limit <= 0:
        return op.Reshape(op.dims(), [0, 3], allowzero=1)
    rows = batch * classes * limit if isinstance(count, int) else Expr.unknown()
    found = ge.NonMaxSuppressionV6(
        boxes, scores, limit, overlap, least, center_point_box=center_point_box, out=Fact(_INT32, (rows, 3))
    )
    kept = op.NonZero(op.GreaterOrEqual(op.Gather(found, 0, axis=1), 0))
    return op.cast(op.Gather(found, op.Squeeze(kept, [0])), _INT64)


def _corners(op: Builder, boxes: Value, center_point_box: int) -> tuple[Value, Value]:
    """The lower and the upper corners, each as [batch, boxes, 2]."""
    first, second = op.many("Split", 2, boxes, axis=2, num_outputs=2)
    if center_point_box:
        half = op.Mul(second, 0.5)
        return op.Sub(first, half), op.Add(first, half)
    return op.Min(first, second), op.Max(first, second)


def _area(op: Builder, low: Value, high: Value) -> Value:
    return op.ReduceProd(op.Max(op.Sub(high, low), 0), [-1], keepdims=0)


def _one_by_one(
    op: Builder,
    corners: tuple[Value, Value],
    scores: Value,
    most: Value,
    overlap: Value | None,
    least: Value | None,
) -> Value:
    """A loop that selects the best box left in every class at once, until none is left."""
    count, groups = op.dim(scores, 2), op.Shape(scores, end=2)
    limit = op.Min(op.Max(most, 0), count)
    places, turns = op.Range(0, count, 1), op.Range(0, limit, 1)
    all_low, all_high = (op.Unsqueeze(corner, [1]) for corner in corners)
    areas, finite = _area(op, all_low, all_high), op.Max(scores, -3e38)
    goes_on = []

    def step(inner: Builder, turn: Value, left: Value, picks: Value) -> list[Value]:
        best = inner.ArgMax(inner.Where(left, finite, -float("inf")), axis=2)
        is_best, pair = inner.Equal(places, best), inner.Concat(best, best, axis=2)
        low, high = (inner.Unsqueeze(inner.GatherElements(x, pair, axis=1), [2]) for x in corners)
        shared = _area(inner, inner.Max(low, all_low), inner.Min(high, all_high))
        union = inner.Sub(inner.Add(_area(inner, low, high), areas), shared)
        covered = inner.And(inner.Greater(shared, 0), inner.Greater(inner.Div(shared, union), overlap or 0))
        is_due = inner.And(inner.Equal(turns, turn), inner.GatherElements(left, best, axis=2))
        left = inner.And(left, inner.Not(inner.Or(is_best, covered)))
        goes_on.append(inner.Greater(inner.ReduceMax(inner.cast(left, _INT32), keepdims=0), 0))
        return [left, inner.Where(is_due, best, picks)]

    left = op.Greater(scores, least) if least else op.Expand(op.constant(True), op.Shape(scores))
    picks = op.loop(limit, [left, op.Expand(op.constant(-1), op.dims(groups, limit))], step)[1]
    assert picks.node is not None
    body = picks.node.attributes["body"]
    body.set_outputs([*goes_on, *body.outputs[1:]])
    found = op.Transpose(op.NonZero(op.GreaterOrEqual(picks, 0)), perm=(1, 0))
    return op.Concat(op.Slice(found, [0], [2], [1]), op.Unsqueeze(op.GatherND(picks, found), [1]), axis=1)
