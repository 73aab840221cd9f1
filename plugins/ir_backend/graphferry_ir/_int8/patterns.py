"""The patterns in which the runtime's int8 rewriting is known to be right.

That rewriting starts once a model has a FakeQuantize. It takes each constant factor for a scale, and pushes
it through the layers that follow. A rule here says that a layer may be given such operands, by returning
what its result is then. None means that it may not, and so does the lack of a rule.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphferry.graph import ElementType, Node, Tensor, Value
from graphferry.rewrite import Pattern
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._workarounds._neighbours import coming_from, ir_ops


class Form(enum.Enum):
    """How the rewriting sees a value."""

    PLAIN = "floats with no scale to push"
    WEIGHT = "a constant, or what is computed from constants"
    SHIFTED = "floats plus a constant that is not one number"
    CODES = "8-bit codes with one scale and one zero point"
    SUMS = "the sums of an int8 kernel, with a scale for each channel"
    UNIFORM = "floats with one positive scale"
    SCALED = "floats with any other scale"


Rule: TypeAlias = Callable[[Node, Sequence[Form]], Form | None]
RULES: dict[str, Rule] = {}
IGNORED = frozenset(
    """Abs Cos Elu Erf Exp Gelu HSigmoid HSwish HardSigmoid Log Mish Power Round ShapeOf Sigmoid
    Sin SoftMax SoftPlus Sqrt Swish Tanh""".split()
)
"""The rewriting leaves these alone, whatever they read."""

PRODUCTS = frozenset("Convolution ConvolutionBackpropData GroupConvolution MatMul".split())

_MOVEMENTS = "MaxPool Reshape Squeeze Transpose Unsqueeze VariadicSplit"
FROM_QUANTIZER = coming_from(["ir.FakeQuantize"], ir_ops(f"{_MOVEMENTS} Convert Interpolate"))
"""Every value whose form can be CODES."""

PLAIN, WEIGHT, SHIFTED, CODES, SUMS, UNIFORM, SCALED = Form
_SIGNED_WEIGHTS = Pattern(
    lambda p, codes, scale: p.through(
        ["ir.Convert", "ir.Reshape"], p.ir.Multiply(p.ir.Convert(codes, ...), scale, ...)
    )
)


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def kernel_weights(node: Node) -> Tensor | None:
    """The codes of a product's weights, if they are int8 with no zero point and a scale for each output."""
    weights = node.inputs[1]
    match = weights and _SIGNED_WEIGHTS.match(weights)
    if not weights or not match:
        return None
    codes, scales = match.bindings["codes"].fact.value, match.bindings["scale"].fact.value
    if not codes or not scales or codes.type is not ElementType.INT8:
        return None
    if node.op_type == "MatMul":
        axis = 0 if node.attributes["transpose_b"] else 1
        if len(codes.shape) != 2 or codes.shape != weights.shape:
            return None
    else:
        axis = int(node.op_type == "ConvolutionBackpropData")
        if len(codes.shape) != weights.rank - (node.op_type == "GroupConvolution"):
            return None
    for_each_output = tuple(size if k == axis else 1 for k, size in enumerate(codes.shape))
    return codes if scales.size == 1 or scales.shape == for_each_output else None


@_rule("Convolution GroupConvolution")
def convolution(node: Node, forms: Sequence[Form]) -> Form | None:
    """Grouped volumes are wrong in int8.

    With AVX-512, so are groups that read a single channel, unless the layer is depthwise, and a dilated
    window that has no middle on a narrow image.
    """
    x, w = operands_of(node)
    if forms[0] is not CODES or not kernel_weights(node):
        return None
    width, step, pad = w.shape[-1], node.attributes["dilations"][-1], node.attributes["pads_begin"][-1]
    if x.rank > 3 and step > 1 and (width == 1 or width % 2 == 0 or pad % step):
        return None
    if node.op_type == "Convolution":
        return SUMS if w.shape[1] != 1 else None
    return SUMS if x.rank < 5 and (w.shape[2] != 1 or w.shape[1] == 1) else None


@_rule("ConvolutionBackpropData")
def transposed_convolution(node: Node, forms: Sequence[Form]) -> Form | None:
    """Signed codes are wrong in int8. With AVX-512, so are windows that leave gaps in the result."""
    x, w = operands_of(node)
    if forms[0] is not CODES or not kernel_weights(node) or _range_of(x)[0] != 0:
        return None
    strides, dilations = node.attributes["strides"], node.attributes["dilations"]
    is_short = any(size < stride for size, stride in zip(w.shape[2:], strides, strict=True))
    return None if is_short or max(dilations) > 1 else SUMS


@_rule("MatMul")
def product(node: Node, forms: Sequence[Form]) -> Form | None:
    """Two activations are multiplied in floats. With a zero point on the second, the runtime sees to that."""
    a, b = operands_of(node)
    if min(a.rank, b.rank) < 2 or node.attributes["transpose_a"]:
        return None
    if forms[0] is CODES and kernel_weights(node):
        return SUMS
    if forms[1] is CODES and forms[0] is not WEIGHT and _has_zero_point(b):
        return PLAIN if forms[0] in (CODES, PLAIN) else None
    return PLAIN if {*forms} <= {PLAIN, UNIFORM} else None


@_rule("FakeQuantize")
def quantizer(node: Node, forms: Sequence[Form]) -> Form | None:
    if forms[0] is CODES:
        return CODES if _is_kept(node, operands_of(node)[0]) else None
    return None if forms[0] in (SCALED, SHIFTED) else CODES


@_rule("Add")
def sum_(node: Node, forms: Sequence[Form]) -> Form | None:
    a, b = operands_of(node)
    if forms == [SUMS, WEIGHT] and is_bias(a, b):
        return SUMS
    if forms[0] in (SCALED, UNIFORM) and forms[1] is WEIGHT and a.shape == node.outputs[0].shape:
        return SCALED
    if {*forms} <= {CODES, PLAIN, WEIGHT} and _is_quantized(node):
        shapes = {x.shape for x, form in zip((a, b), forms, strict=True) if form is not WEIGHT}
        return UNIFORM if shapes == {node.outputs[0].shape} else None
    return None


@_rule("Multiply")
def gate(node: Node, forms: Sequence[Form]) -> Form | None:
    if forms == [CODES, CODES] and _is_quantized(node):
        return UNIFORM
    return UNIFORM if {*forms} == {UNIFORM, PLAIN} else change_of_scale(node, forms)


@_rule("Divide")
def change_of_scale(node: Node, forms: Sequence[Form]) -> Form | None:
    """One positive factor between two quantizers, which the runtime takes into their limits."""
    if {*forms} != {CODES, WEIGHT} or (node.op_type == "Divide" and forms[0] is WEIGHT):
        return None
    codes, factor = (operands_of(node)[forms.index(form)] for form in (CODES, WEIGHT))
    if (number := number_in(factor) or 0) <= 0 or codes.shape != node.outputs[0].shape:
        return None
    scale = 1 / number if node.op_type == "Divide" else number
    return (
        UNIFORM if _is_quantized(node) and all(_is_kept(q, codes, scale) for q in _quantizers(node)) else None
    )


@_rule("ReLU")
def rectifier(node: Node, forms: Sequence[Form]) -> Form | None:
    return SUMS if forms == [SUMS] and _is_quantized(node) else None


@_rule("Convert")
def change_of_float_type(node: Node, forms: Sequence[Form]) -> Form | None:
    """The device computes halves as float32, and drops the layer."""
    return forms[0] if operands_of(node)[0].type.is_float and node.outputs[0].type.is_float else None


@_rule(_MOVEMENTS)
def movement(node: Node, forms: Sequence[Form]) -> Form | None:
    return CODES if forms[0] is CODES and all(y.fact.shape for y in node.outputs) else None


@_rule("Interpolate")
def repetition(node: Node, forms: Sequence[Form]) -> Form | None:
    return CODES if forms[0] is CODES and node.attributes["mode"] == "nearest" else None


@_rule("Concat")
def join(node: Node, forms: Sequence[Form]) -> Form | None:
    is_along_channels = node.outputs[0].rank == 4 and node.attributes["axis"] in (1, -3)
    if {*forms} != {CODES} or not is_along_channels or not _is_quantized(node):
        return None
    return SUMS if all(_is_kept(q, x) for q in _quantizers(node) for x in operands_of(node)) else None


def operands_of(node: Node) -> list[Value]:
    return [x for x in node.inputs if x]


def _is_quantized(node: Node) -> bool:
    """Whether its result goes only to quantizers, which take in its scale."""
    y = node.outputs[0]
    return not y.is_output and all(user.op_type in ("FakeQuantize", "ShapeOf") for user in y.consumers)


def _quantizers(node: Node) -> list[Node]:
    return [user for user in node.outputs[0].consumers if user.op_type == "FakeQuantize"]


def is_bias(sums: Value, bias: Value) -> bool:
    """Whether a constant has one number for each channel of a product whose result nothing else reads."""
    shape, product = bias.fact.static_shape, sums.node
    if not product or product.op_type not in PRODUCTS or shape is None or sums.fact.shape is None:
        return False
    if sums.is_output or sum(user.op_type != "ShapeOf" for user in sums.consumers) > 1:
        return False
    if len(shape) > sums.rank or len(operands_of(product)[1].fact.shape or ()) < 2:
        return False
    axis = -1 if product.op_type == "MatMul" else 1
    return math.prod(shape) == ((1,) * sums.rank + shape)[-sums.rank :][axis] == sums.shape[axis]


def _range_of(codes: Value) -> tuple[float, float]:
    """The numbers that the least and the greatest code stand for."""
    while codes.node and codes.node.op_type != "FakeQuantize":
        codes = operands_of(codes.node)[0]
    assert codes.node is not None
    low, high = (number_in(limit) or 0 for limit in codes.node.inputs[3:])
    return low, high


def _has_zero_point(codes: Value) -> bool:
    """Whether int8 could not hold these codes without one."""
    low, high = _range_of(codes)
    return abs(255 * low / (high - low) + 128) > 0.9


def _is_kept(quantizer: Node, codes: Value, factor: float = 1) -> bool:
    """Whether a quantizer keeps its effect, if any. One with nearly the range of its operand is dropped."""
    low, high = (factor * limit for limit in _range_of(codes))
    gaps = [abs((number_in(a) or 0) - b) for a, b in zip(quantizer.inputs[1:3], (low, high), strict=True)]
    return not 1e-3 < max(gaps) * 255 / (high - low) < 2
