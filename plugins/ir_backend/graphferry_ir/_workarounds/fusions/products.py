"""Wrong fusions around matrix products."""

from collections.abc import Iterator

from graphferry.graph import Node, Value
from graphferry.opset import size_of
from graphferry_ir._workarounds._neighbours import (
    CONVOLUTIONS,
    FACTORS,
    coming_from,
    ir_ops,
    is_elementwise,
    is_weight,
    meets_channels,
    sources,
)
from graphferry_ir._workarounds._workaround import Workaround

slopes = Workaround(
    "prelu-fused-into-matmul",
    "`PRelu` after a `MatMul` of rank 4 or more gets its slopes along the wrong axis.",
)
shared_scales = Workaround(
    "scales-read-along-columns",
    "Compressed weights whose columns share their scales have them read along the other axis.",
)
odd_groups = Workaround(
    "odd-groups-of-4-bits",
    "Weights of 4 bits whose scales each serve an odd number of them are read from the wrong place.",
)
single_column = Workaround(
    "products-through-one-column", "Two products in a row through a single column do not load."
)
vector_weights = Workaround(
    "factor-folded-into-vector",
    "A factor after a `MatMul` is folded into weights of rank 1 as if they were a matrix.",
)
channel_axis = Workaround(
    "channel-op-fused-into-matmul",
    "A per-channel op after a dynamic linear layer of rank 4 or more is fused along the last axis.",
)
column_bias = Workaround(
    "column-op-fused-into-matmul",
    "A per-column constant after a `MatMul` of rank 5 or more, or of dynamic width, gives an empty result.",
)

_DEQUANTIZING = FACTORS | ir_ops("Add Convert Subtract Transpose")
_DEQUANTIZED = coming_from(_DEQUANTIZING | {"ir.Reshape"}, _DEQUANTIZING)
_MULTIPLIED = coming_from(["ir.MatMul"], is_elementwise)
_WIDENED = coming_from(["ir.Convert"], _DEQUANTIZING - {"ir.Convert"} | {"ir.Reshape"})


@slopes.separates("PReLU")
def prelu_of_product(y: Value, x: Value, slope: Value) -> Iterator[Value]:
    def keeps_rank(node: Node) -> bool:
        return node.op not in CONVOLUTIONS and len(node.outputs[0].fact.shape or ()) == x.rank

    is_at_risk = len(x.fact.shape or ()) > 3 and size_of(slope.shape) != 1
    if is_at_risk and coming_from(["ir.MatMul"], keeps_rank).match(x):
        yield x


@shared_scales.separates("MatMul")
def weights_scaled_by_row(y: Value, a: Value, b: Value) -> Iterator[Value]:
    if y.node and _columns_share_scales(b, is_transposed=bool(y.node.attributes.get("transpose_b"))):
        yield b


@odd_groups.separates("MatMul")
def groups_off_byte_boundaries(y: Value, a: Value, b: Value) -> Iterator[Value]:
    for convert in () if b.fact.value else sources(_WIDENED, b):
        codes = convert.inputs[0]
        if codes and (tensor := codes.fact.value) and tensor.type.bits == 4 and b.fact.static_shape:
            group = tensor.shape[-1 if y.node and y.node.attributes.get("transpose_b") else -2 :][:1]
            if len(tensor.shape) > 1 and group[0] % 2 and tensor.size == size_of(b.shape):
                yield b
                return


@single_column.separates("MatMul")
def scaled_column(y: Value, a: Value, b: Value) -> Iterator[Value]:
    if b.fact.shape == (1, 1) and a.fact.static_shape and _MULTIPLIED.match(a):
        yield a


@vector_weights.separates("MatMul")
def product_with_vector(y: Value, a: Value, b: Value) -> Iterator[Value]:
    if len(b.fact.shape or ()) == 1 and y.consumers and is_weight(b):
        yield y


@channel_axis.separates("MatMul")
def dynamic_linear_layer(y: Value, a: Value, b: Value) -> Iterator[Value]:
    is_dynamic = len(a.fact.shape or ()) > 3 and a.fact.static_shape is None and a.shape[1] != 1
    if is_dynamic and len(b.fact.static_shape or ()) == 2 and y.fact.shape and meets_channels(y):
        yield y


@column_bias.separates("MatMul")
def product_before_column_op(y: Value, a: Value, b: Value) -> Iterator[Value]:
    shape = y.fact.shape or (1,)
    is_batched = len(shape) > 4 and len(b.fact.static_shape or ()) != 2
    if (is_batched or not isinstance(shape[-1], int)) and y.type.is_float and meets_channels(y, axis=-1):
        yield y


def _columns_share_scales(weights: Value, *, is_transposed: bool) -> bool:
    """Whether a matrix is dequantized with scales that its columns share, one by one or in blocks.

    The device knows only scales that each column has for itself.
    """
    shape = weights.fact.static_shape
    if weights.fact.value or not shape or len(shape) != 2 or min(shape) == 1:
        return False
    rows, columns = shape[::-1] if is_transposed else shape
    for node in sources(_DEQUANTIZED, weights):
        shapes = {operand.fact.shape for operand in node.inputs if operand}
        one_for_each_row = {(rows,), (1, rows)} if is_transposed else {(rows, 1)}
        if node.op_type == "Transpose":
            is_transposed = not is_transposed
        elif (node.op in _DEQUANTIZING and shapes & one_for_each_row) or (
            node.op_type == "Multiply" and shapes == {shape}
        ):
            return True
        elif blocks := _blocks_joined_by(node):
            return blocks[0 if is_transposed else -1] != columns
    return False


def _blocks_joined_by(node: Node) -> tuple[int, ...] | None:
    """The three dims of a matrix in blocks, if this is the Reshape that joins them."""
    blocks = node.inputs[0].fact.static_shape if node.op_type == "Reshape" and node.inputs[0] else None
    return blocks if blocks and len(blocks) == 3 else None
