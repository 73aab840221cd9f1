"""The pass that finds the quantizers whose last bit does not show.

Exact rounding takes some twenty layers. In a network, a value on a tie is decided by the order in which a
product was summed, so the runtime's own rounding serves as well, unless the very codes are a result.
"""

import re
from collections.abc import Sequence

from graphferry.graph import Model, Node, RuntimeAttribute, Value
from graphferry.plugin import PassContext

INTEGER_PRODUCTS = frozenset({"ConvInteger", "MatMulInteger"})

_KEY = "rounds_freely"
_PRODUCT = re.compile("Attention|Conv|Gemm|MatMul")
_DECIDING = frozenset("Equal Greater GreaterOrEqual Less LessOrEqual".split())
_KEEPING = frozenset(
    """Cast Concat DequantizeLinear Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose
    Unsqueeze""".split()
)
_ROUNDING = re.compile("Q|DynamicQuantize")


class _Free(RuntimeAttribute):
    def merge(self, sources: Sequence[Node | Value]) -> object:
        return self


def rounds_freely(node: Node) -> bool:
    """Whether a node is part of a quantizer that may be one step off on a tie."""
    return _KEY in node.rt_info


def mark_free_rounding(model: Model, context: PassContext) -> bool:
    """Mark the quantizers of a model with products, but for those of an integer output or a comparison."""
    nodes = list(model.graph.walk())
    op_types = {node.op_type for node in nodes}
    if not any(map(_PRODUCT.search, op_types)) or not any(map(_ROUNDING.match, op_types)):
        return False
    graphs = [model.graph, *(body for node in nodes for body in node.subgraphs)]
    shown = {y for graph in graphs for y in graph.outputs if not _is_float(y)}
    for node in reversed(nodes):
        shows = not shown.isdisjoint(node.outputs)
        if node.op in INTEGER_PRODUCTS:  # Their sums are whole, so they have nothing to round.
            node.rt_info[_KEY] = _Free()
        if _ROUNDING.match(node.op_type):
            if not shows:
                node.rt_info[_KEY] = _Free()
        elif node.op in _DECIDING:
            shown.update(filter(None, node.inputs))
        elif shows and node.op != "Shape":
            shown.update(x for x in node.inputs if x and (node.op in _KEEPING or not _is_float(x)))
    return False


def _is_float(value: Value) -> bool:
    return bool(value.fact.type and value.fact.type.is_float)
