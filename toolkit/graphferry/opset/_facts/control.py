"""The facts of ops that own subgraphs, which come from running inference through those."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact, Graph, Node, Tensor, max_dim
from graphferry.graph._runtime_info import Mark
from graphferry.opset._facts.shapes import normal_axis, same_dim, unknown_shape

_Infer: TypeAlias = Callable[[Node], None]

BRANCHES = ("then_branch", "else_branch")
DEAD_BRANCH = "dead_branch"
_MAX_ROUNDS = 20_000
_PATIENCE = 16  # Rounds. A change that still passes from value to value is then given to all that are alike.


class DeadBranch(Mark):
    """Says which branch of an If would fail on the shapes that it is given, and how."""

    __slots__ = ("fault", "name")

    def __init__(self, name: str, fault: InvalidModelError) -> None:
        self.name, self.fault = name, fault


class _Form(Mark):
    """What running a branch of an If on types alone has shown."""

    __slots__ = ("flaw",)

    def __init__(self, flaw: InvalidModelError | None) -> None:
        self.flaw = flaw


def taken_branch(node: Node) -> Graph | None:
    """The branch that an If with a constant condition takes."""
    condition = node.inputs[0] and node.inputs[0].ints()
    if not condition:
        return None
    branch: Graph = node.attributes["then_branch" if condition[0] else "else_branch"]
    return branch


def can_run(node: Node, subgraph: Graph) -> bool:
    """False for a branch that is never taken, whose shapes need make no sense."""
    if isinstance(dead := node.rt_info.get(DEAD_BRANCH), DeadBranch):
        return subgraph is not node.attributes[dead.name]
    return node.op != "If" or taken_branch(node) in (None, subgraph)


def _run(body: Graph, arguments: Sequence[Fact], results: int, infer: _Infer) -> list[Fact]:
    if len(body.inputs) != len(arguments) or len(body.outputs) != results:
        raise InvalidModelError("its subgraph has the wrong number of inputs or outputs")
    for value, fact in zip(body.inputs, arguments, strict=True):
        value.fact = fact
    for node in body:
        infer(node)
    return [value.fact for value in body.outputs]


def _operands(node: Node) -> tuple[list[Fact], list[Fact]]:
    """The facts of a node's own operands, and of those that it captures."""
    facts = [value.fact if value else Fact() for value in node.inputs]
    return facts[: len(facts) - node.captures], facts[len(facts) - node.captures :]


def _join(a: Fact, b: Fact) -> Fact:
    """What holds whichever of two values is met."""
    if a.type and b.type and a.type is not b.type:
        raise InvalidModelError(f"type mismatch: a result is {a.type} one way and {b.type} the other")
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else Expr.unknown() for x, y in zip(a.shape, b.shape, strict=True))
    kind = "optional" if "optional" in (a.kind, b.kind) else a.kind if a.kind != "tensor" else b.kind
    return Fact(a.type or b.type, shape, kind=kind)


def _if(node: Node, infer: _Infer) -> list[Fact]:
    """Exporters leave branches for other ranks and sizes than a model is given. Those are marked."""
    captured, count = _operands(node)[1], len(node.outputs)
    node.rt_info.pop(DEAD_BRANCH, None)
    if branch := taken_branch(node):
        return _run(branch, captured, count, infer)
    results, faults = [], []
    for name in BRANCHES:
        try:
            results.append(_run(node.attributes[name], captured, count, infer))
        except InvalidModelError as error:
            faults.append((name, error))
    if not faults:
        return list(map(_join, *results))
    name, fault = faults[0]
    if not results:
        raise fault
    _check_form(node, name, captured, infer)
    node.rt_info[DEAD_BRANCH] = DeadBranch(name, fault)
    return [fact.without_value() for fact in results[0]]


def _check_form(node: Node, name: str, captured: Sequence[Fact], infer: _Infer) -> None:
    """A branch that fails whatever the shapes is malformed, and that error stands.

    It is tried only once, or each level of nesting would double the work.
    """
    form = node.rt_info.get(key := f"{name}_form")
    if not isinstance(form, _Form):
        form = node.rt_info[key] = _Form(None)
        try:
            _run(
                node.attributes[name], [Fact(f.type, kind=f.kind) for f in captured], len(node.outputs), infer
            )
        except InvalidModelError as error:
            form.flaw = error
    if form.flaw:
        raise form.flaw


def _check_rounds(node: Node, rounds: int = 1) -> None:
    """Settling a loop can take a round for each input, and each round settles the loops inside it."""
    if node.op in ("Loop", "Scan"):
        rounds *= max(2, len(node.inputs) - node.captures)
    if rounds > _MAX_ROUNDS:
        raise InvalidModelError(
            f"loops nest too deep at {node}: their numbers of inputs multiply to more than {_MAX_ROUNDS}"
        )
    for subgraph in node.subgraphs:
        for inner in subgraph:
            if inner.attributes:
                _check_rounds(inner, rounds)


def _settle(
    initial: Sequence[Fact], step: Callable[[list[Fact]], list[Fact]]
) -> tuple[list[Fact], list[Fact]]:
    """Widen the facts of carried values until they hold on every iteration.

    Returns the facts of their last values, and those of the body's further results.
    """
    carried = [fact.without_value() for fact in initial]
    varying: set[Dim] = set()

    def widen(before: Fact, after: Fact) -> Fact:
        joined = _join(before, after)
        if joined.shape and before.shape:
            pairs = zip(before.shape, joined.shape, strict=True)
            joined = joined._replace(shape=tuple(old if old in varying else new for old, new in pairs))
            varying.update(set(joined.shape or ()) - set(before.shape))
        return joined

    rounds = 0
    while True:
        results = step(carried)
        widened = list(map(widen, carried, results))
        if widened == carried:
            return list(map(_join, initial, results)), results[len(carried) :]
        if (rounds := rounds + 1) >= _PATIENCE:
            changes = {old: new for old, new in zip(carried, widened, strict=True) if old != new}
            widened = [widen(fact, changes.get(fact, fact)) for fact in widened]
        carried = widened


def _loop(node: Node, infer: _Infer) -> list[Fact]:
    own, captured = _operands(node)
    body: Graph = node.attributes["body"]
    _check_rounds(node)
    if len(own) < 2 or len(body.inputs) < 2 or len(node.outputs) < len(own) - 2:
        raise InvalidModelError("it has too few inputs or outputs")
    counter = Fact(ElementType.INT64, (1,) if body.inputs[0].fact.shape == (1,) else ())
    condition = Fact.of(Tensor.of(np.ones((1,) if body.inputs[1].fact.shape == (1,) else (), bool)))

    def step(carried: list[Fact]) -> list[Fact]:
        return _run(body, [counter, condition, *carried, *captured], 1 + len(node.outputs), infer)[1:]

    finals, rows = _settle(own[2:], step)
    count = _trip_count(node)
    return finals + [Fact(row.type, None if row.shape is None else (count, *row.shape)) for row in rows]


def _trip_count(loop: Node) -> Dim:
    limit, first = loop.inputs[:2]
    conditions = [loop.attributes["body"].outputs[0], *([first] if first else [])]
    if limit and all(condition.ints() == (1,) for condition in conditions):
        return max_dim((limit.ints() or limit.fact.dims or unknown_shape(1))[0], 0)
    return Expr.unknown()


def _scan(node: Node, infer: _Infer) -> list[Fact]:
    own, captured = _operands(node)
    attributes = node.attributes
    _check_rounds(node)
    states = len(own) - attributes["num_scan_inputs"]
    if not 0 <= states < len(own):
        raise InvalidModelError("its num_scan_inputs does not fit the number of its inputs")
    input_axes = attributes.get("scan_input_axes") or [0] * (len(own) - states)
    output_axes = attributes.get("scan_output_axes") or [0] * (len(node.outputs) - states)
    if len(input_axes) + states != len(own) or len(output_axes) + states != len(node.outputs):
        raise InvalidModelError("its attributes do not fit the number of its inputs and outputs")
    length, slices = unknown_shape(1)[0], []
    for fact, axis in zip(own[states:], input_axes, strict=True):
        shape = fact.shape
        if shape is not None:
            axis = normal_axis(axis, len(shape))
            length = same_dim(length, shape[axis], "the lengths of the scanned inputs")
            shape = shape[:axis] + shape[axis + 1 :]
        slices.append(Fact(fact.type, shape))
    finals, rows = _settle(
        own[:states],
        lambda carried: _run(attributes["body"], [*carried, *slices, *captured], len(node.outputs), infer),
    )
    for row, axis in zip(rows, output_axes, strict=True):
        shape = row.shape
        if shape is not None:
            axis = normal_axis(axis, len(shape) + 1)
            shape = (*shape[:axis], length, *shape[axis:])
        finals.append(Fact(row.type, shape))
    return finals


def _sequence_map(node: Node, infer: _Infer) -> list[Fact]:
    own, captured = _operands(node)
    items = [fact if fact.kind == "tensor" else Fact(fact.type) for fact in own]
    results = _run(node.attributes["body"], [*items, *captured], len(node.outputs), infer)
    return [Fact(fact.type, kind="sequence") for fact in results]


RULES: dict[str, Callable[[Node, _Infer], list[Fact]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
