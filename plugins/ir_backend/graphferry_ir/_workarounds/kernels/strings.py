"""Ops that move strings, which the runtime's own layers mangle."""

from collections.abc import Sequence
from typing import Any

from graphferry.graph import Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._text import Text, is_text
from graphferry_ir._workarounds.kernels._inline import mangled_strings

lowers = Lowerings()

_MOVERS = """
    Concat Expand Gather GatherElements GatherND Pad Reshape ScatterElements ScatterND Slice Split Squeeze
    Tile Transpose Unsqueeze Where
"""


@lowers(*_MOVERS.split())
@mangled_strings.lowering
def move_places(ir: Target, *operands: Value | None, **attributes: Any) -> Sequence[Value] | None:
    """The op moves the beginnings and the ends, and the bytes stay where they are."""
    strings = [x for x in operands if x and is_text(x)]
    if not strings or attributes.get("reduction", "none") != "none":
        return None
    op, node = ir.op, ir.node
    texts = dict(zip(strings, Text.pooled(op, [Text.of(ir, x) for x in strings]), strict=True))
    begins, ends = (
        op.many(
            node.op, len(node.outputs), *(texts[x][k] if x in texts else x for x in operands), **attributes
        )
        for k in (0, 1)
    )
    return [Text(*pair, texts[strings[0]].bytes).strings(ir) for pair in zip(begins, ends, strict=True)]
