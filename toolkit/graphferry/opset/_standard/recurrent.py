"""LSTM, GRU and RNN. Any form decomposes into one Loop for each direction."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact, Node, Value
from graphferry.opset import Builder, OpRules, known_dim, size_of
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard._layers import choose

rules = OpRules()

_Activation: TypeAlias = Callable[[Builder, Value], Value]
_Step: TypeAlias = Callable[..., list[Value]]

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_DEFAULT_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
# Each activation, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "ThresholdedRelu": {"alpha": 1.0},
}


@rules.facts("LSTM", "GRU", "RNN")
def recurrent_facts(
    x: Value,
    w: Value,
    r: Value,
    *others: Value | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
    node: Node,
) -> list[Fact]:
    choose("direction", direction, _BACKWARDS)
    shape = (Expr.unknown(), Expr.unknown(), w.shape[-1]) if x.fact.shape is None else x.shape
    if not len(shape) == w.rank == r.rank == 3:
        raise InvalidModelError("X, W and R must have three axes")
    directions = same_dim(len(_BACKWARDS[direction]), w.shape[0], "the directions")
    hidden = same_dim(hidden_size or r.shape[2], r.shape[2], "hidden_size and the last axis of R")
    same_dim(w.shape[1], hidden * _GATES[node.op_type], "the rows of W and the gates")
    same_dim(w.shape[2], shape[2], "the last axes of W and X")
    if layout:
        steps, state = (*shape[:2], directions, hidden), (shape[0], directions, hidden)
    else:
        steps, state = (shape[0], directions, shape[1], hidden), (directions, shape[1], hidden)
    return [Fact(x.fact.type, steps), Fact(x.fact.type, state), Fact(x.fact.type, state)]


@rules.cost("LSTM", "GRU", "RNN")
def recurrent_cost(x: Value, w: Value, r: Value, *others: Value | None) -> Dim:
    return size_of(x.shape[:2]) * (size_of(w.shape) + size_of(r.shape))


def _activate(op: Builder, x: Value, name: str, parameters: dict[str, float]) -> Value:
    if name == "Affine":
        return op.Add(op.Mul(x, parameters["alpha"]), parameters["beta"])
    if name == "ScaledTanh":
        return op.Mul(op.Tanh(op.Mul(x, parameters["beta"])), parameters["alpha"])
    return op.call(name, x, **parameters)


def _activations(
    kind: str,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[list[_Activation]]:
    """Those of each direction. Only an activation that has a parameter consumes one from its list."""
    each, directions = len(_DEFAULT_ACTIVATIONS[kind]), len(_BACKWARDS[direction])
    names = activations or _DEFAULT_ACTIVATIONS[kind] * directions
    if len(names) < each * directions:
        raise InvalidModelError(f"it names {len(names)} activations, not {each * directions}")
    spelling = {name.lower(): name for name in _ACTIVATIONS}
    given = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    found: list[_Activation] = []
    for name in (spelling.get(name.lower(), name) for name in names):
        choose("activations", name, _ACTIVATIONS)
        parameters = {key: next(given[key], default) for key, default in _ACTIVATIONS[name].items()}
        found.append(functools.partial(_activate, name=name, parameters=parameters))
    return [found[k * each : (k + 1) * each] for k in range(directions)]


class _Cell(NamedTuple):
    """What one direction's steps share. `r` is transposed, and `bias` is the recurrent one."""

    r: Value
    bias: Value | None
    activations: list[_Activation]
    clip: float | None

    def gate(self, op: Builder, number: int, x: Value) -> Value:
        return self.activations[number](op, op.Clip(x, -self.clip, self.clip) if self.clip else x)

    def recur(self, op: Builder, h: Value) -> Value:
        return _affine(op, h, self.r, self.bias)

    def columns(self, op: Builder, start: int, end: int) -> "_Cell":
        """The cell with only some of its gates."""
        r, bias = (v and op.Slice(v, [start], [end], [-1]) for v in (self.r, self.bias))
        return self._replace(r=r or self.r, bias=bias)


def _affine(op: Builder, x: Value, matrix: Value, bias: Value | None) -> Value:
    return op.MatMul(x, matrix) if bias is None else op.Add(op.MatMul(x, matrix), bias)


def _split(op: Builder, x: Value, count: int) -> tuple[Value, ...]:
    return op.many("Split", count, x, axis=-1, num_outputs=count)


def _scan(
    op: Builder, step: _Step, inputs: Value, initial: list[Value], lengths: Value | None, backwards: bool
) -> list[Value]:
    """Run one direction. Returns the hidden state at every step, then the last states.

    Beyond its length a sequence keeps its state and yields zeros, which serves both directions.
    """
    count = op.dim(inputs, 0)
    last = op.Sub(count, 1)
    lengths = lengths and op.Unsqueeze(op.cast(lengths, ElementType.INT64), [1])

    def advance(op: Builder, iteration: Value, *states: Value) -> list[Value]:
        time = op.Sub(last, iteration) if backwards else iteration
        new = step(op, op.Gather(inputs, time), *states)
        if lengths is None:
            return [*new, op.Identity(new[0])]
        running = op.Less(time, lengths)
        kept = [op.Where(running, after, before) for after, before in zip(new, states, strict=True)]
        return [*kept, op.Where(running, new[0], 0)]

    *states, steps = op.loop(count, initial, advance)
    if lengths:
        states = [op.Where(op.Greater(lengths, 0), state, 0) for state in states]
    return [op.Gather(steps, op.Range(last, -1, -1)) if backwards else steps, *states]


def _recur(
    op: Builder,
    make_step: Callable[[int, _Cell], _Step],
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: list[Value | None],
    *,
    direction: str,
    layout: int,
    clip: float | None = None,
    hidden_size: int | None = None,
    **activations: Any,
) -> list[Value]:
    """The outputs of a layer whose step in each direction is `make_step(direction, cell)`."""
    choose("direction", direction, _BACKWARDS)
    x, w, r, b, lengths = operands
    x = op.Transpose(x, perm=(1, 0, 2)) if layout else x
    zeros = op.Expand(op.constant(0, x.type), [op.dim(x, 1), op.dim(r, 2)])
    functions, runs = _activations(op.node.op_type, direction, **activations), []
    for k, backwards in enumerate(_BACKWARDS[direction]):
        input_bias, bias = _split(op, op.Gather(b, k), 2) if b else (None, None)
        inputs = _affine(op, x, op.Transpose(op.Gather(w, k), perm=(1, 0)), input_bias)
        step = make_step(k, _Cell(op.Transpose(op.Gather(r, k), perm=(1, 0)), bias, functions[k], clip))
        states = [op.Gather(state, k, axis=layout) if state else zeros for state in initial]
        runs.append(_scan(op, step, inputs, states, lengths, backwards))
    axes = [1, *[layout] * len(initial)]
    y, *states = (
        op.Concat(*(op.Unsqueeze(run[k], [axis]) for run in runs), axis=axis) for k, axis in enumerate(axes)
    )
    return [op.Transpose(y, perm=(2, 0, 1, 3)) if layout else y, *states]


@rules.decomposes("RNN")
def rnn(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    def make_step(direction: int, cell: _Cell) -> _Step:
        return lambda op, inputs, h: [cell.gate(op, 0, op.Add(inputs, cell.recur(op, h)))]

    return _recur(op, make_step, (x, w, r, b, lengths), [h], **attributes)


@rules.decomposes("GRU")
def gru(
    op: Builder,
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
    def make_step(direction: int, cell: _Cell) -> _Step:
        size = known_dim(r, 2)
        gates, proposal = cell.columns(op, 0, 2 * size), cell.columns(op, 2 * size, 3 * size)

        def step(op: Builder, inputs: Value, h: Value) -> list[Value]:
            to_gates, to_proposal = op.many("Split", 2, inputs, [2 * size, size], axis=-1)
            update, reset = _split(op, cell.gate(op, 0, op.Add(to_gates, gates.recur(op, h))), 2)
            if linear_before_reset:
                recalled = op.Mul(reset, proposal.recur(op, h))
            else:
                recalled = proposal.recur(op, op.Mul(reset, h))
            proposed = cell.gate(op, 1, op.Add(to_proposal, recalled))
            return [op.Add(op.Mul(op.Sub(1, update), proposed), op.Mul(update, h))]

        return step

    return _recur(op, make_step, (x, w, r, b, lengths), [h], **attributes)


@rules.decomposes("LSTM")
def lstm(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    p: Value | None = None,
    *,
    input_forget: int,
    **attributes: Any,
) -> list[Value]:
    def make_step(direction: int, cell: _Cell) -> _Step:
        peepholes = _split(op, op.Gather(p, direction), 3) if p else ()

        def step(op: Builder, inputs: Value, h: Value, c: Value) -> list[Value]:
            sums = _split(op, op.Add(inputs, cell.recur(op, h)), 4)  # Input, output, forget, proposal.

            def gate(k: int, c: Value) -> Value:
                return cell.gate(op, 0, op.Add(sums[k], op.Mul(peepholes[k], c)) if p else sums[k])

            admit = gate(0, c)
            keep = op.Sub(1, admit) if input_forget else gate(2, c)
            c = op.Add(op.Mul(keep, c), op.Mul(admit, cell.gate(op, 1, sums[3])))
            return [op.Mul(gate(1, c), cell.activations[2](op, c)), c]

        return step

    return _recur(op, make_step, (x, w, r, b, lengths), [h, c], **attributes)
