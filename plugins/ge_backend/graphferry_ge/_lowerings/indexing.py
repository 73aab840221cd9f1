"""Ops that read and write elements by position."""

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, known_dim, known_ints, normal_axis
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_SCATTERS = {"none": "Update", "add": "Add", "max": "Max", "min": "Min"}
_FEW = 4096  # Constant indices up to this count are read, to see whether any is negative.


def _from_front(op: Builder, indices: Value, sizes: Value) -> Value:
    """For the ops that take no negative index."""
    known = indices.fact.value
    if known and known.size <= _FEW and known.numpy().min(initial=0) >= 0:
        return indices
    return op.Where(op.Less(indices, 0), op.Add(indices, op.cast(sizes, indices.type)), indices)


@lowers("Gather")
def gather(ge: Ge, x: Value, indices: Value, *, axis: int) -> Value:
    return ge.GatherV2(x, indices, [axis], negative_index_support=True)


@lowers("GatherElements")
def gather_elements(ge: Ge, x: Value, indices: Value, *, axis: int) -> Value:
    axis = normal_axis(axis, x.rank)
    return ge.GatherElements(x, _from_front(ge.op, indices, ge.op.dim(x, axis)), dim=axis)


@lowers("GatherND")
def gather_nd(ge: Ge, x: Value, indices: Value) -> Value:
    if not known_dim(indices, -1):
        raise Unsupported("GatherNd takes no empty tuples of indices")
    return ge.GatherNd(x, indices, negative_index_support=True)


@lowers("ScatterElements")
def scatter_elements(ge: Ge, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str) -> Value:
    op, axis = ge.op, normal_axis(axis, x.rank)
    if reduction in ("none", "add", "mul"):
        return ge.ScatterElements(x, indices, updates, axis=axis, reduction=reduction)
    if reduction not in _SCATTERS:
        raise Unsupported(f"ScatterElements has no {reduction=}")
    coordinates = []
    for k in range(x.rank):
        line = op.Unsqueeze(op.Range(0, op.dim(indices, k), 1), range(1, x.rank - k))
        along = op.cast(indices, ElementType.INT64) if k == axis else op.Expand(line, op.Shape(indices))
        coordinates.append(op.Unsqueeze(along, [-1]))
    return op.ScatterND(x, op.Concat(*coordinates, axis=-1), updates, reduction=reduction)


@lowers("ScatterND")
def scatter_nd(ge: Ge, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    depth = known_dim(indices, -1)
    if reduction not in _SCATTERS or not depth or (reduction == "add" and x.type.bits > 32):
        raise Unsupported(f"GE has no such scatter of {x.type} with {reduction=}")
    indices = _from_front(ge.op, indices, ge.op.Shape(x, end=depth))
    return ge.call(f"TensorScatter{_SCATTERS[reduction]}", x, indices, updates)


@lowers("NonZero")
def non_zero(ge: Ge, x: Value) -> Value:
    if x.fact.shape != ():
        return ge.NonZero(x, transpose=True)
    found = ge.NonZero(
        ge.op.Reshape(x, [1]), transpose=True, out=Fact(ElementType.INT64, (1, ge.node.outputs[0].shape[1]))
    )
    return ge.op.Slice(found, [0], [0])


@lowers("Trilu")
def trilu(ge: Ge, x: Value, k: Value | None = None, *, upper: int) -> Value:
    return ge.call("Triu" if upper else "Tril", x, diagonal=known_ints(k)[0] if k else 0)
