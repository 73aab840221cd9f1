"""Finds the constants whose place in the graph forbids rounding them."""

from enum import IntEnum

from graphferry.graph import Graph, Node, Value
from graphferry.graph._runtime_info import PRECISE, Sticky


class _Need(IntEnum):
    """How far back from an operand its constants must stay exact."""

    NONE = 0
    DIRECT = 1  # The operand itself.
    LOCAL = 2  # Through arithmetic, up to and including one matrix product, as with rotary frequencies.
    ALL = 3  # Everything that it is computed from, since it decides a shape or a branch.


_FIRST_SHAPE_OPERAND = {
    **dict.fromkeys(["ConstantOfShape", "Range"], 0),
    **dict.fromkeys(["Expand", "OneHot", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK"], 1),
}
_DECIDING_OPERANDS = {"If": (0,), "Loop": (0, 1), "Pad": (1,)}
_ABRUPT = frozenset("Ceil Cos Equal Floor Greater GreaterOrEqual Less LessOrEqual Mod Round Sin Tan".split())
_SENSITIVE = frozenset(
    "BatchNormalization Clip Div Exp GridSample Log NonMaxSuppression Pow Reciprocal RoiAlign Sqrt".split()
)
_PRODUCTS = frozenset({"Einsum", "Gemm", "MatMul"})
_LAYERS = frozenset({"Attention", "Conv", "ConvTranspose", "GRU", "LSTM", "RNN"})


def mark_precise(graph: Graph) -> None:
    """Mark them `precise`. This runs before lowering, while ops still have their standard meaning."""
    _propagate(graph, _Need.DIRECT)


def _propagate(graph: Graph, of_outputs: _Need) -> list[_Need]:
    """Carry needs from consumers to producers. Returns those of the graph's inputs."""
    needs: dict[Value, _Need] = dict.fromkeys(graph.outputs, of_outputs)
    for node in reversed(graph):
        need = max((needs.get(value, _Need.NONE) for value in node.outputs), default=_Need.NONE)
        if node.is_constant and need:
            node.rt_info[PRECISE] = Sticky()
        for value, wanted in zip(node.inputs, _operand_needs(node, need), strict=True):
            if value and wanted > needs.get(value, _Need.NONE):
                needs[value] = wanted
    return [needs.get(value, _Need.NONE) for value in graph.inputs]


def _operand_needs(node: Node, need: _Need) -> list[_Need]:
    op = node.op_type
    if op in ("Shape", "Size") or need is _Need.DIRECT or (need is _Need.LOCAL and op in _LAYERS):
        need = _Need.NONE
    elif (
        need is _Need.LOCAL
        and op in _PRODUCTS
        and any(v and v.node and v.node.is_constant for v in node.inputs)
    ):
        need = _Need.DIRECT
    result = node.outputs[0].fact.type if node.outputs else None
    if op in _ABRUPT or (op == "Cast" and result and not result.is_float):
        need = max(need, _Need.LOCAL)
    elif op in _SENSITIVE or "uantize" in op or op.startswith("QLinear"):
        need = max(need, _Need.DIRECT)
    needs = [need] * len(node.inputs)
    for subgraph in node.subgraphs:
        inner = _propagate(subgraph, need)
        own = len(inner) - node.captures
        carried = max(inner[:own], default=_Need.NONE)
        if carried > need:  # What one iteration needs of its state, the one before needs of its results.
            inner = _propagate(subgraph, carried)
        wanted = [carried] * (len(needs) - node.captures) + inner[own:]
        needs = list(map(max, needs, wanted))
    first = _FIRST_SHAPE_OPERAND.get(op, len(needs))
    return [
        _Need.ALL if k >= first or k in _DECIDING_OPERANDS.get(op, ()) else n for k, n in enumerate(needs)
    ]
