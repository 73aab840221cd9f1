"""How the standard dequantizers read their stored codes."""

from graphferry.errors import Unknown, Unsupported
from graphferry.graph import Layout, Value
from graphferry.opset import OpRules, normal_axis, size_of

rules = OpRules()

_GGUF_BLOCKS = {
    32: "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 iq4_nl mxfp4",
    64: "q2_0 nvfp4",
    128: "q1_0",
    256: "q2_k q3_k q4_k q5_k q6_k q8_k iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s iq4_xs tq1_0 tq2_0",
}
_BLOCK_SIZES = {f"gguf:{name}": size for size, names in _GGUF_BLOCKS.items() for name in names.split()}


@rules.layouts("DequantizeLinear")
def linear_layout(
    x: Value, scale: Value, zero_point: Value | None = None, *, axis: int, block_size: int
) -> Layout:
    """One scale serves the whole tensor, or a slice across `axis`, or `block_size` elements along it."""
    shape = x.fact.static_shape
    if shape is None:
        raise Unknown(f"{x.name!r} has no fixed shape")
    if size_of(scale.shape) == 1:
        return Layout(str(x.type), shape, shape)
    axis = normal_axis(axis, x.rank)
    block = [1] * x.rank if block_size > 0 else list(shape)
    block[axis] = max(block_size, 1)
    layout = Layout(str(x.type), shape, tuple(block))
    if scale.shape != (layout.grid if block_size else (shape[axis],)):
        raise Unsupported(f"{scale.name!r} does not have one element for each block")
    return layout


@rules.layouts("DequantizePacked")
def packed_layout(x: Value, *, format: str, shape: tuple[int, ...]) -> Layout:
    if format not in _BLOCK_SIZES or not shape or shape[-1] % _BLOCK_SIZES[format]:
        raise Unsupported(f"{format=} with {shape=} is not supported")
    return Layout(format, shape, (*[1] * (len(shape) - 1), _BLOCK_SIZES[format]))
