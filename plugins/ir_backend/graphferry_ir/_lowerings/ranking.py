"""TopK, with equal values in the order of their indices."""

from graphferry.graph import ElementType, Expr, Fact, Value, bounds
from graphferry.opset import Lowerings, Target, normal_axis
from graphferry_ir._releases import first_with_op, release_of
from graphferry_ir._workarounds.kernels._inline import empty_sort

lowers = Lowerings()

_MAX_STABLE_WORK = 1 << 15  # The CPU device's stable sort takes length * k steps, and this many are cheap.
_WORTH_TURNING = 1 << 10  # It sorts several rows at once only if they run along an axis other than the last.
_MAX_KEY = 0x7F800000  # Keys from 0 up to this keep their order even if their bits are read as floats.


@lowers("TopK")
def top_k(ir: Target, x: Value, k: Value, *, axis: int, largest: int, sorted: int) -> tuple[Value, ...]:
    """Take the best in sorted order, since any order will do when none is asked for."""
    axis, k = normal_axis(axis, x.rank), ir.op.Reshape(k, [])
    length, count = x.shape[axis], ir.node.outputs[0].shape[axis]
    most = bounds(length)[1]
    steps = most * min(bounds(count)[1], most)
    is_cheap = steps <= _MAX_STABLE_WORK
    has_stable_sort = release_of(ir.options) >= first_with_op("TopK")
    is_last_of_many_rows = 0 < axis == x.rank - 1 and bounds(x.shape[axis - 1])[1] >= 8
    if has_stable_sort and is_cheap and count != 1 and steps > _WORTH_TURNING and is_last_of_many_rows:
        turn = (*range(axis - 1), axis, axis - 1)
        results = ir.op.many("TopK", 2, ir.op.Transpose(x, perm=turn), [k], axis=axis - 1, largest=largest)
        return tuple(ir.op.Transpose(result, perm=turn) for result in results)
    if count == 0 or (has_stable_sort and (count == 1 or is_cheap)):
        return _sort(ir, x, k, axis, largest, stable=True)
    values, indices = _sort(ir, x, k, axis, largest)
    if not ir.op.wants(1):
        return values, indices
    if isinstance(work := length * count, int) and work > _MAX_KEY:
        ir.op.warn("it sorts so many values that equal ones may not come in the order of their indices")
    return values, _with_ties_in_order(ir, x, k, axis, largest, values, indices)


def _sort(ir: Target, x: Value, k: Value, axis: int, largest: int, stable: bool = False) -> tuple[Value, ...]:
    op, shape = ir.op, ir.node.outputs[0].shape
    padded = not stable and bounds(shape[axis])[0] <= 0 and empty_sort.applies(ir)
    is_filled = bounds(x.shape[axis])[0] > 0
    if padded:
        shape = (*shape[:axis], Expr.unknown(), *shape[axis + 1 :])
    results = ir.many(
        "TopK",
        [Fact(x.type, shape), Fact(ElementType.INT64, shape)],
        x,
        k if not padded else op.Max(k, 1) if is_filled else op.Min(op.Max(k, 1), op.dim(x, axis)),
        axis=axis,
        mode="max" if largest else "min",
        sort="value",
        stable=stable,
        index_element_type=ElementType.INT64,
    )
    return tuple(op.Slice(result, [0], [k], [axis]) for result in results) if padded else results


def _with_ties_in_order(
    ir: Target, x: Value, k: Value, axis: int, largest: int, values: Value, indices: Value
) -> Value:
    """Mends the indices of an unstable sort with two more, whose keys have no ties that matter."""
    op, length = ir.op, ir.op.dim(x, axis)
    led = op.Concat(op.Slice(x, [0], [1], [axis]), values, axis=axis)
    earlier, last = op.Slice(led, [0], [-1], [axis]), op.Slice(led, [-1], [_MAX_KEY], [axis])

    # Of the elements that equal the last value taken, those with the lowest indices belong in the result.
    places = op.Reshape(op.Range(1, op.Add(length, 1), 1), [-1] + [1] * (x.rank - axis - 1))
    is_ahead = op.Greater(x, last) if largest else op.Less(x, last)
    keys = op.Where(is_ahead, 0, op.Where(op.Equal(x, last), places, op.Add(length, 1)))
    chosen = op.Where(op.Equal(values, last), _sort(ir, keys, k, axis, largest=0)[1], indices)
    if ir.node.outputs[0].shape[axis] == 1:
        return chosen

    # Within each run of equal values, the indices ascend.
    runs = op.CumSum(op.Cast(op.Not(op.Equal(values, earlier)), to=ElementType.INT64), axis)
    order = _sort(ir, op.Add(op.Mul(runs, length), chosen), k, axis, largest=0)[1]
    keys_fit = op.Less(
        op.Mul(op.Cast(op.Add(k, 1), to=ElementType.FLOAT), op.Cast(length, to=ElementType.FLOAT)), _MAX_KEY
    )
    return op.Where(keys_fit, op.GatherElements(chosen, order, axis=axis), chosen)
