"""The pass that keeps the runtime's int8 rewriting to the patterns that it gets right."""

from collections.abc import Mapping

import numpy as np

from graphferry.graph import Model, Node, Tensor, Value, constant_node, copy_runtime_info
from graphferry.opset import size_of
from graphferry.plugin import PassContext
from graphferry_ir._int8.patterns import (
    CODES,
    IGNORED,
    PLAIN,
    PRODUCTS,
    RULES,
    SCALED,
    SHIFTED,
    SUMS,
    UNIFORM,
    WEIGHT,
    Form,
    is_bias,
    kernel_weights,
    operands_of,
)
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._workarounds._neighbours import CONVOLUTIONS
from graphferry_ir._workarounds.fusions.quantizers import pushed_scales

_SAFE_WEIGHT = 64  # Two products of 255 and this just fit in 16 bits.
_OVERFLOW = (
    "its int8 weights use all 8 bits, on which OpenVINO's kernels can overflow on an x86 CPU without VNNI; "
    "for such a machine convert with -O int8=portable, or quantize to 7 bits (onnxruntime's reduce_range)"
)


def insert_boundaries(model: Model, context: PassContext) -> bool:
    """Follow the scales through a lowered graph, and stop each before a layer that has no rule for it."""
    if not pushed_scales.is_on(context.options):
        return False
    forms: dict[Value, Form] = {}
    boundaries: dict[Value, Value] = {}
    minds_overflow = context.options.get("device") not in ("GPU", "NPU")
    for node in list(model.graph.walk()):
        form = _proven(node, forms)
        if form is SUMS and node.op_type in PRODUCTS and minds_overflow and _can_overflow(node):
            if context.options["int8"] == "portable":
                form = None
            else:
                minds_overflow = False  # One warning is enough.
                context.warn(_OVERFLOW)
        if form is None and _redirect(node, boundaries):  # Those that are there may be enough.
            form = _proven(node, forms)
        if form is None:
            for x, held in zip(operands_of(node), _given(node, forms), strict=True):
                if _needs_boundary(node, x, held) and x not in boundaries:
                    boundaries[x] = _boundary(x)
                    context.count(pushed_scales.name)
            _redirect(node, boundaries)
            form = _scale_of(node, forms)
        forms.update((y, form) for y in node.outputs if y.fact.type and (y.type.is_float or form is WEIGHT))
    for x, bounded in boundaries.items():
        for node in [user for user in x.consumers if user is not bounded.node and _follows(user, forms[x])]:
            _redirect(node, {x: bounded})
    return False


def _needs_boundary(node: Node, x: Value, form: Form) -> bool:
    """Whether a layer that computes in floats must not see an operand as it is.

    A convolution's dequantized weights count. The runtime would fold their zero points wrongly into a
    transposed one, and make a wrong product of a 1x1 one.
    """
    if form is WEIGHT:
        return node.op in CONVOLUTIONS and x.fact.value is None
    return form is not PLAIN


def _follows(node: Node, form: Form) -> bool:
    """Whether a layer that needs no boundary should use the one that another reader has got.

    So x * sigmoid(x) and the like are still recognised, and no quantizer takes in a scale that stays.
    """
    return node.op_type in IGNORED or (node.op_type == "FakeQuantize" and form is SUMS)


def _given(node: Node, forms: Mapping[Value, Form]) -> list[Form]:
    """The forms of a layer's operands. A shift matters only to a quantizer, which would take it in."""
    given = [forms.get(x, PLAIN) for x in operands_of(node)]
    return [PLAIN if form is SHIFTED and node.op_type != "FakeQuantize" else form for form in given]


def _proven(node: Node, forms: Mapping[Value, Form]) -> Form | None:
    """The form of a layer's results, if it may read its operands as they are."""
    operands, given = operands_of(node), _given(node, forms)
    if all(form is WEIGHT for form in given):
        return WEIGHT
    if node.op_type in IGNORED:
        return PLAIN
    if {*given} <= {PLAIN, WEIGHT} or any(x.fact.shape is None for x in (*operands, *node.outputs)):
        return None
    rule = RULES.get(node.op_type)
    return rule(node, given) if rule else None


def _scale_of(node: Node, forms: Mapping[Value, Form]) -> Form:
    """The form of the results of a layer that reads plain floats."""
    op_type, operands, given = node.op_type, operands_of(node), _given(node, forms)
    if op_type == "FakeQuantize":
        return CODES
    if op_type in ("Divide", "Multiply") and WEIGHT in given:
        is_positive = (number_in(operands[given.index(WEIGHT)]) or 0) > 0
        return UNIFORM if is_positive and (op_type == "Multiply" or given[1] is WEIGHT) else SCALED
    if op_type == "Add" and WEIGHT in given:
        return PLAIN if is_bias(*operands) or size_of(operands[given.index(WEIGHT)].shape) == 1 else SHIFTED
    if op_type == "Convert":
        return SCALED if operands[0].type.bits <= 8 else PLAIN
    is_affine = op_type in ("BatchNormInference", "Negative") or (op_type == "Subtract" and WEIGHT in given)
    return SCALED if is_affine else PLAIN


def _can_overflow(product: Node) -> bool:
    """Without VNNI, a kernel adds pairs of products in 16 bits. A depthwise one has no pairs."""
    codes = kernel_weights(product)
    if codes is None or (product.op_type == "GroupConvolution" and codes.shape[1] == 1):
        return False
    return any(piece.max() > _SAFE_WEIGHT or piece.min() < -_SAFE_WEIGHT for piece in codes.pieces())


def _boundary(x: Value) -> Value:
    """x to the power of 1, which the rewriting does not cross, and which is then fused into a neighbour."""
    graph, producer = x.graph, x.node
    assert graph is not None
    assert producer is not None
    one = constant_node(Tensor.of(np.ones((), x.type.dtype)))
    attributes = {"auto_broadcast": "numpy"}
    power = Node("Power", [x, one.outputs[0]], attributes, domain="ir", name=f"{producer.name}/boundary")
    following = graph.after(producer)
    for node in one, power:
        graph.insert(node, following)
    power.outputs[0].fact = x.fact.without_value()
    copy_runtime_info(producer, power)
    return power.outputs[0]


def _redirect(node: Node, boundaries: Mapping[Value, Value]) -> bool:
    """Make a layer read its operands behind their boundaries, and say whether any has one."""
    if is_bounded := any(x in boundaries for x in node.inputs):
        node.set_inputs([x and boundaries.get(x, x) for x in node.inputs])
    return is_bounded
