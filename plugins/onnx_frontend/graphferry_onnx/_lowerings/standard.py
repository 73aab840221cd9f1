"""Keeps each node that some allowed opset can spell. Others are rewritten, or left to decompose.

A node that is kept has the domain "onnx", and its whole op name as its type. The writer chooses the opset.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Lowerings, Target, normal_axis
from graphferry_onnx._write.forms import Form, form_at
from graphferry_onnx._write.opsets import allowed_opsets
from graphferry_onnx._write.schemas import port_at, schema_of, type_bit, versions_of

lowers = Lowerings()

_T = ElementType
Results = Value | Sequence[Value | None]
_WIDTH_MATTERS = ("BitCast", "Cast", "Quantize", "Dequantize", "DynamicQuantize", "QLinear", "Pack", "Unpack")
_SIGN_IS_NOTHING = frozenset(
    "Add BitwiseAnd BitwiseOr BitwiseXor CumSum Equal Mul Pad Sub Trilu Where".split()
)
_NO_DIVISION = frozenset("ArgMax ArgMin Clip MaxPool PRelu ReduceMax ReduceMin Relu TopK Trilu".split())


def _keep(onnx: Target) -> Sequence[Value]:
    node = onnx.node
    results = onnx.many(node.op, [value.fact for value in node.outputs], *node.inputs)
    kept = results[0].node
    assert kept is not None
    kept.name, kept.attributes, kept.captures = node.name, node.attributes, node.captures
    return results


def _best_form(onnx: Target) -> Form:
    """The node in the newest opset in which onnxruntime runs it, or else in the newest that is valid."""
    node, valid, reasons = onnx.node, [], []
    allowed = allowed_opsets(node.domain, onnx.options["opset"])
    for opset in (
        allowed[-1],
        *(since - 1 for since in reversed(versions_of(node.op)) if since - 1 in allowed),
    ):
        try:
            valid.append(form := form_at(node, node.op, opset))
            if form.runs:
                return form
        except Unsupported as reason:
            reasons.append(reason)
    if not valid:
        raise reasons[0]
    return valid[0]


@lowers("*", "ai.onnx.ml.*", "ai.onnx.preview.*", "ai.onnx.preview.training.*")
def standard(onnx: Target, *_: Value | None, **attributes: Any) -> Results:
    """Keep a valid node. Where onnxruntime has no kernel for it, prefer a form for which it has."""
    node = onnx.node
    if not versions_of(node.op):
        raise Unsupported("ONNX has no such op")
    try:
        form = _best_form(onnx)
    except Unsupported:
        if widened := _widened(onnx):
            return widened
        raise
    if not form.runs:
        if widened := _widened(onnx):
            return widened
        if form.schema and not form.schema.outputs[0].runs:  # For no type at all.
            try:
                return onnx.decomposed()
            except Unsupported:
                pass
        type = (node.inputs[0] if node.inputs and node.inputs[0] else node.outputs[0]).fact.type
        onnx.op.warn(f"onnxruntime's CPU provider may have no kernel for it on {type or 'these types'}")
    return _keep(onnx)


def _widened(onnx: Target) -> list[Value] | None:
    """The node between casts, if its own types are invalid or are integers that lack a kernel."""
    node, op = onnx.node, onnx.op
    schema = schema_of(node.op, allowed_opsets(node.domain, onnx.options["opset"])[-1])
    if schema is None or node.subgraphs or node.op_type.startswith(_WIDTH_MATTERS) or "Integer" in node.op:
        return None
    operands = []
    for k, value in enumerate(node.inputs):
        port = port_at(schema.inputs, k)
        if value and port and value.fact.kind == "tensor" and value.fact.type:
            wanted = port.valid if value.type.is_float else port.runs or port.valid
            if not wanted & type_bit(value.fact):
                type = next((type for type in _wider(node, value.type) if wanted >> type & 1), None)
                if type is None:
                    return None
                value = op.Cast(value, to=type)
        operands.append(value)
    if operands == list(node.inputs):
        return None
    results = op.many(node.op, len(node.outputs), *operands, **node.attributes)
    return [op.cast(new, old.type) for new, old in zip(results, node.outputs, strict=True)]


def _wider(node: Node, type: ElementType) -> list[ElementType]:
    """The types in which an op gives the same results as in `type`, narrowest first."""
    if type.is_float:
        return [_T.FLOAT] if type.bits < 32 else []
    if not type.is_integer and type is not _T.BOOL:
        return []
    found = [wide for wide in (_T.UINT8, _T.INT32, _T.INT64) if _holds(wide, type)]
    if type is _T.UINT64 and node.op in _SIGN_IS_NOTHING:
        found.append(_T.INT64)
    if type.is_unsigned:
        found.append(_T.UINT64)
    if node.op in _NO_DIVISION and type.bits <= 32:
        found += [_T.FLOAT, _T.DOUBLE][type.bits > 16 :]
    return found


def _holds(wide: ElementType, type: ElementType) -> bool:
    return type is _T.BOOL or (type.bits < wide.bits and (type.is_unsigned or not wide.is_unsigned))


@lowers("com.microsoft.*")
def fused(onnx: Target, *_: Value | None, **attributes: Any) -> Results:
    """Keep one of onnxruntime's own ops."""
    if onnx.node.op_type == "SimplifiedLayerNormalization":  # It knows that one only in the standard domain.
        raise Unsupported
    return _keep(onnx)


def _or_else(onnx: Target) -> Results | None:
    """What `standard` makes of the node, or None if the opset that was asked for cannot spell it."""
    try:
        return standard(onnx)
    except Unsupported:
        return None


@lowers("CastLike")
def cast_like(onnx: Target, x: Value, like: Value, **attributes: Any) -> Results:
    """A Cast does not keep the second operand alive."""
    return onnx.decomposed() if like.fact.type else standard(onnx)


@lowers("GreaterOrEqual", "LessOrEqual")
def or_equal(onnx: Target, a: Value, b: Value) -> Results:
    op = onnx.op
    return _or_else(onnx) or op.Or(op.call(onnx.node.op.removesuffix("OrEqual"), a, b), op.Equal(a, b))


@lowers("Max", "Min")
def extreme(onnx: Target, first: Value, *rest: Value) -> Results:
    """Before opset 12 these take no integers."""
    if not first.fact.type or first.type.is_float or not 0 < onnx.options["opset"] < 12:
        return standard(onnx)
    op = onnx.op
    for other in rest:
        first = op.Where(op.call("Greater" if onnx.node.op == "Max" else "Less", first, other), first, other)
    return first


@lowers("Shape")
def shape(onnx: Target, x: Value, *, start: int, end: int | None) -> Results:
    return _or_else(onnx) or onnx.op.Slice(onnx.op.Shape(x), [start], [2**31 - 1 if end is None else end])


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax(onnx: Target, x: Value, *, axis: int) -> Results:
    """Before opset 13 only the last axis can be taken alone."""
    if kept := _or_else(onnx):
        return kept
    op, perm, axis = onnx.op, list(range(x.rank)), normal_axis(axis, x.rank)
    if axis == perm[-1]:
        raise Unsupported
    perm[axis], perm[-1] = perm[-1], axis
    return op.Transpose(op.call(onnx.node.op, op.Transpose(x, perm=perm), axis=-1), perm=perm)


@lowers("Split")
def split(
    onnx: Target, x: Value, sizes: Value | None = None, *, axis: int, num_outputs: int | None
) -> Results:
    """Before opset 18, parts that may be uneven need their sizes."""
    op, count = onnx.op, len(onnx.node.outputs)
    if kept := _or_else(onnx):
        return kept
    if sizes:
        return standard(onnx)
    length = op.dim(x, axis)
    part = op.Div(op.Add(length, count - 1), count)
    return op.many(
        "Split", count, x, [*[part] * (count - 1), op.Sub(length, op.Mul(part, count - 1))], axis=axis
    )


@lowers("Resize")
def resize(onnx: Target, x: Value, *rest: Value | None, **attributes: Any) -> Results:
    """Opsets 11 and 12 need empty tensors in the place of an omitted region and of omitted scales."""
    roi, scales, sizes = (*rest, None, None, None)[:3]
    if onnx.options["opset"] not in (11, 12) or (roi and scales):
        return standard(onnx)
    op = onnx.op
    nothing = op.constant(np.empty(0, np.float32))
    return op.Resize(x, roi or nothing, scales or nothing, sizes, **attributes)
