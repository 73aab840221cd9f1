"""Recurrent layers with the default activations. Other forms decompose into loops."""

from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target, known_dim
from graphferry_ir._workarounds.kernels._inline import fixed_state

lowers = Lowerings()

_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


def _sequence(
    ir: Target,
    x: Value,
    initial: list[Value | None],
    lengths: Value | None,
    weights: tuple[Value, Value, Value],
    *,
    direction: str,
    layout: int,
    activations: tuple[str, ...] = (),
    hidden_size: int | None = None,
    **rest: Any,
) -> list[Value]:
    """IR's sequences have the batch first in every operand, and the direction second."""
    op, kind = ir.op, ir.node.op_type
    names = [name.lower() for name in activations]
    if rest.keys() - {"linear_before_reset"} or names not in ([], _ACTIVATIONS[kind], _ACTIVATIONS[kind] * 2):
        raise Unsupported("IR's sequences are used only with the default activations and no clip")
    if direction not in ("forward", "reverse", "bidirectional"):
        raise Unsupported(f"{direction=} is not supported")
    if lengths:
        raise Unsupported("IR's sequences are used only for sequences of one length")
    directions, hidden = known_dim(weights[1], 0), known_dim(weights[1], 2)

    def batch_first(value: Value) -> Value:
        return value if layout else op.Transpose(value, perm=(1, 0, 2))

    x, initial = batch_first(x), [state and batch_first(state) for state in initial]
    for state in filter(None, initial):
        if state.fact.static_shape and x.shape[0] != state.shape[0] and fixed_state.applies(ir):
            x = op.Reshape(x, [known_dim(state, 0), 0, 0])
    batch, steps, _ = x.shape
    zeros = op.Expand(op.constant(0, x.type), [op.dim(x, 0), directions, hidden])
    facts = [Fact(x.type, (batch, directions, steps, hidden))]
    y, *states = ir.many(
        f"{kind}Sequence",
        facts + [Fact(x.type, (batch, directions, hidden))] * len(initial),
        x,
        *(state or zeros for state in initial),
        _full_lengths(ir, x),
        *weights,
        direction=direction,
        hidden_size=hidden,
        activations=_ACTIVATIONS[kind],
        activations_alpha=[],
        activations_beta=[],
        clip=0,
        **rest,
    )
    return [op.Transpose(y, perm=(0, 2, 1, 3) if layout else (2, 1, 0, 3)), *map(batch_first, states)]


def _full_lengths(ir: Target, x: Value) -> Value:
    """The runtime keeps its fast kernel only if it sees this very pattern, or a constant."""
    if x.fact.static_shape:
        return ir.op.Expand(ir.op.dim(x, 1), [known_dim(x, 0)])
    shape = ir.ShapeOf(x, output_type="i64", out=ElementType.INT64)
    batch, steps = (ir.Gather(shape, [axis], 0, batch_dims=0) for axis in (0, 1))
    return ir.Broadcast(steps, batch, mode="numpy")


def _biases(ir: Target, r: Value, b: Value | None) -> tuple[Value, ...]:
    """Those of the input and those of the state."""
    if b is None:
        return (ir.op.Expand(ir.op.constant(0, r.type), ir.op.Shape(r, end=2)),) * 2
    rows = known_dim(r, 1)
    return tuple(ir.op.Slice(b, [start], [start + rows], [1]) for start in (0, rows))


@lowers("LSTM")
def lstm(
    ir: Target,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    *,
    input_forget: int,
    **attributes: Any,
) -> list[Value]:
    if input_forget:
        raise Unsupported("IR's LSTM cannot couple its gates")
    op, size = ir.op, known_dim(r, 2)

    def reordered(gates: Value) -> Value:
        """From ONNX's input, output, forget, cell to IR's forget, input, cell, output."""
        return op.Concat(*(op.Slice(gates, [k * size], [(k + 1) * size], [1]) for k in (2, 0, 3, 1)), axis=1)

    w, r, b = map(reordered, (w, r, op.Add(*_biases(ir, r, b))))
    return _sequence(ir, x, [h, c], lengths, (w, r, b), **attributes)


@lowers("GRU")
def gru(
    ir: Target,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    linear_before_reset: int,
    **attributes: Any,
) -> list[Value]:
    op, size, biases = ir.op, known_dim(r, 2), _biases(ir, r, b)
    b = op.Add(*biases)
    if linear_before_reset:  # The reset gate comes between the last two biases, so they stay apart.
        apart = [op.Slice(bias, [2 * size], [3 * size], [1]) for bias in biases]
        b = op.Concat(op.Slice(b, [0], [2 * size], [1]), *apart, axis=1)
    attributes["linear_before_reset"] = bool(linear_before_reset)
    return _sequence(ir, x, [h], lengths, (w, r, b), **attributes)


@lowers("RNN")
def rnn(
    ir: Target,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    return _sequence(ir, x, [h], lengths, (w, r, ir.op.Add(*_biases(ir, r, b))), **attributes)
