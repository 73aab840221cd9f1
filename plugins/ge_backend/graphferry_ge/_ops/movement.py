"""Ops that reshape, cut, join, pad, gather, scatter and generate elements."""

from collections.abc import Sequence

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_ints
from graphferry_ge._ops._rules import GeRules
from graphferry_ge._ops.elementwise import coded_type

rules = GeRules()

_INT64 = ElementType.INT64
_SCATTERS = {
    "ScatterNdUpdate": "none",
    "TensorScatterAdd": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
    "TensorScatterUpdate": "none",
}


def sole_int(value: Value) -> int:
    (number,) = known_ints(value)
    return number


@rules.reads("Shape", "Size")
def measure(op: Builder, x: Value, *, dtype: int) -> Value:
    return op.cast(op.call(op.node.op_type, x), coded_type(dtype))


@rules.reads("Reshape")
def reshape(op: Builder, x: Value, shape: Value, *, allowzero: int) -> Value:
    return op.Reshape(x, op.cast(shape, _INT64), allowzero=allowzero)


@rules.reads("Flatten")
def flatten(op: Builder, x: Value, *, axis: int) -> Value:
    return op.Flatten(x, axis=axis)


@rules.reads("Squeeze")
def squeeze(op: Builder, x: Value, *, axis: tuple[int, ...]) -> Value:
    return op.Squeeze(x, axis or None)


@rules.reads("Unsqueeze")
def unsqueeze(op: Builder, x: Value, *, axes: tuple[int, ...]) -> Value:
    return op.Unsqueeze(x, op.dims(axes))


@rules.reads("SqueezeV3", "UnsqueezeV3")
def with_axes_input(op: Builder, x: Value, axes: Value | None) -> Value:
    return op.call(op.node.op_type.removesuffix("V3"), x, axes)


@rules.reads("Transpose")
def transpose(op: Builder, x: Value, perm: Value) -> Value:
    return op.Transpose(x, perm=known_ints(perm))


@rules.reads("ConcatD")
def concat(op: Builder, *parts: Value, concat_dim: int, N: int) -> Value:
    return op.Concat(*parts, axis=concat_dim)


@rules.reads("ConcatV2")
def concat_with_axis_input(op: Builder, *operands: Value, N: int) -> Value:
    return op.Concat(*operands[:-1], axis=sole_int(operands[-1]))


@rules.reads("Split")
def split(op: Builder, axis: Value, x: Value, *, num_split: int) -> Sequence[Value]:
    return op.many("Split", _count(op, num_split), x, axis=sole_int(axis), num_outputs=num_split)


@rules.reads("SplitV")
def split_sizes(op: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> Sequence[Value]:
    return op.many("Split", _count(op, num_split), x, op.cast(sizes, _INT64), axis=sole_int(axis))


def _count(op: Builder, num_split: int) -> int:
    if num_split != len(op.node.outputs):
        raise InvalidModelError(f"it has {len(op.node.outputs)} outputs, but {num_split=}")
    return num_split


@rules.reads("StridedSliceV2")
def strided_slice(op: Builder, x: Value, *operands: Value | None) -> Value:
    return op.Slice(x, *(operand and op.cast(operand, _INT64) for operand in operands))


@rules.reads("Range")
def range_(op: Builder, start: Value, limit: Value, delta: Value) -> Value:
    return op.Range(start, limit, delta)


@rules.reads("Expand")
def expand(op: Builder, x: Value, shape: Value) -> Value:
    return op.Expand(x, op.cast(shape, _INT64))


@rules.reads("Fill")
def fill(op: Builder, dims: Value, value: Value) -> Value:
    return op.Expand(op.Reshape(value, []), op.cast(dims, _INT64))


@rules.reads("PadV3")
def pad(
    op: Builder, x: Value, pads: Value, value: Value | None, *, mode: str, paddings_contiguous: bool
) -> Value:
    if mode not in ("constant", "edge", "reflect"):
        raise Unsupported(f"{mode=} is not supported")
    pads = op.cast(pads, _INT64)
    if paddings_contiguous:
        pads = op.Transpose(op.Reshape(pads, [-1, 2]), perm=(1, 0))
    return op.Pad(x, op.Reshape(pads, [-1]), value, mode=mode)


@rules.reads("GatherV2")
def gather(op: Builder, x: Value, indices: Value, axis: Value, *, negative_index_support: bool) -> Value:
    """Without negative_index_support a negative index is an error, so either way this gives the result."""
    return op.Gather(x, indices, axis=sole_int(axis))


@rules.reads("GatherElements")
def gather_elements(op: Builder, x: Value, index: Value, *, dim: int) -> Value:
    return op.GatherElements(x, index, axis=dim)


@rules.reads("GatherNd")
def gather_nd(op: Builder, x: Value, indices: Value, *, negative_index_support: bool) -> Value:
    return op.GatherND(x, indices)


@rules.reads("ScatterElements")
def scatter_elements(
    op: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    return op.ScatterElements(x, indices, updates, axis=axis, reduction=reduction)


@rules.reads(*_SCATTERS)
def scatter(op: Builder, x: Value, indices: Value, updates: Value) -> Value:
    return op.ScatterND(x, indices, updates, reduction=_SCATTERS[op.node.op_type])


@rules.reads("NonZero")
def non_zero(op: Builder, x: Value, *, transpose: bool, dtype: ElementType) -> Value:
    """As in PyTorch, each row is one element's position, unless it is transposed."""
    found = op.cast(op.NonZero(x), dtype)
    return found if transpose else op.Transpose(found, perm=(1, 0))


@rules.reads("Tril", "Triu")
def triangle(op: Builder, x: Value, *, diagonal: int) -> Value:
    return op.Trilu(x, diagonal, upper=int(op.node.op_type == "Triu"))
