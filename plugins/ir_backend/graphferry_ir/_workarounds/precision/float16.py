"""The kinds of values that leave float16's range, or need more than its 11 bits.

Each rule yields the layers from such a value to where it is harmless again. OpenVINO extends the
marks to the arithmetic round them, and stops at convolutions and products, so those stay fast.
"""

import math
from collections.abc import Callable, Collection, Iterator

from graphferry.graph import Node, Value
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._workarounds._neighbours import is_weight
from graphferry_ir._workarounds._workaround import Workaround

_HALF = "float16"
squares = Workaround(
    "squares-overflow-float16",
    "A square or an exponential overflows before its root or logarithm.",
    only_on=_HALF,
)
sums = Workaround("sums-overflow-float16", "A long sum or a product overflows.", only_on=_HALF)
integer_products = Workaround(
    "codes-overflow-float16", "A product of quantized codes overflows before it is scaled.", only_on=_HALF
)
positions = Workaround(
    "integers-rounded-to-float16", "Positions and counts above 2,048 are rounded.", only_on=_HALF
)
constants = Workaround(
    "constants-beyond-float16", "A tiny floor or factor becomes 0, and a huge one 65,504.", only_on=_HALF
)
thresholds = Workaround(
    "inputs-compared-in-float16", "An input is rounded before it is compared, as in a tree.", only_on=_HALF
)

_SHAPES = "Broadcast Concat Pad Reshape Slice Squeeze Tile Transpose Unsqueeze VariadicSplit"
_MOVES = frozenset({*_SHAPES.split(), "Gather", "GatherElements"})
_UNROUNDED = _MOVES | {"Abs", "Maximum"}
_REDUCTIONS = frozenset("CumSum ReduceL1 ReduceMean ReduceProd ReduceSum".split())
_ARITHMETIC = (
    _MOVES
    | _REDUCTIONS
    | frozenset("Abs Add AvgPool Clamp Divide Maximum Minimum Multiply Negative ReLU Select Subtract".split())
)
_ROUNDINGS = frozenset("Ceiling Floor FloorMod Mod Round".split())
_ROOTS = frozenset("Log Power Sqrt".split())
_COMPARISONS = ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
_GREATEST, _LEAST_NORMAL = 65504, 2.0**-14
_LONG = 256  # So many terms of 256 each overflow.
_REACH = 48  # How many layers are searched from each start.


def _paths(start: Value, through: Collection[str], is_end: Callable[[Value, Node], bool]) -> Iterator[Node]:
    """The layers on the ways from a value's producer, through some ops, to each reader that `is_end`."""
    chain, readers = [start], []
    for value in chain:
        for node in value.consumers:
            readers.append((value, node))
            if node.op_type in through and node.outputs[0] not in chain and len(chain) < _REACH:
                chain.append(node.outputs[0])
    found = {node: None for value, node in readers if is_end(value, node)}
    pending = [value for value, node in readers if node in found]
    for value in pending:
        if value.node and value.node not in found:
            found[value.node] = None
            pending += [x for x in value.node.inputs if x and x in chain]
    return iter(found)


def _is_root(value: Value, node: Node) -> bool:
    """Whether a layer brings a huge or tiny operand back to an ordinary size."""
    return node.op_type in _ROOTS or (node.op_type == "Divide" and value is node.inputs[1])


def _origin(x: Value, through: Collection[str]) -> Value:
    """What a value was made from by some ops, following their first operands."""
    for _ in range(_REACH):
        if not x.node or x.node.op_type not in through or not x.node.inputs[0]:
            break
        x = x.node.inputs[0]
    return x


@squares.keeps_float32("Exp", "Multiply", "Power")
def until_root(y: Value, x: Value, other: Value | None = None) -> Iterator[Node]:
    assert y.node is not None
    if other is None or (other is x if y.node.op_type == "Multiply" else (number_in(other) or 0) > 1):
        yield from _paths(
            y, _ARITHMETIC, lambda value, node: node.op_type in _REDUCTIONS or _is_root(value, node)
        )
        # A power spectrum passes a bank of filters on the way to its logarithm.
        yield from _paths(y, _ARITHMETIC | {"MatMul"}, lambda _, node: node.op_type == "Log")


@squares.keeps_float32("ReduceL2")
def norm(y: Value, x: Value, axes: Value) -> Iterator[Node]:
    assert y.node is not None
    yield y.node
    yield from _paths(y, _ARITHMETIC, _is_root)


@sums.keeps_float32("CumSum", "ReduceL1", "ReduceProd", "ReduceSum")
def long_sum(y: Value, x: Value, axes: Value) -> Iterator[Node]:
    assert y.node is not None
    shape, chosen = x.fact.shape, axes.ints()
    dims = [shape[axis] for axis in chosen] if shape and chosen else [None]
    if y.node.op_type == "ReduceProd" or math.prod(d if isinstance(d, int) else _LONG for d in dims) >= _LONG:
        yield y.node
        yield from _paths(
            y, _ARITHMETIC, lambda value, node: node.op_type in ("Cos", "Sin") or _is_root(value, node)
        )


@integer_products.keeps_float32("Convolution", "GroupConvolution", "MatMul")
def product_of_codes(y: Value, a: Value, b: Value) -> Iterator[Node]:
    if _is_code(b) and _is_code(a):
        assert y.node is not None
        yield y.node
        yield from _paths(
            y,
            _MOVES | {"Add", "Convert", "Subtract"},
            lambda _, node: node.op_type in ("Convert", "Multiply"),
        )


def _is_code(x: Value) -> bool:
    """Whether floats are whole numbers that no scale has been applied to."""
    node = _origin(x, _MOVES | {"Add", "Clamp", "Maximum", "Minimum", "Subtract"}).node
    if node and node.op_type == "Convert":
        return bool(node.inputs[0] and node.inputs[0].type.is_integer)
    return bool(node and node.op_type == "Round")


@positions.keeps_float32("Convert")
def position(y: Value, x: Value) -> Iterator[Node]:
    """As an angle, a coordinate or a result. A mask is none of these, so attention stays in float16."""

    def is_end(value: Value, node: Node) -> bool:
        if node.op_type == "Convert":
            return node.outputs[0].type.is_integer
        return (
            node.op_type in _ROUNDINGS
            or node.op_type in ("Cos", "Log", "Sin", "TopK")
            or (node.outputs[0].is_output and node.op_type in _ARITHMETIC)
        )

    if x.type.is_integer and x.type.bits > 8 and not is_weight(x):
        assert y.node is not None
        yield from [y.node] if y.is_output else []
        yield from _paths(y, _ARITHMETIC | _ROUNDINGS, is_end)
        # The outer product of positions and frequencies.
        yield from _paths(y, _MOVES | {"MatMul", "Multiply"}, lambda _, node: node.op_type in ("Cos", "Sin"))


@constants.keeps_float32("Add", "Clamp", "Maximum")
def tiny_floor(y: Value, *operands: Value) -> Iterator[Node]:
    assert y.node is not None
    floors = [y.node.attributes.get("min"), *map(number_in, operands)]
    if any(floor and 0 < floor < _LEAST_NORMAL for floor in floors):
        yield from _paths(y, _MOVES | {"Minimum"}, _is_root)


@constants.keeps_float32("Divide", "Multiply")
def extreme_factor(y: Value, a: Value, b: Value) -> Iterator[Node]:
    """A huge negative one makes a mask, which works as well when it is clamped."""
    for x, factor in (a, b), (b, a):
        number = number_in(factor)
        if number and (abs(number) < _LEAST_NORMAL / 16 or _GREATEST < number < 1e8) and not is_weight(x):
            assert y.node is not None
            yield y.node


@thresholds.keeps_float32(*_COMPARISONS)
def compared_input(y: Value, a: Value, b: Value) -> Iterator[Node]:
    assert y.node is not None
    for x in (a, b) if a.type.is_float else ():
        if _origin(x, _UNROUNDED).node is None:
            yield from (y.node, *_moves_before(x))


def _moves_before(x: Value) -> list[Node]:
    """Find the layers that bring a value's elements. Searching forwards would cost an input's readers."""
    moves: list[Node] = []
    pending = [x]
    for value in pending:
        node = value.node
        if node and node.op_type in _UNROUNDED and node not in moves and len(moves) < _REACH:
            moves.append(node)
            pending += [v for v in node.inputs[:_REACH] if v and v.fact.type is x.type]
    return moves
