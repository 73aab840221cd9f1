"""Attention as one op, for those who ask for it: it computes in float16, and only two chips have it."""

import math
from collections.abc import Sequence

from graphferry.errors import Unsupported, UsageError
from graphferry.graph import ElementType, Value
from graphferry.opset import known_dim
from graphferry_ge._lowerings._target import Ge, GeLowerings

lowers = GeLowerings()

_ALL_TOKENS = 2**31 - 1
_MAX_HEADS, _MAX_WIDTH, _MAX_BATCH, _TILE = 256, 512, 128, 128
_LOWEST = -30000.0  # It hides a position, and a score can still be added to it in float16.
_MOVES = {"Expand", "Reshape", "Tile", "Unsqueeze"}


@lowers("graphferry.DotProductAttention")
def attention(
    ge: Ge, q: Value, k: Value, v: Value, bias: Value | None = None, *, scale: float, causal: int
) -> Value | Sequence[Value | None]:
    if not ge.options["fuse_attention"]:
        raise Unsupported("")
    if ge.chip not in ("910B", "310P"):
        raise UsageError("the option fuse_attention needs a chip that has the op: --chip 910B or 310P")
    if reason := _obstacle(ge.chip, q, k, v, bias, bool(causal)):
        ge.op.warn(f"it is not fused, since {reason}")
        return ge.decomposed()
    op, shift, hidden = ge.op, None, None
    half = q.type if q.type is ElementType.BFLOAT16 and ge.chip == "910B" else ElementType.FLOAT16
    batch, heads, lengths = op.dim(q, 0), known_dim(q, 1), (op.dim(q, 2), op.dim(k, 2))
    if causal:
        positions = op.Range(0, lengths[0], 1)
        hidden = op.Greater(positions, op.Unsqueeze(positions, [1]))
    elif bias and _only_hides(bias):
        hidden = op.Expand(op.Less(bias, 0), [batch, 1, *lengths])
    elif bias:
        shift = op.Expand(op.cast(op.Max(bias, _LOWEST), half), [batch, heads, *lengths])
    ge.count("fuse-flash-attention")
    y = ge.PromptFlashAttention(
        *(op.cast(x, half) for x in (q, k, v)),
        shift,
        hidden,
        num_heads=heads,
        num_key_value_heads=heads,
        scale_value=scale,
        input_layout="BNSD",
        pre_tokens=_ALL_TOKENS,
        next_tokens=_ALL_TOKENS,
        out=half,
    )
    return op.cast(y, q.type)


def _obstacle(chip: str, q: Value, k: Value, v: Value, bias: Value | None, causal: bool) -> str:
    """Why the chip's op does not take these operands, if it does not."""
    batch, heads, length, width = q.shape
    if q.type is ElementType.DOUBLE:
        return "it is in float64"
    if not (
        isinstance(heads, int) and heads <= _MAX_HEADS and isinstance(width, int) and width <= _MAX_WIDTH
    ):
        return f"the op takes at most {_MAX_HEADS} heads, of a fixed width of at most {_MAX_WIDTH}"
    if v.shape[3] != width:
        return "its values are not as wide as its keys"
    if isinstance(batch, int) and batch > _MAX_BATCH and (chip == "310P" or width % 16):
        return f"its batch is over {_MAX_BATCH}"
    if chip == "310P" and bias and not _only_hides(bias):
        return "the 310P takes only a boolean mask"
    is_tiled = isinstance(length, int) and length == k.shape[2] and not length % _TILE
    if chip == "310P" and (bias or causal) and not is_tiled:
        return f"the 310P takes a mask only for equal, fixed lengths that are multiples of {_TILE}"
    return ""


def _only_hides(bias: Value) -> bool:
    """Whether a lowered bias is the same for all heads, and provably holds only 0 and minus infinity."""
    pending = [bias]
    while pending and bias.shape[1] == 1:
        node = (value := pending.pop()).node
        if (array := value.array()) is not None:
            if not ((array == 0) | (array == -math.inf)).all():
                return False
        elif node and (node.op_type in _MOVES or node.op_type == "SelectV2"):
            pending += filter(None, node.inputs[:1] if node.op_type in _MOVES else node.inputs[1:])
        else:
            return False
    return not pending
