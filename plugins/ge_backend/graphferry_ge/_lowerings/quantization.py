"""QuantizeLinear and DequantizeLinear for a named chip.

Nodes are lowered producers first, so each result carries a note of what it stands for. The products
that come later read these notes, and what they bypass is pruned.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Graph, Tensor, Value
from graphferry.opset import normal_axis
from graphferry.rewrite import Pattern
from graphferry_ge._format import QUANTIZED
from graphferry_ge._lowerings._target import Ge, GeLowerings
from graphferry_ge.opdesc._descs import TYPE_CODES

lowers = GeLowerings()

_T = ElementType
_CODES_OF = "ge_codes_of"
_HALF_MAX = 65504


class Activation(NamedTuple):
    """Floats on a grid of 256 steps. `source` gives them when it is quantized, if it is known."""

    source: Value | None
    scale: float
    offset: int
    """The zero point, for codes that are int8."""

    def quantize(self, ge: Ge, x: Value) -> Value:
        fact = Fact(_T.INT8, x.shape)
        return ge.AscendQuant(x, scale=1 / self.scale, offset=float(self.offset), out=fact)


class Weights(NamedTuple):
    """Stored integers, with the constants that dequantize them."""

    codes: Tensor
    scale: Tensor
    zero_point: Tensor
    axis: int | None
    """The axis along which the scales run, or None if there is only one."""
    block_size: int


def is_fixed(graph: Graph | None, x: Value) -> bool:
    """Whether int8 is safe: ATC takes no gears for it, and miscomputes a product with free dims."""
    return all(value.fact.static_shape is not None for value in (x, *(graph.inputs if graph else ())))


def _grid(codes: ElementType, scale: Value, zero_point: Value | None) -> tuple[float, int] | None:
    """The scale and the offset, if AscendQuant can take them."""
    known = [x.fact.value for x in (scale, zero_point) if x]
    if codes not in (_T.INT8, _T.UINT8) or not all(tensor and tensor.size == 1 for tensor in known):
        return None
    step, zero, *_ = *(tensor.numpy().item() for tensor in known if tensor), 0
    return (float(step), zero - 128 * codes.is_unsigned) if 1 / _HALF_MAX < step < _HALF_MAX else None


@lowers("QuantizeLinear")
def quantize(
    ge: Ge,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int,
    saturate: int,
    output_dtype: int,
) -> Sequence[Value | None]:
    codes = ge.node.outputs[0]
    if (
        not ge.chip
        or not (grid := _grid(codes.type, scale, zero_point))
        or x.type not in (_T.FLOAT, _T.FLOAT16)
    ):
        raise Unsupported("")
    codes.rt_info[_CODES_OF] = Activation(x, *grid)
    return ge.decomposed()


@lowers("DequantizeLinear")
def dequantize(
    ge: Ge,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
) -> Sequence[Value | None]:
    y = ge.node.outputs[0]
    if not ge.chip or not x.type.is_integer:
        raise Unsupported("")
    zero = zero_point.fact.value if zero_point else Tensor.of(0, x.type)
    if (codes := x.fact.value) and (steps := scale.fact.value) and zero:
        along = None if steps.size == 1 else normal_axis(axis, x.rank)
        y.rt_info[QUANTIZED] = Weights(codes, steps, zero, along, 0 if along is None else block_size)
    elif y.type in (_T.FLOAT, _T.FLOAT16) and (grid := _grid(x.type, scale, zero_point)):
        made = x.rt_info.get(_CODES_OF)
        note = made if isinstance(made, Activation) and made[1:] == grid else Activation(None, *grid)
        y.rt_info[QUANTIZED] = note
        if note.source and is_fixed(y.graph, y):
            int8 = note.quantize(ge, note.source)
            return [
                ge.AscendAntiQuant(
                    int8, scale=note.scale, offset=float(-note.offset), dtype=TYPE_CODES[y.type]
                )
            ]
    return ge.decomposed()


@Pattern
def _blocked_product(p: Any, w: Any, codes: Any, zero: Any, scale: Any, x: Any) -> Any:
    def widened(stored: Any) -> Any:
        return p.either(p.Cast(stored, ...), stored)

    weights = p.Mul(p.Sub(widened(codes), widened(zero)), widened(scale))
    return p.Gemm(x, p.bind(w, p.Reshape(weights, ...)), ..., transB=1)


@lowers("com.microsoft.MatMulNBits")
def blocked_product(ge: Ge, *operands: Value | None, **attributes: Any) -> Sequence[Value | None]:
    """Its decomposition spells the dequantization out, over [columns, blocks, block size]."""
    if not ge.chip:
        raise Unsupported("")
    (y,) = ge.decomposed()
    if y and (match := _blocked_product.match(y)):
        w, codes, zero, scale = (match.bindings[name] for name in ("w", "codes", "zero", "scale"))
        grid = codes.shape[:2]
        parts = (codes, w.shape), (scale, grid), (zero, grid if zero.rank else ())
        stored = [tensor for x, shape in parts if (tensor := ge.op.Reshape(x, shape).fact.value)]
        if len(stored) == len(parts) and codes.rank == 3:
            w.rt_info[QUANTIZED] = Weights(stored[0], stored[1], stored[2], 1, codes.shape[2])
    return [y]
