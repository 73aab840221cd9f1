"""What lies before and after a value in a lowered graph, as far as a device's fusions can reach."""

import math
from collections.abc import Callable, Collection, Iterator

from graphferry.graph import Node, Value
from graphferry.rewrite import Pattern

_MAX_FUSED = 32


def ir_ops(op_types: str) -> frozenset[str]:
    """The full names of some of IR's ops."""
    return frozenset(f"ir.{op_type}" for op_type in op_types.split())


FACTORS = ir_ops("Divide Multiply Negative")
LINEAR = FACTORS | ir_ops("Add BatchNormInference Convert Reshape Subtract")
REMOVABLE = ir_ops("Broadcast Convert Pad Reshape Slice Squeeze Tile Transpose Unsqueeze")
CONVOLUTIONS = ir_ops(
    "Convolution ConvolutionBackpropData DeformableConvolution GroupConvolution GroupConvolutionBackpropData"
)


def coming_from(ops: Collection[str], through: Collection[str] | Callable[[Node], bool]) -> Pattern:
    """The pattern of a value that one of `ops` made, as `source`, and that then went through others."""
    return Pattern(lambda p, source: p.through(through, p.bind(source, p.call(ops, ...))))


def sources(pattern: Pattern, x: Value) -> Iterator[Node]:
    """The producers of what a pattern binds as `source`, nearest first."""
    return (node for match in pattern.matches(x) if (node := match.bindings["source"].node))


FROM_CONVOLUTION = coming_from(CONVOLUTIONS, LINEAR)
_ORIGINS = Pattern(lambda p, source: p.through(LINEAR, source))


def is_weight(x: Value) -> bool:
    """Whether a value is a constant, or is only dequantized from constants."""
    origins = (match.bindings["source"] for match in _ORIGINS.matches(x))
    return x.fact.value is not None or all(y.node and y.node.op in LINEAR for y in origins)


def is_elementwise(node: Node) -> bool:
    """Whether a layer could be fused into the one before: one operand varies, and it has that one's shape."""
    varying = [x for x in node.inputs if x and not is_weight(x)]
    return len(varying) == 1 and varying[0].fact.shape == node.outputs[0].fact.shape


def downstream(x: Value, passes: Callable[[Value, Node], bool]) -> Iterator[tuple[Value, Node]]:
    """A value with each of its readers whose rank is known, and in turn the results of those that pass."""
    chain = [x]
    for value in chain:
        for node in value.consumers:
            if (made := node.outputs[0]).fact.shape is not None:
                yield value, node
                if made not in chain and len(chain) < _MAX_FUSED and passes(value, node):
                    chain.append(made)


def meets_channels(result: Value, axis: int = 1) -> bool:
    """Whether a value goes on, not yet broadcast, to an op that may have a constant along one axis."""

    def passes(value: Value, node: Node) -> bool:
        if node.op_type == "MatMul":  # The device moves a factor from a product to its second operand.
            return value is node.inputs[1]
        return _long_axes(node.outputs[0]) == _long_axes(value)

    return any(
        x and x is not value and x.fact.type is value.fact.type and _is_per_channel(x, node, axis)
        for value, node in downstream(result, passes)
        if node.op_type != "MatMul" and passes(value, node)
        for x in node.inputs
    )


def _long_axes(x: Value) -> int:
    return sum(dim != 1 for dim in x.shape)


def _is_per_channel(operand: Value, node: Node, axis: int) -> bool:
    shape = operand.fact.static_shape
    if not shape or not math.prod(shape) == max(shape) > 1:
        return False
    from_end = shape.index(max(shape)) - len(shape)
    return node.op_type == "BatchNormInference" or axis in (from_end, from_end + node.outputs[0].rank)
