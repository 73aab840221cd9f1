"""How onnxruntime's ops read the narrow weights that they keep packed in bytes."""

from graphferry.graph import ElementType, Layout, Value
from graphferry.opset import OpRules, known_dim, normal_axis

rules = OpRules()


@rules.layouts("com.microsoft.MatMulNBits")
def matmul_nbits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    *others: Value | None,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> list[Layout | None]:
    """Each row is padded to whole blocks, and its zero points to a whole byte; neither counts."""
    weights = Layout(f"uint{bits}", (N, K), (1, block_size))
    is_packed = zero_points is not None and zero_points.type is ElementType.UINT8
    return [None, weights, None, Layout(weights.format, weights.grid, (1, 1)) if is_packed else None]


@rules.layouts("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Value, *others: Value | None, bits: int = 4, block_size: int = 128, quantize_axis: int = 1
) -> list[Layout | None]:
    if data.type is not ElementType.UINT8:
        return []
    shape, block = [known_dim(data, axis) for axis in range(data.rank)], [1] * data.rank
    axis = normal_axis(quantize_axis, data.rank)
    shape[axis], block[axis] = shape[axis] * 8 // bits, block_size
    weights = Layout(f"uint{bits}", tuple(shape), tuple(block))
    return [weights, None, None, Layout(weights.format, weights.grid, (1,) * data.rank)]
