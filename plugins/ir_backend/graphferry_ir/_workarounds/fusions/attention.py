"""Two products with a softmax between, which the device compiles into one kernel with their neighbours."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._workarounds._neighbours import LINEAR, coming_from, downstream, ir_ops, sources
from graphferry_ir._workarounds._workaround import Workaround

taken_readers = Workaround(
    "arithmetic-fused-into-attention",
    "Elementwise ops after attention are compiled into it, and then crash or do not load.",
    needs="SoftMax",
)
taken_by_op = Workaround(
    "arithmetic-fused-into-attention-op", "The same befalls those after `ScaledDotProductAttention`."
)
spread_scores = Workaround(
    "attention-scores-broadcast", "Attention does not load if a factor or a mask gives its scores more axes."
)

_BETWEEN = LINEAR | ir_ops("FakeQuantize Select")
_WEIGHTED = coming_from(["ir.SoftMax"], _BETWEEN)
_SCORED = coming_from(["ir.MatMul"], _BETWEEN - {"ir.Reshape"})
_PASSING = ("Convert", "FakeQuantize")
_STAYING_APART = frozenset("Concat MatMul Reshape ShapeOf Squeeze Transpose Unsqueeze".split())


@taken_readers.separates("MatMul")
def attention_before_arithmetic(y: Value, weights: Value, values: Value) -> Iterator[Value]:
    if _WEIGHTED.match(weights) and _meets_arithmetic(y):
        yield y


@taken_by_op.separates("ScaledDotProductAttention")
def attention_op_before_arithmetic(y: Value, *operands: Value) -> Iterator[Value]:
    if _meets_arithmetic(y):
        yield y


def _meets_arithmetic(y: Value) -> bool:
    readers = {node.op_type for _, node in downstream(y, lambda _, node: node.op_type in _PASSING)}
    return bool(readers.difference(_PASSING, _STAYING_APART))


@spread_scores.separates("SoftMax")
def scores_of_fewer_axes(y: Value, x: Value) -> Iterator[Value]:
    if any(
        0 < len(node.outputs[0].fact.shape or ()) < len(x.fact.shape or ()) for node in sources(_SCORED, x)
    ):
        yield x
