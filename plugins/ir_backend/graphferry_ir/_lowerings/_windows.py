"""How IR spells the geometry of a sliding window."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from graphferry.errors import Unsupported
from graphferry.graph import Dim, Value

Ints: TypeAlias = tuple[int, ...]
_PADDINGS = {"NOTSET": "explicit", "VALID": "valid", "SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}


def geometry(
    x: Value,
    *,
    auto_pad: str,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> dict[str, Any]:
    """The attributes that convolutions and pools share. `x` is any operand of the input's rank."""
    count = x.rank - 2
    if not 1 <= count <= 3:
        raise Unsupported(f"IR slides windows along one to three axes, not {count}")
    if auto_pad not in _PADDINGS:
        raise Unsupported(f"auto_pad={auto_pad!r} is not supported")
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * (2 * count)
    if len(pads) != 2 * count or any(steps and len(steps) != count for steps in (strides, dilations)):
        raise Unsupported(f"its pads, strides or dilations do not fit {count} spatial axes")
    return {
        "strides": strides or (1,) * count,
        "dilations": dilations or (1,) * count,
        "pads_begin": pads[:count],
        "pads_end": pads[count:],
        "auto_pad": _PADDINGS[auto_pad],
    }


def padding_exceeds_window(pads: Ints, kernel: Sequence[Dim], dilations: Ints) -> bool:
    """Whether a window can lie wholly in the padding."""
    spans = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
    return any(isinstance(span, int) and pad > span for pad, span in zip(pads, spans * 2, strict=True))
