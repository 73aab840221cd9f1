"""Ops that reshape, cut, join, reorder and repeat elements."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target, known_ints, length_of, normal_axis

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
    """Where each free dim stays in its place, a constant with zeros spares the arithmetic on shapes."""
    wanted, given = shape.fact.dims or (), dict(enumerate(x.fact.shape or ()))
    is_constant = all(isinstance(dim, int) or dim == given.get(k) for k, dim in enumerate(wanted))
    if wanted and is_constant and not (allowzero and 0 in wanted):
        target = [dim if isinstance(dim, int) else 0 for dim in wanted]
        return ir.Reshape(x, ir.op.dims(target), special_zero=True, out=ir.node.outputs[0].fact)
    return ir.becomes("Reshape", x, shape, special_zero=not allowzero)


@lowers("Squeeze")
def squeeze(ir: Target, x: Value, axes: Value | None = None) -> Value:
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
    return ir.becomes("Unsqueeze", x, axes if axes.rank == 1 else ir.op.Reshape(axes, [-1]))


@lowers("Transpose")
def transpose(ir: Target, x: Value, *, perm: tuple[int, ...] | None) -> Value:
    return ir.Transpose(x, ir.op.dims(perm or range(x.rank)[::-1]))


@lowers("Concat")
def concat(ir: Target, *parts: Value, axis: int) -> Value:
    return ir.becomes("Concat", *parts, axis=axis)


@lowers("Split")
def split(
    ir: Target, x: Value, sizes: Value | None = None, *, axis: int, num_outputs: int | None
) -> Sequence[Value]:
    op, facts = ir.op, [Fact(x.type)] * len(ir.node.outputs)
    if sizes is None:
        chunk = op.Div(op.Add(op.dim(x, axis), len(facts) - 1), len(facts))
        sizes = op.dims(op.Expand(chunk, [len(facts) - 1]), -1)
    return ir.many("VariadicSplit", facts, x, axis, sizes)


@lowers("Slice")
def slice_(
    ir: Target, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    count = length_of(starts)
    steps = steps or ir.op.constant([1] * count, starts.type)
    return ir.Slice(x, starts, ends, steps, axes or ir.op.dims(range(count)))


@lowers("Gather")
def gather(ir: Target, x: Value, indices: Value, *, axis: int) -> Value:
    return ir.Gather(x, indices, axis if x.fact.shape is None else normal_axis(axis, x.rank), batch_dims=0)


@lowers("Expand")
def expand(ir: Target, x: Value, shape: Value) -> Value:
    return ir.becomes("Broadcast", x, shape, mode="bidirectional")


@lowers("Tile")
def tile(ir: Target, x: Value, repeats: Value) -> Value:
    return ir.Tile(x, repeats)


@lowers("DepthToSpace", "SpaceToDepth")
def blocks(ir: Target, x: Value, *, blocksize: int, mode: str) -> Value:
    if mode not in _BLOCK_ORDERS:
        raise Unsupported(f"{mode=} is not supported")
    return ir.call(ir.node.op_type, x, block_size=blocksize, mode=_BLOCK_ORDERS[mode])


@lowers("Range")
def range_(ir: Target, start: Value, limit: Value, delta: Value) -> Value:
    if start.type.is_float and start.type.bits < 32:
        raise Unsupported("the runtime would count in half precision")
    return ir.Range(*(ir.op.Reshape(x, []) for x in (start, limit, delta)), output_type=start.type)
