"""onnxruntime's mixtures of experts. Tokens are sorted by expert, so each expert sees only its own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, known_dim
from graphferry_onnx._ops.microsoft_blocked import unpacked_codes

rules = OpRules()

_MS = "com.microsoft."
_INT64, _FLOAT = ElementType.INT64, ElementType.FLOAT
_ACTIVATIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "gelu": lambda op, x: op.Gelu(x, approximate="tanh"),
    "identity": lambda op, x: x,
    "relu": lambda op, x: op.Relu(x),
    "silu": lambda op, x: op.Swish(x),
}


class _Layer(NamedTuple):
    weights: Callable[[int], Value]
    """Gives one expert's, as [outputs, inputs]."""
    bias: Value | None


def _activated(
    op: Builder,
    x: Value,
    linear: Value | None,
    *,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    **others: Any,
) -> Value:
    for name, value in others.items():
        if value:
            raise Unsupported(f"{name}={value!r} is not supported")
    if activation_type in _ACTIVATIONS:
        y = _ACTIVATIONS[activation_type](op, x)
        return op.Mul(y, linear) if linear else y
    if activation_type != "swiglu" or swiglu_fusion not in ((0,) if linear else (0, 1, 2)):
        raise Unsupported(f"{activation_type=} with {swiglu_fusion=} is not supported")
    if swiglu_fusion == 2:
        x, linear = op.many("Split", 2, x, axis=-1, num_outputs=2)
    elif linear is None:  # The first exports of interleaved weights do not say that they are.
        x, linear = (op.Slice(x, [first], [2**31 - 1], [-1], [2]) for first in (0, 1))
    return _swiglu(op, x, linear, activation_alpha, activation_beta, swiglu_limit)


def _swiglu(op: Builder, gate: Value, linear: Value, alpha: float, beta: float, limit: float) -> Value:
    if limit < math.inf:
        gate, linear = op.Min(gate, limit), op.Clip(linear, -limit, limit)
    return op.Mul(op.Swish(gate, alpha=alpha), op.Add(linear, beta) if beta else linear)


def _mixture(
    op: Builder,
    x: Value,
    logits: Value,
    shares: Value | None,
    layers: list[_Layer | None],
    count: int,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    **activation: Any,
) -> Value:
    if not 1 <= k <= count:
        raise InvalidModelError(f"{k=} is not a number of its {count} experts")
    logits = op.Reshape(op.cast(logits, _FLOAT), [-1, count])
    backwards = op.Gather(logits, np.arange(count)[::-1], axis=1)  # Of equals, onnxruntime takes the last.
    chosen = op.Sub(count - 1, op.many("TopK", 2, backwards, [k], axis=1)[1])
    shares = op.Reshape(op.cast(shares, _FLOAT), [-1, count]) if shares else op.Softmax(logits, axis=1)
    shares = op.GatherElements(shares, chosen, axis=1)
    if normalize_routing_weights:
        total = op.ReduceSum(shares, [1])
        shares = op.Div(shares, op.Where(op.Equal(total, 0), 1, total))

    experts = op.Reshape(chosen, [-1])
    flags = op.cast(op.Equal(np.arange(count)[:, None], experts), _INT64)
    running = op.Reshape(op.CumSum(op.Reshape(flags, [-1]), op.constant(0)), op.Shape(flags), allowzero=1)
    places = op.Sub(op.Squeeze(op.GatherElements(running, op.Unsqueeze(experts, [0])), [0]), 1)
    order = op.ScatterElements(places, places, op.Range(0, op.dim(experts, 0), 1))
    sizes, owners = op.ReduceSum(flags, [1], keepdims=0), op.Gather(experts, order)

    def project(rows: Value, layer: _Layer) -> Value:
        parts = op.many("Split", count, rows, sizes)
        y = op.Concat(*(op.Gemm(part, layer.weights(e), transB=1) for e, part in enumerate(parts)), axis=0)
        return op.Add(y, op.Gather(layer.bias, owners)) if layer.bias else y

    first, second, third = layers
    if first is None or second is None:
        raise InvalidModelError("it needs the weights of two layers")
    rows = op.Gather(op.Flatten(x, axis=-1), op.Div(order, k))
    hidden = _activated(op, project(rows, first), third and project(rows, third), **activation)
    results = op.Gather(project(hidden, second), op.Reshape(places, [-1, k]))
    mixed = op.ReduceSum(op.Mul(results, op.Unsqueeze(op.cast(shares, x.type), [2])), [1], keepdims=0)
    return op.Reshape(mixed, op.Shape(x), allowzero=1)


@rules.facts(_MS + "MoE", _MS + "QMoE")
def mixture_facts(x: Value, *_: Value | None) -> Fact:
    return x.fact.without_value()


@rules.decomposes(_MS + "MoE")
def mixture(op: Builder, x: Value, logits: Value, w: Value, *others: Value | None, **settings: Any) -> Value:
    """Mix experts whose layers each have weights and a bias. Older files state transposed shapes."""
    operands, count, width = [w, *others, *[None] * 5][:6], known_dim(w, 0), known_dim(x, -1)

    def layer(k: int) -> _Layer | None:
        weights = operands[2 * k] and op.Reshape(
            operands[2 * k], [0, width, -1] if k == 1 else [0, -1, width]
        )
        return _Layer(lambda e: op.Gather(weights, e), operands[2 * k + 1]) if weights else None

    return _mixture(op, x, logits, None, [layer(k) for k in range(3)], count, **settings)


def _quantized_layer(
    op: Builder, x: Value, packed: Value, scales: Value, bias: Value | None, zeros: Value | None, bits: int
) -> _Layer:
    count, outputs, blocks = (
        known_dim(packed, 0),
        known_dim(scales, 1),
        known_dim(scales, 2) if scales.rank > 2 else 1,
    )
    inputs = known_dim(packed, 1) * known_dim(packed, 2) * 8 // (bits * outputs)
    if inputs % blocks:
        raise Unsupported(f"rows of {inputs} weights do not fall into {blocks} equal blocks")
    codes = unpacked_codes(op, packed, [count, outputs, inputs], bits)
    zeros = zeros and unpacked_codes(op, zeros, [count, outputs, blocks][: zeros.rank], bits)

    def weights(e: int) -> Value:
        def own(stack: Value) -> Value:
            shape = [outputs, blocks, -1] if blocks > 1 else [outputs, -1]
            return op.decompress(op.Reshape(op.Gather(stack, e), shape), x.type)

        middle = own(zeros) if zeros else op.decompress(op.constant(2 ** (bits - 1), codes.type), x.type)
        return op.Reshape(op.Mul(op.Sub(own(codes), middle), own(scales)), [outputs, inputs])

    return _Layer(weights, bias)


@rules.decomposes(_MS + "QMoE")
def quantized_mixture(
    op: Builder,
    x: Value,
    logits: Value,
    w: Value,
    *others: Value | None,
    expert_weight_bits: int = 4,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    block_size: int = 0,  # The scales show it.
    accuracy_level: int = 0,  # It allows less precision, and never asks for it.
    **settings: Any,
) -> Value:
    """Mix quantized experts. Each layer has weights, scales and a bias; zero points and shares follow."""
    if quant_type != "int" or weights_prepacked > 0 or any(others[12:]):
        raise Unsupported("only integer weights, as the CPU provider reads them, are supported")
    operands, layers = [w, *others, *[None] * 12], list[_Layer | None]()
    for k in range(3):
        packed, scales, bias = operands[3 * k : 3 * k + 3]
        bits = settings.pop(f"fc{k + 1}_expert_weight_bits", expert_weight_bits)
        if bits not in (2, 4, 8):
            raise Unsupported(f"weights of {bits} bits are not supported")
        layers.append(
            _quantized_layer(op, x, packed, scales, bias, operands[9 + k], bits)
            if packed and scales
            else None
        )
    if operands[12] is None:  # The CPU provider takes the softmax of the chosen experts alone.
        settings["normalize_routing_weights"] = 1
    return _mixture(op, x, logits, operands[12], layers, known_dim(w, 0), **settings)


@rules.decomposes(_MS + "MoEGroupRouter")
def group_router(
    op: Builder,
    logits: Value,
    bias: Value,
    *,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -10000.0,
) -> list[Value]:
    """The best experts of the best groups get the logarithm of their score."""

    def among_best(values: Value, k: int) -> Value:
        best = op.many("TopK", 2, values, [k], axis=1)[1]
        zeros, ones = (op.Expand(op.constant(fill), op.Shape(v)) for fill, v in ((0.0, values), (1.0, best)))
        return op.Greater(op.ScatterElements(zeros, best, ones, axis=1), 0)

    count = known_dim(bias, 0)
    scores = op.Sigmoid(op.Reshape(op.cast(logits, _FLOAT), [-1, count]))
    biased = op.Add(scores, bias)
    groups = op.Reshape(biased, [-1, n_group, count // n_group])
    strengths = op.many("TopK", 2, groups, [min(group_topk, count // n_group)], axis=2)[0]
    is_active = op.Unsqueeze(among_best(op.ReduceSum(strengths, [2], keepdims=0), topk_group), [2])
    is_chosen = among_best(op.Reshape(op.Where(is_active, groups, -math.inf), [-1, count]), top_k)
    routed = op.Where(is_chosen, op.Log(op.Max(scores, 1e-20)), router_sentinel)
    return [op.cast(routed, logits.type), biased, scores]
