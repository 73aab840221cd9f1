"""onnxruntime's ops on weights that are quantized in blocks. The weights stay packed, and are not read."""

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Dim, ElementType, Fact, FileRange, Tensor, Value
from graphferry.opset import Builder, OpRules, known_dim, normal_axis, size_of

rules = OpRules()

_NBITS = "com.microsoft.MatMulNBits"
_BNB = "com.microsoft.MatMulBnb4"
_CODES = {2: ElementType.UINT2, 4: ElementType.UINT4, 8: ElementType.UINT8}
# What the sixteen codes of bitsandbytes stand for: first in FP4, then in NF4.
_BNB_LEVELS = {
    0: np.outer([1 / 12, -1 / 12], [0, 0.0625, 8, 12, 4, 6, 2, 3]).reshape(-1),
    1: np.array([
        -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
    ]),
}  # fmt: skip


def unpacked_codes(op: Builder, packed: Value, shape: list[int], bits: int) -> Value:
    """The codes in bytes that hold several each. Every row of `shape` starts on a byte."""
    if bits not in _CODES:
        raise Unsupported(f"{bits=} is not supported")
    row = -(-shape[-1] * bits // 8)
    size = size_of(packed.shape)
    if packed.type is not ElementType.UINT8 or (
        isinstance(size, int) and size != size_of([*shape[:-1], row])
    ):
        raise InvalidModelError(f"{packed.name!r} cannot hold {shape} codes of {bits} bits")
    padded = [*shape[:-1], row * 8 // bits]
    if (tensor := packed.fact.value and packed.fact.value.before_reshapes()) is None:
        places = [1 << shift for shift in range(0, 8, bits)]
        shifted = op.Div(op.Reshape(op.cast(packed, ElementType.INT32), [-1, 1]), places)
        codes = op.cast(op.Reshape(op.Mod(shifted, 2**bits), padded), ElementType.UINT8)
    elif isinstance(tensor.storage, FileRange):
        codes = op.constant(Tensor(_CODES[bits], padded, tensor.storage))
    else:
        codes = op.constant(Tensor.from_bytes(_CODES[bits], padded, tensor.numpy().tobytes()))
    return codes if padded == shape else op.Slice(codes, [0], [shape[-1]], [-1])


def _by_block(groups: Value, depth: int, block_size: int) -> Array:
    """The order of the columns in which their blocks ascend."""
    owners = groups.array()
    if owners is None or not np.array_equal(np.sort(owners[:depth]), np.arange(depth) // block_size):
        raise Unsupported(f"g_idx must be constant, and give each block {block_size} columns")
    return np.argsort(owners[:depth], kind="stable")


@rules.facts(_NBITS, _BNB)
def matmul_nbits_facts(a: Value, *_: Value | None, K: int, N: int) -> Fact:
    if not a.rank or (isinstance(a.shape[-1], int) and a.shape[-1] != K):
        raise InvalidModelError(f"the last dim of A must be {K=}")
    return Fact(a.fact.type, (*a.shape[:-1], N))


@rules.cost(_NBITS, _BNB)
def matmul_nbits_cost(a: Value, *_: Value | None, K: int, N: int) -> Dim:
    return size_of(a.shape[:-1]) * K * N


@rules.decomposes(_NBITS)
def matmul_nbits(
    op: Builder,
    a: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # It allows less precision, and never asks for it.
    weight_prepacked: int = 0,
) -> Value:
    if weight_prepacked or size_of(packed.shape) == 0:
        raise Unsupported("weights that are omitted, or laid out for a GPU, are not supported")
    if block_size < 1 or block_size * bits % 8:
        raise InvalidModelError(f"blocks of {block_size} codes do not fill whole bytes")
    blocks = -(-K // block_size)
    codes = unpacked_codes(op, packed, [N, blocks, block_size], bits)
    if zero_points is None:
        zero_points = op.constant(2 ** (bits - 1), codes.type)
    elif zero_points.type is ElementType.UINT8:
        zero_points = unpacked_codes(op, zero_points, [N, blocks], bits)
    if groups:  # Each column names its block. Sorted by that, they lie in blocks as usual.
        order = _by_block(groups, K, block_size)
        rows = op.Gather(
            op.Reshape(codes, [N, -1]), np.append(order, np.arange(K, blocks * block_size)), axis=1
        )
        a, codes = op.Gather(a, order, axis=-1), op.Reshape(op.postpone(rows), [N, blocks, block_size])
    if padding := blocks * block_size - K:  # Cutting the weights instead would make the runtime expand them.
        a = op.Pad(a, [0, padding], None, [-1])

    def per_block(parameter: Value) -> Value:
        return op.decompress(op.Reshape(parameter, [N, blocks, 1]) if parameter.rank else parameter, a.type)

    weights = op.Mul(op.Sub(op.decompress(codes, a.type), per_block(zero_points)), per_block(scales))
    return op.Gemm(a, op.Reshape(weights, [N, blocks * block_size]), bias, transB=1)


@rules.decomposes(_BNB, defaults={"training_mode": 0, "transB": 1})
def matmul_bnb4(
    op: Builder, a: Value, packed: Value, peaks: Value, *, K: int, N: int, block_size: int, quant_type: int
) -> Value:
    """Blocks run on from one row into the next, and a byte's high half comes first."""
    if quant_type not in _BNB_LEVELS or block_size < 1 or N * K % block_size:
        raise Unsupported(f"{quant_type=} with {N * K} weights in blocks of {block_size} is not supported")
    pairs = op.constant(_BNB_LEVELS[quant_type][np.stack(np.divmod(np.arange(256), 16), axis=1)], a.type)
    levels = op.Gather(pairs, op.decompress(op.Reshape(packed, [-1]), ElementType.INT32))
    weights = op.Mul(op.Reshape(levels, [-1, block_size]), op.Reshape(peaks, [-1, 1]))
    return op.Gemm(a, op.Reshape(weights, [N, K]), transB=1)


@rules.decomposes("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    op: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """The whole table is dequantized in name only: runtimes move the gather ahead of that."""
    if data.type is ElementType.UINT8:
        if bits not in _CODES:
            raise Unsupported(f"{bits=} is not supported")
        if bits < 8 and normal_axis(quantize_axis, data.rank) != data.rank - 1:
            raise Unsupported("packed codes must be quantized along their last axis")
        shape = [known_dim(data, axis) for axis in range(data.rank)]
        data = unpacked_codes(op, data, [*shape[:-1], shape[-1] * 8 // bits], bits)
        if zero_points:
            zero_points = unpacked_codes(
                op, zero_points, [known_dim(scales, k) for k in range(scales.rank)], bits
            )
        else:
            zero_points = op.constant(2 ** (bits - 1), data.type)
    block_size = block_size or known_dim(data, quantize_axis)
    table = op.DequantizeLinear(data, scales, zero_points, axis=quantize_axis, block_size=block_size)
    return op.Gather(table, indices, axis=gather_axis)
