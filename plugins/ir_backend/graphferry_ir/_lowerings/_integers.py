"""What the lowerings need to know of how the CPU device computes with integers.

It holds 64-bit values in 32 bits. It divides, raises to powers and reduces them as float32, which is
exact only up to 2**24. And its 8-bit arithmetic saturates, where ONNX's wraps.
"""

import numpy as np

from graphferry.graph import ElementType, Value
from graphferry.opset import Target

_MAX_INSPECTED = 1 << 12  # Larger constants are weights, which are not read for a warning.
_WIDE = frozenset({ElementType.INT64, ElementType.UINT32, ElementType.UINT64})
_INT32, _INT64, _FLOAT32 = np.iinfo(np.int32), np.iinfo(np.int64), np.finfo(np.float32)


def is_shape(*operands: Value) -> bool:
    """Whether these are sizes of axes, whose arithmetic the runtime's shape inference must see through."""
    return any(x.fact.dims for x in operands) and all(x.fact.dims or x.fact.value for x in operands)


def outgrows_floats(*operands: Value) -> bool:
    """Whether these are integers that float32 may be unable to hold."""
    return operands[0].type.is_integer and operands[0].type.bits >= 32 and not is_shape(*operands)


def warn_of_wide_constants(ir: Target, *operands: Value, sentinels: bool = False) -> None:
    """Warn of a constant that 32 bits cannot hold. With `sentinels`, the limits of int64 are harmless."""
    for operand in operands:
        tensor = operand.fact.value
        if tensor is None or tensor.size > _MAX_INSPECTED:
            continue
        if tensor.type is ElementType.DOUBLE:
            values = tensor.numpy()
            wide = values[np.isfinite(values) & (np.abs(values) > _FLOAT32.max)]
        elif tensor.type in _WIDE:
            values = tensor.numpy()
            wide = values[(values < _INT32.min) | (values > _INT32.max)]
            wide = wide[(wide > _INT64.min + 1) & (wide != _INT64.max)] if sentinels else wide
        else:
            continue
        if wide.size:
            ir.op.warn(f"OpenVINO's CPU device computes {tensor.type} in 32 bits, too few for {wide[0]}")
