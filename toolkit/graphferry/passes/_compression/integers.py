"""Stores weights as 8-bit or 4-bit integers, each behind a standard DequantizeLinear.

The codes, scales and zero points are postponed constants, which are computed while they are written.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from graphferry.graph import Array, ElementType, FileRange, Graph, Model, Node, Tensor, Value
from graphferry.opset import Builder
from graphferry.passes._compression.balance import MAX_FACTOR, Balance
from graphferry.passes._compression.formats import (
    Format,
    channel_length,
    choose_formats,
    is_worthwhile,
    named,
)
from graphferry.passes._compression.magnitudes import judge
from graphferry.passes._compression.precision import mark_precise
from graphferry.passes._compression.streaming import Quantization, Workspace
from graphferry.passes._compression.weights import Weight, expose_products, find_weights
from graphferry.passes._fold import simplify
from graphferry.rewrite._context import CompressedWeight, PassContext

_CODES = {4: ElementType.UINT4, 8: ElementType.UINT8}
_NAMES_SHOWN = 3


class _Scales(NamedTuple):
    """A type for scales, and the largest magnitudes of the weights that it serves."""

    type: ElementType
    floor: float
    ceiling: float


_HALF = _Scales(ElementType.FLOAT16, 2.0**-10, 2.0**11)
_SCALES = {
    ElementType.FLOAT: (_HALF, _Scales(ElementType.FLOAT, 2.0**-96, 2.0**96)),
    ElementType.FLOAT16: (_HALF._replace(floor=0),),
    ElementType.BFLOAT16: (_Scales(ElementType.BFLOAT16, 2.0**-96, 2.0**96),),
}


def quantize_weights(model: Model, context: PassContext) -> bool:
    """Replace each weight that can be rounded safely by DequantizeLinear(codes, scales, zero points)."""
    if expose_products(model.graph, context.ops):
        simplify(model.graph, context.ops)
    mark_precise(model.graph)
    weights = find_weights(model.graph)
    kept, wide = named(weights, "keep_float", context), named(weights, "keep_int8", context)
    scales = _choose_scales([w for w in weights if w not in kept and is_worthwhile(w)], context)
    formats = choose_formats(list(scales), wide, context)
    balance = Balance(formats if context.options["balance"] else ())
    done, total = 0, sum(weight.tensor.nbytes for weight in formats)
    for readers in balance.apply():
        context.count("balance-channels")
        context.progress("compressing", done := done + sum(w.tensor.nbytes for w in readers), total)
    workspace = Workspace()
    for weight, format in formats.items():
        parts = _quantize(weight, balance, format, scales[weight], workspace, context)
        for value in weight.values if balance.changes(weight) else ():
            value.names = ()  # It will not hold what the source's tensor of that name does.
        _replace(weight, format, parts, context)
        if (factors := balance.of_inputs(weight)) is not None:
            for lookup in (use.node for use in weight.uses if use.kind == "table"):
                _divide_rows(lookup, factors, context)
    if not formats:
        context.warn("no weight was compressed: the model has no large float matrix that may be rounded")
    return True


def _choose_scales(weights: list[Weight], context: PassContext) -> dict[Weight, _Scales]:
    """The type of the scales of each weight that can be rounded. The others are noted, with the reason."""
    chosen: dict[Weight, _Scales] = {}
    left: dict[str, list[str]] = {}
    for weight in weights:
        if weight.is_precise:
            left.setdefault("a shape, a comparison or a sine depends on them", []).append(weight.name)
            continue
        seen = judge(weight.tensor, _HALF.floor, thorough=context.thorough)
        fitting = [
            s for s in _SCALES[weight.tensor.type] if s.floor <= seen.peak <= s.ceiling or not seen.peak
        ]
        if seen.is_finite and fitting:
            chosen[weight] = fitting[0]
        else:
            reason = "their magnitudes are extreme" if seen.is_finite else "they hold NaN or infinity"
            left.setdefault(reason, []).append(weight.name)
    for reason, names in left.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        context.note(
            f"These weights stay as they are, since {reason}: {', '.join(names[:_NAMES_SHOWN])}{more}."
        )
    return chosen


def _quantize(
    weight: Weight,
    balance: Balance,
    format: Format,
    scales: _Scales,
    workspace: Workspace,
    context: PassContext,
) -> list[Tensor]:
    """The lazy codes, scales and zero points of a weight, once it is balanced."""
    tensor, factors = balance.scaled(weight), balance.of_inputs(weight)
    layer, size = weight.uses[-1].node.name, weight.tensor.nbytes
    record = CompressedWeight(weight.name, layer, f"int{format.bits}", format.group, size, 0)
    inner = 1 if weight.is_used_as("convolution") else math.prod(tensor.shape[weight.axis + 1 :])
    group = format.group or channel_length(weight)
    blocks = _reshaped(tensor, (tensor.size // group // inner, group, inner), context)
    limit, on_error = scales.ceiling * MAX_FACTOR, functools.partial(setattr, record, "error")
    # A factor is the root of its channel's estimated size, so the inputs still stand out by as much again.
    importance = None if factors is None or format.bits == 8 else np.square(factors)
    parts = Quantization(
        blocks, _CODES[format.bits], scales.type, limit, on_error, workspace, importance
    ).tensors()
    record.nbytes = sum(part.nbytes for part in parts)
    context.weights.append(record)
    context.count(f"compress-to-{record.format}")
    return parts


def _reshaped(tensor: Tensor, shape: tuple[int, ...], context: PassContext) -> Tensor:
    if isinstance(tensor.storage, FileRange):
        return Tensor(tensor.type, shape, tensor.storage)
    result = Builder(Graph(), context.ops).Reshape(tensor, shape).fact.value
    assert result is not None
    return result


def _replace(weight: Weight, format: Format, parts: list[Tensor], context: PassContext) -> None:
    """Give each graph that holds the weight one DequantizeLinear, which all its uses share."""
    shape, axis, group = weight.tensor.shape, weight.axis, format.group or channel_length(weight)
    if not format.group and (len(shape) == 2 or weight.is_used_as("convolution")):
        grid, attributes = [shape[1 - axis]], {"axis": 1 - axis}
    else:
        grid = [*shape[:axis], shape[axis] // group, *shape[axis + 1 :]]
        attributes = {"axis": axis, "block_size": group}
    shared: dict[tuple[Graph, ElementType], Value] = {}
    for value, is_transposed in weight.values.items():
        assert value.node is not None
        value.node.name = value.node.name or weight.name
        op = context.builder(value.node)
        if (op.graph, value.type) not in shared:
            stored = map(op.Reshape, parts, (shape, grid, grid))
            type = None if value.type is parts[1].type else value.type
            shared[op.graph, value.type] = op.DequantizeLinear(*stored, output_dtype=type, **attributes)
        result = shared[op.graph, value.type]
        op.commit([op.Transpose(result, perm=(1, 0)) if is_transposed else result])


def _divide_rows(lookup: Node, factors: Array, context: PassContext) -> None:
    """Undo, on the rows that are looked up, the factors that a table was given for its product's sake."""
    op = context.builder(lookup)
    op.commit([op.Mul(op.Gather(*lookup.inputs, axis=0), 1 / factors)])
