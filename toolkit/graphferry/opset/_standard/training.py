"""Dropout, and the optimisers, whose single step is plain arithmetic."""

from collections.abc import Callable, Sequence

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules
from graphferry.opset._standard._numbers import number_in

rules = OpRules()

_TRAINING = "ai.onnx.preview.training"


@rules.facts("Dropout")
def dropout_facts(x: Value, *_: Value | None) -> tuple[Fact, Fact]:
    return Fact(x.fact.type, x.fact.shape), Fact(ElementType.BOOL, x.fact.shape)


@rules.decomposes("Dropout")
def dropout(
    op: Builder, x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int | None
) -> tuple[Value, Value | None]:
    """A model that chooses its mode at run time keeps both. One that always trains is a mistake."""
    if training is None or number_in(training) == 0 or (ratio and number_in(ratio) == 0):
        return x, op.Expand(True, op.Shape(x)) if op.wants(1) else None
    if training.fact.value is not None:
        raise Unsupported("it drops values at random, as in training; export the model for inference")
    share = op.Where(training, op.cast(ratio, ElementType.FLOAT) if ratio else op.constant(0.5), 0)
    draws = op.RandomUniformLike(x, dtype=ElementType.FLOAT, seed=None if seed is None else float(seed))
    kept = op.GreaterOrEqual(draws, share)
    return op.Where(kept, op.Div(x, op.cast(op.Sub(1, share), x.type)), 0), kept


def _update(operands: Sequence[Value], kinds: int, step: Callable[..., Sequence[Value]]) -> list[Value]:
    """Operands and results are grouped by kind: all tensors, then all gradients, then each state."""
    count, rest = divmod(len(operands), kinds)
    if rest:
        raise InvalidModelError(f"each tensor needs {kinds} operands, and there are {len(operands)}")
    updates = [step(*operands[k::count]) for k in range(count)]
    return [value for kind in zip(*updates, strict=True) for value in kind]


@rules.decomposes(f"{_TRAINING}.Momentum")
def momentum(
    op: Builder,
    rate: Value,
    time: Value,
    *operands: Value,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Value]:
    if mode not in ("standard", "nesterov"):
        raise Unsupported(f"{mode=} is not supported")

    def step(x: Value, gradient: Value, velocity: Value) -> tuple[Value, Value]:
        gradient = op.Add(gradient, op.Mul(x, norm_coefficient))
        push = op.Where(op.Greater(time, 0), op.Mul(gradient, beta), gradient)
        velocity = op.Add(op.Mul(velocity, alpha), push)
        move = velocity if mode == "standard" else op.Add(gradient, op.Mul(velocity, alpha))
        return op.Sub(x, op.Mul(move, op.cast(rate, x.type))), velocity

    return _update(operands, 3, step)


@rules.decomposes(f"{_TRAINING}.Adagrad")
def adagrad(
    op: Builder,
    rate: Value,
    time: Value,
    *operands: Value,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> list[Value]:
    decayed = op.Div(rate, op.Add(op.Mul(op.cast(time, rate.type), decay_factor), 1))

    def step(x: Value, gradient: Value, squares: Value) -> tuple[Value, Value]:
        gradient = op.Add(gradient, op.Mul(x, norm_coefficient))
        squares = op.Add(squares, op.Mul(gradient, gradient))
        move = op.Div(gradient, op.Add(op.Sqrt(squares), epsilon))
        return op.Sub(x, op.Mul(move, op.cast(decayed, x.type))), squares

    return _update(operands, 3, step)


@rules.decomposes(f"{_TRAINING}.Adam")
def adam(
    op: Builder,
    rate: Value,
    time: Value,
    *operands: Value,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Value]:
    def filled(decay: float) -> Value:
        """How far an average that started at zero has come: 1 - decay ** time."""
        return op.Sub(1, op.Pow(op.constant(decay, rate.type), time))

    def averaged(old: Value, new: Value, decay: float) -> Value:
        return op.Add(op.Mul(old, decay), op.Mul(new, 1 - decay))

    corrected = op.Where(
        op.Greater(time, 0), op.Mul(rate, op.Div(op.Sqrt(filled(beta)), filled(alpha))), rate
    )

    def step(x: Value, gradient: Value, velocity: Value, squares: Value) -> tuple[Value, Value, Value]:
        gradient = op.Add(gradient, op.Mul(x, norm_coefficient))
        velocity = averaged(velocity, gradient, alpha)
        squares = averaged(squares, op.Mul(gradient, gradient), beta)
        move = op.Mul(op.Div(velocity, op.Add(op.Sqrt(squares), epsilon)), op.cast(corrected, x.type))
        return op.Mul(op.Sub(x, move), 1 - norm_coefficient_post), velocity, squares

    return _update(operands, 4, step)
