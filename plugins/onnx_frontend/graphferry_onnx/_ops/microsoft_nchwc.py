"""The ops on blocks of channels that onnxruntime's optimiser writes at its highest level.

The tensors between them are kept in the plain layout, with their channels still padded to whole blocks.
The reader has given each node the size of a block.
"""

from typing import Any

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Value
from graphferry.opset import Builder, OpRules, known_dim

rules = OpRules()

_NCHWC = "com.microsoft.nchwc."


def _known(block: int) -> int:
    if not block:
        raise Unsupported(
            "its weights are ordered for one processor, and the file does not show which; give "
            "-O nchwc_block=16 if it was saved with AVX-512 and 8 if not, or convert the original model"
        )
    return block


@rules.decomposes(_NCHWC + "ReorderInput", at_once=True, defaults={})
def reorder_input(op: Builder, x: Value, *, block: int, channels_last: int = 0) -> Value:
    x = op.Transpose(x, perm=(0, 3, 1, 2)) if channels_last else x
    missing = -known_dim(x, 1) % (block or 16)
    return op.Pad(x, [0, missing], None, [1]) if missing and _known(block) else x


@rules.decomposes(_NCHWC + "ReorderOutput", at_once=True, defaults={})
def reorder_output(op: Builder, x: Value, *, block: int, channels: int, channels_last: int = 0) -> Value:
    y = op.Slice(x, [0], [channels], [1])
    return op.Transpose(y, perm=(0, 2, 3, 1)) if channels_last else y


@rules.decomposes(_NCHWC + "Conv", at_once=True, defaults={})
def conv(
    op: Builder, x: Value, w: Value, *others: Value | None, block: int, is_blocked: int, **window: Any
) -> Value:
    """Convolve with weights that run over blocks of filters, of channels, the window, and within blocks."""
    filters, channels, height, width = (known_dim(w, axis) for axis in range(4))
    inner = _known(block) if is_blocked and channels > 1 else 1
    if filters % _known(block) or channels % inner:
        raise InvalidModelError(f"its weights are not made of blocks of {block}")
    stored = op.Reshape(w, [filters // block, channels // inner, height * width, inner, block])
    plain = op.Reshape(op.Transpose(stored, perm=(0, 4, 1, 3, 2)), [filters, channels, height, width])
    return op.call("com.microsoft.FusedConv", x, plain, *others, **window)


@rules.decomposes(
    *(_NCHWC + name for name in ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")),
    at_once=True,
    defaults={},
)
def pool(op: Builder, x: Value, *, block: int, **window: Any) -> Value:
    return op.call(op.node.op_type, x, **window)


@rules.decomposes(_NCHWC + "Upsample", at_once=True, defaults={})
def upsample(
    op: Builder,
    x: Value,
    *,
    block: int,
    scales: tuple[int, ...],
    mode: str = "nearest",
    coordinate_transformation_mode: str = "asymmetric",
) -> Value:
    how = {"coordinate_transformation_mode": coordinate_transformation_mode, "nearest_mode": "floor"}
    return op.Resize(x, None, [float(scale) for scale in scales], mode=mode, **how)
