"""Finds the neighbours that OpenVINO's CPU device would fuse wrongly, and keeps them apart.

Nodes are lowered in order. So what lies upstream of one is IR's ops, and what lies downstream is standard.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from graphferry.graph import Dim, ElementType, Node, Value
from graphferry.opset import Target

_MAX_FUSED = 32
_BY_CHANNEL = ("BatchNormalization", "DequantizeLinear", "QuantizeLinear")
_SHAPING = ("Expand", "Pad", "Reshape", "Slice", "Split", "Tile")  # Their vectors are of sizes.
_FACTORS = frozenset({"Divide", "Multiply", "Negative"})
_DEQUANTIZING = _FACTORS | {"Add", "Convert", "Subtract", "Transpose"}
_NORMALIZING = frozenset("Add Cast Clip Div Max Mul Pow Reciprocal Sqrt".split())
_RECTIFYING = _FACTORS | {"Subtract"}
LINEAR = _FACTORS | {"Add", "BatchNormInference", "Convert", "Reshape", "Subtract"}
REMOVABLE = frozenset("Broadcast Convert Pad Reshape Slice Squeeze Tile Transpose Unsqueeze".split())


def barrier_op(type: ElementType) -> str:
    """An op that makes x of (x, x), and that the device neither removes nor fuses into the layer before."""
    return "Maximum" if type.is_float else "BitwiseOr" if type.is_integer else "LogicalOr"


def with_fusion_barrier(ir: Target, x: Value) -> Value:
    """The same values, behind a fence."""
    return ir.call(barrier_op(x.type), x, x, auto_broadcast="numpy", out=x.fact)


def follows_product(x: Value) -> bool:
    """Whether a value comes from a MatMul, through ops that may be fused into it."""

    def passes(node: Node) -> bool:
        return "Convolution" not in node.op_type and len(node.outputs[0].fact.shape or ()) == x.rank

    return any(node.op_type == "MatMul" for node in upstream(x, passes))


def follows_convolution(x: Value) -> bool:
    """Whether a value comes from a convolution, through ops that may be folded into its weights."""
    return any("Convolution" in node.op_type for node in upstream(x, lambda node: node.op_type in LINEAR))


def follows_slice(x: Value) -> bool:
    """Whether a value comes from a Slice, through ops that may be removed."""
    return any(node.op_type == "Slice" for node in upstream(x, lambda node: node.op_type in REMOVABLE))


def follows_rectifier(x: Value) -> bool:
    """Whether a value may be the negative part of another, as where a PRelu is spelled out."""
    nodes = upstream(x, lambda node: node.op_type in _RECTIFYING)
    return any(node.op_type in ("Abs", "Minimum", "ReLU") for node in nodes)


def is_weight(x: Value) -> bool:
    """Whether a value is a constant, or is only dequantized from constants."""
    return x.fact.value is not None or (
        x.node is not None
        and all(
            node.op_type in LINEAR and all(operand and operand.node for operand in node.inputs)
            for node in upstream(x, lambda node: node.op_type in LINEAR)
        )
    )


def is_scaled_like(x: Value, kernel: Sequence[Dim]) -> bool:
    """Whether a value was just multiplied by a constant that varies in space as a kernel does."""
    windows = (
        operand.fact.value.shape[-len(kernel) :]
        for node in upstream(x, lambda node: node.op_type in _FACTORS or node.op_type in REMOVABLE)
        if node.op_type in _FACTORS
        for operand in node.inputs
        if operand and operand.fact.value
    )
    return any(
        math.prod(window) > 1 and all(a in (1, b) for a, b in zip(window[::-1], kernel[::-1], strict=False))
        for window in windows
    )


def columns_share_scales(weights: Value, *, is_transposed: bool) -> bool:
    """Whether a matrix is dequantized with scales that its columns share, one by one or in blocks.

    The device knows only scales that each column has for itself.
    """
    shape = weights.fact.static_shape
    if weights.fact.value or not shape or len(shape) != 2 or min(shape) == 1:
        return False
    rows, columns = shape[::-1] if is_transposed else shape
    for node in upstream(weights, lambda node: node.op_type in _DEQUANTIZING):
        shapes = {operand.fact.shape for operand in node.inputs if operand}
        one_for_each_row = {(rows,), (1, rows)} if is_transposed else {(rows, 1)}
        if node.op_type == "Transpose":
            is_transposed = not is_transposed
        elif node.op_type in _DEQUANTIZING and shapes & one_for_each_row:
            return True
        elif blocks := _blocks_joined_by(node):
            return blocks[0 if is_transposed else -1] != columns
    return False


def _blocks_joined_by(node: Node) -> tuple[int, ...] | None:
    """The three dims of a matrix in blocks, if this is the Reshape that joins them."""
    blocks = node.inputs[0].fact.static_shape if node.op_type == "Reshape" and node.inputs[0] else None
    return blocks if blocks and len(blocks) == 3 else None


def zeros_around(x: Value) -> tuple[int, ...] | None:
    """If a value comes from a Pad that may be merged into a window: its amounts before, then after."""
    node = x.node
    if not node or node.op_type != "Pad" or node.attributes.get("pad_mode") != "constant":
        return None
    before, after = (amounts and amounts.ints() for amounts in node.inputs[1:3])
    return before[2:] + after[2:] if before and after else None


def upstream(x: Value, passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The producer of a value, and in turn the producers of those that pass."""
    chain = [x]
    for value in chain:
        if node := value.node:
            yield node
            if passes(node) and len(chain) < _MAX_FUSED:
                chain += [v for v in node.inputs if v and v.fact.value is None and v not in chain]


def meets_channels(result: Value, axis: int = 1) -> bool:
    """Whether a value goes on, not yet broadcast, to an op that may have a constant along one axis."""

    def passes(value: Value, node: Node) -> bool:
        if node.op == "MatMul":  # The device moves a factor from a product to its second operand.
            return value is node.inputs[1]
        return _long_axes(node.outputs[0]) == _long_axes(value)

    return any(
        x and x is not value and _is_per_channel(x, node, axis)
        for value, node in _downstream(result, passes)
        if node.op != "MatMul" and passes(value, node)
        for x in node.inputs
    )


def is_broadcast_back(result: Value) -> bool:
    """Whether a value goes on, by arithmetic alone, to scale or shift one of more axes."""
    return any(
        node.op in ("Div", "Mul", "Sub") and node.outputs[0].rank > result.rank
        for _, node in _downstream(result, lambda _, node: node.op in _NORMALIZING)
    )


def _downstream(x: Value, passes: Callable[[Value, Node], bool]) -> Iterator[tuple[Value, Node]]:
    """A value with each of its readers whose rank is known, and in turn the results of those that pass."""
    chain = [x]
    for value in chain:
        for node in value.consumers:
            if (made := node.outputs[0]).fact.shape is not None:
                yield value, node
                if made not in chain and len(chain) < _MAX_FUSED and passes(value, node):
                    chain.append(made)


def _long_axes(x: Value) -> int:
    return sum(dim != 1 for dim in x.shape)


def _is_per_channel(operand: Value, node: Node, axis: int) -> bool:
    shape = operand.fact.static_shape
    if not shape or not math.prod(shape) == max(shape) > 1 or node.op in _SHAPING:
        return False
    from_end = shape.index(max(shape)) - len(shape)
    return node.op in _BY_CHANNEL or axis in (from_end, from_end + node.outputs[0].rank)
