"""Recurrent cells and sequences. IR has the batch first in every operand, and the direction second."""

from collections.abc import Sequence

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, known_dim, known_elements
from graphferry_ir._ops._rules import IrRules, chosen

rules = IrRules()

_KINDS = ("LSTM", "GRU", "RNN")
_USUAL = {"weights_format": "fico", "input_forget": False}
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}


@rules.reads(*(kind + form for kind in _KINDS for form in ("Sequence", "Cell")), **_USUAL)
def recurrent(
    op: Builder,
    x: Value,
    *operands: Value,
    hidden_size: int,
    direction: str = "forward",
    activations: tuple[str, ...] = (),
    activations_alpha: tuple[float, ...] = (),
    activations_beta: tuple[float, ...] = (),
    clip: float = 0.0,
    linear_before_reset: bool = False,
) -> Sequence[Value]:
    """A cell is a sequence of one step. None of IR's activations takes an alpha or a beta."""
    is_cell = op.node.op_type.endswith("Cell")
    kind = op.node.op_type.removesuffix("Cell" if is_cell else "Sequence")
    count = 2 if kind == "LSTM" else 1
    if is_cell:
        x, *lifted = (op.Unsqueeze(value, [0]) for value in (x, *operands))
        states, lengths, weights = lifted[:count], None, lifted[count:]
    else:
        lengths = None if _is_full(operands[count], x) else op.cast(operands[count], ElementType.INT32)
        x, *states = (op.Transpose(value, perm=(1, 0, 2)) for value in (x, *operands[:count]))
        weights = list(operands[count + 1 :])
    if len(weights) > 3:
        raise Unsupported("its peepholes are not supported")
    if kind == "LSTM":  # From IR's forget, input, cell, output to ONNX's input, output, forget, cell.
        weights = [op.Concat(*(_gate(op, w, k, hidden_size) for k in (1, 3, 0, 2)), axis=1) for w in weights]
    w, r, *bias = weights
    names = [chosen("activations", name, _ACTIVATIONS) for name in activations]
    y, *finals = op.many(
        kind,
        1 + count,
        *(
            x,
            w,
            r,
            _biases(op, bias[0], hidden_size, linear_before_reset) if bias else None,
            lengths,
            *states,
        ),
        hidden_size=hidden_size,
        direction=chosen(
            "direction", direction, {name: name for name in ("forward", "reverse", "bidirectional")}
        ),
        activations=names * known_dim(w, 0) or None,
        clip=clip if 0 < clip < 1e38 else None,
        linear_before_reset=1 if linear_before_reset else None,
    )
    if is_cell:
        return [op.Squeeze(state, [0]) for state in finals]
    return [op.Transpose(y, perm=(2, 1, 0, 3)), *(op.Transpose(state, perm=(1, 0, 2)) for state in finals)]


def _is_full(lengths: Value, x: Value) -> bool:
    """Whether every sequence provably has all the steps."""
    while lengths.node and lengths.node.op in ("Cast", "Expand") and lengths.node.inputs[0]:
        lengths = lengths.node.inputs[0]
    return set(known_elements(lengths) or ()) == {x.shape[1]}


def _gate(op: Builder, x: Value, index: int, size: int) -> Value:
    return op.Slice(x, [index * size], [(index + 1) * size], [1])


def _biases(op: Builder, b: Value, size: int, linear_before_reset: bool) -> Value:
    """IR holds the sums of the two biases of each gate, but for the two that a reset gate comes between."""
    if not linear_before_reset:
        return op.Concat(b, op.Expand(op.constant(0, b.type), op.Shape(b)), axis=1)
    zeros = op.Expand(op.constant(0, b.type), [op.dim(b, 0), 2 * size])
    return op.Concat(op.Slice(b, [0], [3 * size], [1]), zeros, _gate(op, b, 3, size), axis=1)
