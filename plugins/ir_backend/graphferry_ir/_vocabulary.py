"""How IR spells element types, attribute values and the versions of ops."""

import functools
import math

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Shape, bounds

DOMAIN = "openvino"
"""The domain of the ops that are read. Those that are written have the backend's name."""

_T = ElementType
# An attribute takes the first spelling, and a port's precision the second.
_TYPES = {
    _T.DOUBLE: "f64 FP64", _T.FLOAT: "f32 FP32", _T.FLOAT16: "f16 FP16", _T.BFLOAT16: "bf16 BF16",
    _T.INT4: "i4 I4", _T.INT8: "i8 I8", _T.INT16: "i16 I16", _T.INT32: "i32 I32", _T.INT64: "i64 I64",
    _T.UINT2: "u2 U2", _T.UINT4: "u4 U4", _T.UINT8: "u8 U8", _T.UINT16: "u16 U16", _T.UINT32: "u32 U32",
    _T.UINT64: "u64 U64", _T.FLOAT8E4M3FN: "f8e4m3 F8E4M3", _T.FLOAT8E5M2: "f8e5m2 F8E5M2",
    _T.FLOAT8E8M0: "f8e8m0 F8E8M0", _T.FLOAT4E2M1: "f4e2m1 F4E2M1", _T.BOOL: "boolean BOOL",
    _T.STRING: "string STRING",
}  # fmt: skip
TYPE_NAMES = {type: names.split()[0] for type, names in _TYPES.items()}
PRECISIONS: dict[ElementType | None, str] = {type: names.split()[1] for type, names in _TYPES.items()}

# The opset in which the form of each op that the lowerings use first appeared; any other is of opset 1.
# A later one can select other semantics. A node's attribute `version` overrides this table.
_OPSETS = {
    2: "BatchToSpace Mod ROIPooling SpaceToBatch",
    3: "Broadcast Bucketize CumSum ExtractImagePatches NonZero ScatterUpdate ShapeOf ShuffleChannels",
    4: "Acosh Asinh Atanh HSwish Mish Range ReduceL1 ReduceL2 ScatterNDUpdate SoftPlus Swish",
    5: "BatchNormInference GRUSequence HSigmoid LSTMSequence LogSoftmax Loop RNNSequence Round",
    6: "GatherElements MVN",
    7: "DFT Einsum Gelu IDFT Roll",
    8: "AdaptiveAvgPool DeformableConvolution Gather GatherND If RandomUniform Slice SoftMax",
    9: "Eye GridSample IRDFT NonMaxSuppression RDFT ROIAlign SoftSign",
    10: "IsFinite IsInf IsNaN Unique",
    11: "Interpolate TopK",
    12: "GroupNormalization Pad ScatterElementsUpdate",
    13: "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor FakeConvert Multinomial ScaledDotProductAttention",
    14: "Inverse",
    15: "BitwiseLeftShift BitwiseRightShift Col2Im STFT SearchSorted StringTensorPack StringTensorUnpack",
}
VERSIONS = {op: f"opset{number}" for number, ops in _OPSETS.items() for op in ops.split()}

KEEP_FLOAT32 = "keep_float32"
"""The key of runtime info that marks a layer `precise`: devices then do not compute it in float16."""

_FLOAT_MAX = 3.4028234663852886e38


def type_name(type: ElementType) -> str:
    if type not in TYPE_NAMES:
        raise Unsupported(f"IR has no {type} type")
    return TYPE_NAMES[type]


def attribute_text(value: object) -> str:
    if isinstance(value, str):
        if not value.isprintable():
            raise Unsupported(f"IR cannot hold the attribute value {value!r:.60}")
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, ElementType):
        return type_name(value)
    if isinstance(value, float):  # Releases before 2026 read "inf" as 0.
        return repr(math.copysign(_FLOAT_MAX, value) if math.isinf(value) else float(value))
    if isinstance(value, list | tuple | range):
        return ",".join(map(attribute_text, value))
    return str(value)


@functools.lru_cache(maxsize=256)
def shape_text(shape: Shape | None) -> str:
    return "..." if shape is None else ",".join(map(_dim_text, shape))


def _dim_text(dim: Dim) -> str:
    if isinstance(dim, int):
        return str(dim)
    low, high = bounds(dim)
    text = f"{int(low) if low > 0 else ''}..{int(high) if high < math.inf else ''}"
    return "?" if text == ".." else text
