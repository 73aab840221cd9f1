"""Checks that all the rules of one op agree with a known result."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphferry import Model, Toolkit, Unsupported
from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Array, Expr, Fact, Graph, Node, Tensor, bounds, replace_value
from graphferry.opset import Builder, OpSet, infer_facts
from graphferry.opset._folding.lazy import evaluate
from graphferry.opset._rules import Rule
from graphferry.postponed import make_postponed_constant_from_node


def check_op(
    op: str,
    operands: Sequence[ArrayLike | None],
    expected: Sequence[ArrayLike],
    *,
    attributes: Mapping[str, Any] | None = None,
    constant: Collection[int] = (),
    plugins: Sequence[object] = (),
    backends: Sequence[str] | None = None,
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> None:
    """Assert that an op gives the `expected` outputs, whichever of its rules is asked.

    1. Its facts hold for them, also when the first axis of its first input is free.
    2. Its evaluation and each of its decompositions compute them.
    3. It converts for `backends`, by default all that lower and are no fallback, and those files that can
       be run give them.

    The operands at the positions in `constant` are weights, the others inputs, and None is omitted.
    """
    __tracebackhide__ = True
    toolkit = Toolkit(plugins)
    tensors = [None if x is None else Tensor.of(x) for x in operands]
    case = _Case(
        op, tensors, [Tensor.of(y) for y in expected], attributes or {}, constant, toolkit._registry.ops()
    )
    for free in (False, True):
        _check_facts(case, free)
    if backends is None:
        backends = [b.name for b in toolkit._registry.backends if b.lowers and not b.is_fallback]
    compared = False
    for way, results in (*_computed(case), *_converted(case, toolkit, backends)):
        assert len(results) >= len(expected), f"{way} gives only {len(results)} outputs"
        for k, (got, wanted) in enumerate(zip(results, case.expected, strict=False)):
            _compare(got, wanted, rtol, atol, f"output {k} of {way}")
        compared = True
    assert compared, f"nothing can compute {op}: it needs an evaluation, a decomposition or a runner"


@dataclass(frozen=True)
class _Case:
    op: str
    operands: Sequence[Tensor | None]
    expected: Sequence[Tensor]
    attributes: Mapping[str, Any]
    constant: Collection[int]
    ops: OpSet

    @property
    def inputs(self) -> dict[str, Tensor]:
        return {f"x{k}": x for k, x in enumerate(self.operands) if x and k not in self.constant}

    def build(self, free: bool = False) -> tuple[Graph, Node]:
        """A graph of one node."""
        graph = Graph("case")
        values = {name: graph.add_input(name, Fact(x.type, x.shape)) for name, x in self.inputs.items()}
        if free and graph.inputs and (first := graph.inputs[0]).shape:
            first.fact = Fact(first.type, (Expr.symbol("n"), *first.shape[1:]))
        operands = [values.get(f"x{k}", x) for k, x in enumerate(self.operands)]
        outputs = Builder(graph, self.ops).many(self.op, len(self.expected), *operands, **self.attributes)
        graph.set_outputs(outputs, [f"y{k}" for k in range(len(outputs))])
        node = next(reversed(graph))
        node.name = "subject"
        return graph, node


def _check_facts(case: _Case, free: bool) -> None:
    for value, wanted in zip(case.build(free)[0].outputs, case.expected, strict=True):
        type, shape = value.fact.type, value.fact.shape
        fits = shape is None or (
            len(shape) == len(wanted.shape)
            and all(
                bounds(dim)[0] <= size <= bounds(dim)[1]
                for dim, size in zip(shape, wanted.shape, strict=True)
            )
        )
        problem = f"the facts of output {value.index} say {value.fact}, but it is {wanted}"
        assert fits, problem
        assert type in (None, wanted.type), problem


def _computed(case: _Case) -> Iterator[tuple[str, Sequence[Array]]]:
    """The results of each rule that does not decline the case."""
    for rule in case.ops.own("evaluation", case.op) + case.ops.find("decomposition", case.op):
        graph, node = case.build()
        try:
            if rule.kind == "evaluation":
                results = evaluate(rule, node, [x and x.numpy() for x in case.operands])
            else:
                results = _decomposed(case, graph, node, rule)
        except Unsupported:
            continue
        yield f"the {rule.kind} {getattr(rule.function, '__name__', '')}", results


def _decomposed(case: _Case, graph: Graph, node: Node, rule: Rule) -> list[Array]:
    """Decompose for inputs that are unknown, and only then give them their values."""
    replacing = Builder._replacing(node, case.ops)
    replacing.commit(replacing._apply(rule))
    front, back = Builder(graph, None, next(iter(graph), None)), Builder(graph, None)
    for value, tensor in zip(graph.inputs, case.inputs.values(), strict=True):
        replace_value(value, front.constant(tensor))
    results = [back.Identity(output) for output in graph.outputs]
    for result in results:
        assert result.node
        make_postponed_constant_from_node(result.node)
    try:
        infer_facts(graph, case.ops)
    except InvalidModelError as error:
        if isinstance(error.__cause__, Unsupported):  # It is made of an op that has no evaluation.
            raise error.__cause__ from None
        raise
    return [np.asarray(result.array()) for result in results]


def _converted(case: _Case, toolkit: Toolkit, backends: Sequence[str]) -> Iterator[tuple[str, list[Array]]]:
    """The results of each runner of each backend, if its runtime is installed."""
    feed = {name: tensor.numpy() for name, tensor in case.inputs.items()}
    for backend in backends:
        graph, _ = case.build()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "case" + "".join(toolkit._registry.backend(backend, "").suffixes[:1]))
            toolkit.save(Model(graph), path, to=backend)
            for runner in (runner for runner in toolkit._registry.runners if runner.format == backend):
                try:
                    found = runner.run(path, feed, graph.output_names)
                except UsageError:
                    continue
                yield f"the {backend} file", [found[name] for name in graph.output_names]


def _compare(got: Array, wanted: Tensor, rtol: float, atol: float, label: str) -> None:
    assert got.shape == wanted.shape, f"{label} has the shape {list(got.shape)}, not {list(wanted.shape)}"
    if wanted.type.is_float:
        pair = got.astype(np.float64), wanted.numpy().astype(np.float64)
        np.testing.assert_allclose(*pair, rtol=rtol, atol=atol, err_msg=label)
    else:
        np.testing.assert_array_equal(got, wanted.numpy(), err_msg=label)
