"""Two products with a softmax between, which the device compiles into one kernel with their neighbours."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._workarounds._neighbours import LINEAR, coming_from, downstream, ir_ops
from graphferry_ir._workarounds._workaround import Workaround

taken_readers = Workaround(
    "arithmetic-fused-into-attention",
    "Elementwise ops after attention are compiled into it, and then crash or do not load.",
    needs="SoftMax",
)
taken_by_op = Workaround(
    "arithmetic-fused-into-attention-op", "The same befalls those after `ScaledDotProductAttention`."
)

_BETWEEN = LINEAR | ir_ops("FakeQuantize Select")
_WEIGHTED = coming_from(["ir.SoftMax"], _BETWEEN)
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
