"""Ops that older releases compute wrongly, or cannot compile."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._integers import outgrows_floats
from graphferry_ir._lowerings._numbers import number_in
from graphferry_ir._lowerings.movement import slice_
from graphferry_ir._releases import release_of
from graphferry_ir._workarounds._neighbours import is_weight
from graphferry_ir._workarounds._workaround import Workaround, with_fusion_barrier

lowers = Lowerings()

far_end = Workaround(
    "slice-end-taken-as-size",
    "A `Slice` of a dynamic axis sets memory aside for as many elements as its end allows.",
    only_on="2022.3",
    fixed_in="2023.3",
)
dynamic_transform = Workaround(
    "dynamic-fourier-transform",
    "Fourier transforms of dynamic shapes do not compile.",
    only_on="2022.3",
    fixed_in="2023.3",
)
fed_weights = Workaround(
    "recurrent-weights-not-constant",
    "A recurrent layer does not load unless its weights are constants.",
    only_on="2022.3",
    fixed_in="2023.3",
)
rounded_choice = Workaround(
    "where-rounds-integers",
    "`Where` rounds integers to float32 whatever its condition. It is worked round only with `--openvino`.",
    only_on="2023.3, 2024.6, 2025.4",
    fixed_in="2026.5",
)
exact_mask = Workaround(
    "attention-mask-not-broadcast",
    "Attention fails unless its mask has a row for each query and a column for each key.",
    only_on="2023.3",
    fixed_in="2024.6",
)

_FAR, _END = 10**9, 2**63 - 1  # TensorFlow's exporter writes the first for "to the end".


@lowers("Slice")
@far_end.lowering
def slice_to_the_end(
    ir: Target, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    """The release knows only the greatest int64 for no end at all."""
    known = ends.ints() or ()
    if not any(_FAR <= end < _END for end in known) or x.fact.static_shape:
        return None
    starts, steps = ir.op.cast(starts, ElementType.INT64), steps and ir.op.cast(steps, ElementType.INT64)
    return slice_(ir, x, starts, ir.op.dims([_END if end >= _FAR else end for end in known]), axes, steps)


@lowers("DFT")
def transform_by_products(
    ir: Target, x: Value, *others: Value | None, **attributes: Any
) -> Sequence[Value | None]:
    """The decomposition is large, so it is not built just to be discarded."""
    is_static = x.fact.static_shape and ir.node.outputs[0].fact.static_shape
    if is_static or not dynamic_transform.applies(ir):
        raise Unsupported
    return ir.decomposed()


@lowers("graphferry.DotProductAttention")
def attend_by_products(
    ir: Target, q: Value, k: Value, v: Value, bias: Value | None = None, **attributes: Any
) -> Sequence[Value | None]:
    if not bias or bias.shape[-2:] == (q.shape[2], k.shape[2]) or not exact_mask.applies(ir):
        raise Unsupported
    return ir.decomposed()


@lowers("GRU", "LSTM", "RNN")
def recur_by_loop(ir: Target, x: Value, *operands: Value | None, **attributes: Any) -> Sequence[Value | None]:
    if all(is_weight(w) for w in operands[:3] if w) or not fed_weights.applies(ir):
        raise Unsupported
    return ir.decomposed()


@lowers("Where")
@rounded_choice.lowering
def choose_by_products(ir: Target, condition: Value, a: Value, b: Value) -> Value | None:
    """Such integers are rare and the op is not, so a file for the newest release does not pay for this."""
    if release_of(ir.options) not in rounded_choice.only_on or not (a.fact.type and outgrows_floats(a, b)):
        return None
    if all(number is not None and abs(number) <= 2**24 for number in map(number_in, (a, b))):
        return None
    op = ir.op
    flags = with_fusion_barrier(ir, op.cast(condition, a.type))
    return op.Add(op.Mul(a, flags), op.Mul(b, op.Sub(1, flags)))
