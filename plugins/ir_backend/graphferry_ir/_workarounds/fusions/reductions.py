"""Wrong fusions after reductions."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._lowerings._integers import is_shape
from graphferry_ir._workarounds._neighbours import downstream, meets_channels
from graphferry_ir._workarounds._workaround import Workaround

channel_axis = Workaround(
    "channel-op-fused-into-reduction", "A per-channel op after a rank-3 reduction is fused along axis 0."
)
kept_axes = Workaround(
    "reduction-fused-as-normalization",
    "A softmax or a normalization spelled out with `keepdims=0` is fused as if the axes were kept.",
)
integer_arithmetic = Workaround(
    "arithmetic-fused-into-integer-reduction",
    "Arithmetic that is fused into a reduction of integers is wrong.",
)

REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum".split()
_NORMALIZING = frozenset("Add Clamp Convert Divide Maximum Minimum Multiply Power Sqrt".split())


@channel_axis.separates(*REDUCTIONS)
def rank_3_before_channel_op(y: Value, x: Value, axes: Value) -> Iterator[Value]:
    known = axes.ints() if len(x.fact.shape or ()) == 3 and y.fact.shape else None
    if known and 1 not in known and meets_channels(y, axis=int(y.rank == 3 or 0 not in known)):
        yield y


@kept_axes.separates(*REDUCTIONS)
def broadcast_back(y: Value, x: Value, axes: Value) -> Iterator[Value]:
    if y.node and not y.node.attributes.get("keep_dims") and y.fact.shape:
        readers = (node for _, node in downstream(y, lambda _, node: node.op_type in _NORMALIZING))
        if any(
            n.op_type in ("Divide", "Multiply", "Subtract") and n.outputs[0].rank > y.rank for n in readers
        ):
            yield y


@integer_arithmetic.separates(*REDUCTIONS)
def reduced_integers(y: Value, x: Value, axes: Value) -> Iterator[Value]:
    if y.consumers and x.type.is_integer and not is_shape(x):
        yield y
