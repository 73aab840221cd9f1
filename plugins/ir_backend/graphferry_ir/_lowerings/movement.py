"""Ops that reshape, cut, join, reorder and repeat elements."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Expr, Fact, Value, bounds
from graphferry.opset import Lowerings, Target, known_ints, length_of, normal_axis
from graphferry_ir._lowerings._text import refuse_strings
from graphferry_ir._workarounds._codes import prevent_int8_propagation
from graphferry_ir._workarounds._walks import with_fusion_barrier

lowers = Lowerings()

_BLOCK_ORDERS = {"DCR": "blocks_first", "CRD": "depth_first"}
RANK_VARIES = (
    "the rank of its result is known only at run time, which OpenVINO's CPU device does not accept; "
    "fix the dims or the inputs that it depends on (--dim, --input, --freeze)"
)


@lowers("Shape")
def shape(ir: Target, x: Value, *, start: int, end: int | None) -> Value:
    whole = ir.ShapeOf(x, output_type="i64", out=ElementType.INT64)
    if start == 0 and end is None:
        return whole
    if x.fact.shape is None:
        return ir.Slice(whole, [start], [2**31 - 1 if end is None else end], [1])
    return ir.Gather(whole, ir.op.dims(range(x.rank)[start:end]), 0, batch_dims=0)


@lowers("Reshape")
def reshape(ir: Target, x: Value, shape: Value, *, allowzero: int) -> Value:
    return ir.Reshape(refuse_strings(x), shape, special_zero=not allowzero)


@lowers("Squeeze")
def squeeze(ir: Target, x: Value, axes: Value | None = None) -> Value:
    refuse_strings(x)
    if axes is not None and length_of(axes):
        return ir.Squeeze(x, list(dict.fromkeys(known_ints(axes))))
    if ir.node.outputs[0].fact.shape is None:
        ir.op.warn(RANK_VARIES)
        return ir.Squeeze(x)
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    return ir.Squeeze(x, ones) if ones else x


@lowers("Unsqueeze")
def unsqueeze(ir: Target, x: Value, axes: Value) -> Value:
    if not known_ints(axes):
        return x
    return ir.Unsqueeze(refuse_strings(x), axes if axes.rank == 1 else ir.op.Reshape(axes, [-1]))


@lowers("Transpose")
def transpose(ir: Target, x: Value, *, perm: tuple[int, ...] | None) -> Value:
    return ir.Transpose(refuse_strings(x), ir.op.dims(perm or range(x.rank)[::-1]))


@lowers("Concat")
def concat(ir: Target, *parts: Value, axis: int) -> Value:
    return ir.Concat(*map(refuse_strings, parts), axis=axis)


@lowers("Split")
def split(
    ir: Target, x: Value, sizes: Value | None = None, *, axis: int, num_outputs: int | None
) -> Sequence[Value]:
    op, facts = ir.op, [Fact(x.type)] * len(ir.node.outputs)
    if sizes is None:
        chunk = op.Div(op.Add(op.dim(x, axis), len(facts) - 1), len(facts))
        sizes = op.dims(*[chunk] * (len(facts) - 1), -1)
    return ir.many("VariadicSplit", facts, refuse_strings(x), axis, sizes)


@lowers("Slice")
def slice_(
    ir: Target, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    count = length_of(starts)
    steps = steps or ir.op.constant([1] * count, starts.type)
    return ir.Slice(refuse_strings(x), starts, ends, steps, axes or ir.op.dims(range(count)))


@lowers("Gather")
def gather(ir: Target, x: Value, indices: Value, *, axis: int) -> Value:
    source, known = refuse_strings(x).node, indices.fact.value
    is_free = x.fact.shape is not None and x.fact.static_shape is None
    if source and source.op_type == "Unsqueeze" and known and known.shape and is_free and x.shape[axis] == 1:
        x = with_fusion_barrier(ir, x)  # The runtime would drop both ops, as if the index were a scalar.
    elif indices.fact.shape == ():
        x = prevent_int8_propagation(
            ir, x
        )  # The runtime would leave the scales with the axis that is dropped.
    return ir.Gather(x, indices, axis if x.fact.shape is None else normal_axis(axis, x.rank), batch_dims=0)


@lowers("Expand")
def expand(ir: Target, x: Value, shape: Value) -> Value:
    if x.fact.shape is not None and 0 in (sizes := shape.ints() or shape.fact.dims or ()):
        # The runtime would keep an axis of size 1 that should become empty.
        empty = [axis for axis in range(-min(x.rank, len(sizes)), 0) if sizes[axis] == 0]
        x = ir.op.Slice(x, [0] * len(empty), [0] * len(empty), empty) if empty else x
    return ir.Broadcast(refuse_strings(x), shape, mode="bidirectional")


@lowers("Tile")
def tile(ir: Target, x: Value, repeats: Value) -> Value:
    if repeats.fact.value is None and x.fact.shape is not None:
        raise Unsupported("the CPU device leaves the result unwritten for some repeats given at run time")
    if len(x.fact.shape or ()) > 3 and x.shape[1] == 1 and x.fact.static_shape is None:
        # The CPU device would misplace the copies of a single channel.
        op, (first, channels, *rest) = ir.op, known_ints(repeats)
        plane = op.Unsqueeze(op.Tile(op.Squeeze(x, [1]), [first, *rest]), [1])
        return op.Expand(plane, [1, channels, *[1] * len(rest)]) if channels != 1 else plane
    return ir.Tile(refuse_strings(x), repeats)


@lowers("DepthToSpace", "SpaceToDepth")
def blocks(ir: Target, x: Value, *, blocksize: int, mode: str) -> Value:
    if mode not in _BLOCK_ORDERS:
        raise Unsupported(f"{mode=} is not supported")
    if ir.node.op_type == "SpaceToDepth" and any(isinstance(dim, Expr) for dim in (x.fact.shape or ())[2:]):
        raise Unsupported("the runtime gives a free side a huge bound, which later ops overflow")
    return ir.call(ir.node.op_type, refuse_strings(x), block_size=blocksize, mode=_BLOCK_ORDERS[mode])


@lowers("Range")
def range_(ir: Target, start: Value, limit: Value, delta: Value) -> Value:
    if start.type.is_float and start.type.bits < 32:
        raise Unsupported("the runtime would count in half precision")
    op = ir.op
    start, limit, delta = (op.Reshape(x, []) for x in (start, limit, delta))
    if not _heads_for_limit(start, limit, delta):  # The runtime would count the distance all the same.
        limit = op.Where(op.Greater(delta, 0), op.Max(limit, start), op.Min(limit, start))
    return ir.Range(start, limit, delta, output_type=start.type)


def _heads_for_limit(*operands: Value) -> bool:
    known = [x.fact.dims or x.ints() for x in operands] if operands[0].type.is_integer else []
    if not known or not all(known):
        return False
    start, limit, delta = (dims[0] for dims in known if dims)
    return bounds((limit - start) * delta)[0] >= 0
