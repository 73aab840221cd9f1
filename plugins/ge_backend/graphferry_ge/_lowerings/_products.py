"""The chips' own products of quantized operands: in int8, or in float16 with compressed weights.

Where there is none, the node is given the reason for the report, and the caller writes floats.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Fact, Tensor, Value
from graphferry.opset import Builder, known_dim, size_of
from graphferry_ge._format import QUANTIZED, STAYS_FLOAT
from graphferry_ge._lowerings._target import Ge
from graphferry_ge._lowerings.quantization import Activation, Weights, is_fixed
from graphferry_ge.opdesc._descs import TYPE_CODES

_T = ElementType
_FEW_CHANNELS, _GROUP_STEP = 16, 32


def int8_conv(ge: Ge, x: Value, w: Value, bias: Value | None, window: Mapping[str, Any]) -> Value | None:
    """AscendQuant, Conv2D and AscendDequant."""

    def build() -> Value:
        activation, weights = _int8_operands(ge, x, w, channel_axis=0)
        if w.rank != 4:
            raise Unsupported("only 1-D and 2-D convolutions have an int8 form")
        codes = ge.op.Reshape(_signed(ge.op, weights.codes), w.shape)
        # With few channels ATC may go back to floats and drop the AscendQuant, which often stands for a Relu.
        source = activation.source if known_dim(w, 1) > _FEW_CHANNELS else None
        image = activation.quantize(ge, ge.op.Reshape(source or x, x.shape))
        sums = Fact(_T.INT32, ge.node.outputs[0].shape)
        return _dequantized(
            ge,
            activation,
            weights,
            bias,
            lambda b: ge.Conv2D(image, codes, b, out=sums, **window),
            [-1, 1, 1],
        )

    return _attempt(ge, build)


def quantized_matmul(ge: Ge, x: Value, w: Value, bias: Value | None, *, transposed: bool) -> Value | None:
    """The product of `x` with a matrix, whose axes are swapped if it is `transposed`."""
    weights = w.rt_info[QUANTIZED]
    if not isinstance(weights, Weights) or w.rank != 2:
        return _attempt(ge, lambda: _decline("their second operand is no matrix of weights"))
    form = _int8_matmul if isinstance(x.rt_info.get(QUANTIZED), Activation) else _weight_only_matmul
    is_row = bias is not None and size_of(bias.shape[:-1]) == 1

    def build() -> Value:
        op = ge.op
        y = form(ge, x, w, bias if is_row else None, transposed)
        y = op.Reshape(y, op.dims(op.Shape(x, end=-1), known_dim(y, 1)), allowzero=1) if x.rank != 2 else y
        return op.Add(y, bias) if bias and not is_row else y

    return _attempt(ge, build)


def _attempt(ge: Ge, build: Callable[[], Value]) -> Value | None:
    try:
        return build()
    except Unsupported as reason:
        ge.node.rt_info[STAYS_FLOAT] = str(reason)
        return None


def _decline(reason: str) -> Value:
    raise Unsupported(reason)


def _rows(op: Builder, x: Value, depth: int) -> Value:
    return op.Reshape(x, [-1, depth]) if x.rank != 2 else x


def _int8_matmul(ge: Ge, x: Value, w: Value, bias: Value | None, transposed: bool) -> Value:
    """AscendQuant, MatMulV2 on a matrix that is not transposed, and AscendDequant."""
    op = ge.op
    activation, weights = _int8_operands(ge, x, w, channel_axis=int(not transposed))
    codes = _signed(op, weights.codes)
    codes = op.Transpose(codes, perm=(1, 0)) if transposed else codes
    depth = known_dim(codes, 0)
    rows = activation.quantize(ge, _rows(op, (depth > _FEW_CHANNELS and activation.source) or x, depth))
    sums = Fact(_T.INT32, (rows.shape[0], codes.shape[1]))
    return _dequantized(ge, activation, weights, bias, lambda b: ge.MatMulV2(rows, codes, b, out=sums), [-1])


def _int8_operands(ge: Ge, x: Value, w: Value, *, channel_axis: int) -> tuple[Activation, Weights]:
    activation, weights = x.rt_info.get(QUANTIZED), w.rt_info[QUANTIZED]
    if not isinstance(activation, Activation) or not isinstance(weights, Weights):
        raise Unsupported("int8 needs stored weights, and 8-bit activations with one constant scale")
    if not is_fixed(x.graph, x):
        inputs = x.graph.inputs if x.graph else ()
        names = {dim.name: None for v in inputs for dim in v.fact.shape or () if not isinstance(dim, int)}
        flags = " ".join(f"--dim {name}=SIZE" for name in names if name)
        raise Unsupported(f"int8 needs fixed shapes: convert with {flags or '--input NAME[SHAPE]'}")
    if weights.codes.type.bits > 8 or weights.block_size or weights.axis not in (None, channel_axis):
        raise Unsupported(
            "int8 needs weights of at most 8 bits, with one scale or one for each output channel"
        )
    if np.any(weights.zero_point.numpy().astype(float) != _middle(weights.codes.type)):
        raise Unsupported("int8 needs symmetric weights, and these have zero points")
    return activation, weights


def _dequantized(
    ge: Ge,
    activation: Activation,
    weights: Weights,
    bias: Value | None,
    product: Callable[[Value | None], Value],
    bias_shape: list[int],
) -> Value:
    """`product(int32 bias)` as floats. ATC itself corrects the bias for the activation's zero point."""
    op, type = ge.op, ge.node.outputs[0].type
    channels = ge.node.outputs[0].shape[-len(bias_shape)]
    scales = np.float32(activation.scale) * weights.scale.numpy().astype(np.float32).reshape(-1)
    steps = _bias_steps(bias, scales) if bias and size_of(bias.shape) == channels else None
    sums = product(None if steps is None else op.constant(steps))
    packed = op.constant(scales.view(np.uint32).astype(np.uint64))
    y = ge.AscendDequant(sums, packed, dtype=TYPE_CODES[type], out=Fact(type, sums.shape))
    ge.count("int8-product")
    return op.Add(y, op.Reshape(bias, bias_shape)) if bias and steps is None else y


def _bias_steps(bias: Value, scales: Array) -> Array | None:
    """A constant bias in the units of the sums, if it fits int32 with room left for them."""
    if isinstance(note := bias.rt_info.get(QUANTIZED), Weights) and not note.block_size:
        codes, zero, step = (
            x.numpy().astype(float).ravel() for x in (note.codes, note.zero_point, note.scale)
        )
        values = (codes - zero) * step
    elif bias.fact.value:
        values = bias.fact.value.numpy().astype(float).ravel()
    else:
        return None
    with np.errstate(all="ignore"):
        steps: Array = np.rint(values / scales)
    return steps.astype(np.int32) if (np.abs(steps) < 2**30).all() else None


def _weight_only_matmul(ge: Ge, x: Value, w: Value, bias: Value | None, transposed: bool) -> Value:
    """WeightQuantBatchMatmulV2, which multiplies in float16 and leaves the weights compressed."""
    op, weights = ge.op, w.rt_info[QUANTIZED]
    assert isinstance(weights, Weights)
    depth, columns = known_dim(w, int(transposed)), known_dim(w, int(not transposed))
    group = _group_size(ge.chip, weights, depth, int(transposed))
    if x.type is _T.DOUBLE or not depth * columns:
        raise Unsupported("they are empty or in float64")
    half = x.type if x.type is _T.BFLOAT16 and ge.chip == "910B" else _T.FLOAT16
    turns = ge.chip == "310P" and not transposed
    is_nibbles = weights.codes.type.bits <= 4 and ge.chip == "910B" and not known_dim(w, 1) % 2
    codes = _signed(op, weights.codes, _T.INT4 if is_nibbles else _T.INT8)

    grid = weights.scale.shape if group else (columns,)

    def parameter(value: Value) -> Value:
        """One for each group or column."""
        return op.postpone(op.cast(op.Expand(value if group else op.Reshape(value, [-1]), grid), half))

    offset, middle = None, _middle(weights.codes.type)
    if weights.zero_point.uniform != middle:
        offset = parameter(op.Sub(middle, op.cast(op.constant(weights.zero_point), _T.FLOAT)))
    rows = op.cast(_rows(op, x, depth), half)
    y = ge.WeightQuantBatchMatmulV2(
        rows,
        op.Transpose(codes, perm=(1, 0)) if turns else codes,
        parameter(op.constant(weights.scale)),
        offset,
        transpose_weight=transposed or turns,
        antiquant_group_size=group,
        out=Fact(half, (rows.shape[0], columns)),
    )
    ge.count("weight-only-product")
    return op.Add(op.cast(y, x.type), op.Reshape(bias, [-1])) if bias else op.cast(y, x.type)


def _group_size(chip: str, weights: Weights, depth: int, depth_axis: int) -> int:
    """The number of rows that share a scale, or 0 if all do. It declines what the chip does not take."""
    size = weights.block_size
    if chip == "310B":
        raise Unsupported("the 310B has no product with compressed weights")
    if weights.codes.type.bits > 8 or (
        weights.axis is not None and (weights.axis == depth_axis) != bool(size)
    ):
        raise Unsupported("their weights are not of 8 bits or fewer, scaled by column or in groups of rows")
    size = 0 if size >= depth else size
    if size and chip == "310P":
        raise Unsupported("the 310P takes no groups; --weights int8 has one scale for each column")
    if size % _GROUP_STEP:
        raise Unsupported(f"their groups are no multiple of {_GROUP_STEP}")
    return size


def _middle(type: ElementType) -> int:
    """What is taken off codes to make them signed."""
    return 1 << (type.bits - 1) if type.is_unsigned else 0


def _signed(op: Builder, stored: Tensor, type: ElementType = _T.INT8) -> Value:
    """Stored codes as a signed type, worked out in pieces when they are written."""
    codes = op.constant(stored)
    if middle := _middle(stored.type):
        codes = op.Sub(op.cast(codes, _T.INT16), middle)
    return op.postpone(op.cast(codes, type))
