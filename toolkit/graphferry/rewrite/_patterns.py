"""Patterns: trees of ops that are matched against a value and what it is made from."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graphferry.errors import PluginError
from graphferry.graph import Node, Value
from graphferry.opset._signatures import signature

_COMMUTATIVE = frozenset(
    "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Min Mul Multiply Maximum Minimum Or Sum Xor".split()
)
_BROADCASTING = _COMMUTATIVE | frozenset(
    "Div Divide Greater GreaterOrEqual Less LessOrEqual Mod Pow Power Select Sub Subtract Where".split()
)
_MAX_THROUGH = 32  # The most nodes that `through` looks behind, which keeps matching linear in the graph.


class Match(NamedTuple):
    """One way in which a pattern fits."""

    bindings: Mapping[str, Any]
    """The value or attribute that each variable stands for. Those of an untaken alternative are missing."""
    nodes: tuple[Node, ...]
    """The matched nodes, the root first."""


class Term:
    """A part of a pattern."""

    def _match(self, value: Value | None, found: Match) -> Iterator[Match]:
        raise NotImplementedError

    def _roots(self) -> Collection[str]:
        """The ops that can make a matching value; none if any can."""
        return ()


@dataclass(eq=False, repr=False)
class _Variable(Term):
    name: str
    term: Term | None = None

    def _match(self, value: Any, found: Match) -> Iterator[Match]:
        if value is not None and found.bindings.get(self.name, value) == value:
            found = Match({**found.bindings, self.name: value}, found.nodes)
            yield from self.term._match(value, found) if self.term else (found,)

    def _roots(self) -> Collection[str]:
        return self.term._roots() if self.term else ()


@dataclass(eq=False, repr=False)
class _Either(Term):
    choices: Sequence[Any]

    def _match(self, value: Value | None, found: Match) -> Iterator[Match]:
        for choice in self.choices:
            yield from _match(choice, value, found, None)

    def _roots(self) -> Collection[str]:
        roots = [choice._roots() if isinstance(choice, Term) else () for choice in self.choices]
        return dict.fromkeys(op for ops in roots for op in ops) if all(roots) else ()


@dataclass(eq=False, repr=False)
class _Through(Term):
    ops: Collection[str] | Callable[[Node], bool]
    term: Term

    def _match(self, value: Value | None, found: Match) -> Iterator[Match]:
        ops, roots = self.ops, self.term._roots()
        queue, seen = [(value, found.nodes)], {value}
        for current, path in queue:
            node = current and current.node
            op = node and node.op
            if not roots or op in roots:
                yield from self.term._match(current, Match(found.bindings, path))
            if node and len(queue) < _MAX_THROUGH and (ops(node) if callable(ops) else op in ops):
                for x in node.inputs:
                    if x and not x.fact.value and x not in seen:
                        seen.add(x)
                        queue.append((x, (*path, node)))


@dataclass(eq=False, repr=False)
class _Call(Term):
    ops: Collection[str]
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    is_open: bool
    """Whether the node may have further inputs and attributes."""
    output: int = 0

    def __getitem__(self, output: int) -> _Call:
        return replace(self, output=output)

    def _roots(self) -> Collection[str]:
        return self.ops

    def _match(self, value: Value | None, found: Match) -> Iterator[Match]:
        node = value and value.node
        if not value or not node or node.op not in self.ops or value.index != self.output or node.is_constant:
            return
        operands = (*node.inputs, *[None] * (len(self.inputs) - len(node.inputs)))
        if not self.is_open and (any(operands[len(self.inputs) :]) or self._has_other_attributes(node)):
            return
        found = Match(found.bindings, (*found.nodes, node))
        for name, wanted in self.attributes.items():
            actual = node.attributes.get(name)
            if isinstance(wanted, Term):
                if (bound := next(wanted._match(actual, found), None)) is None:
                    return
                found = bound
            elif not _attribute_equals(actual, wanted):
                return
        commutes = node.op_type in _COMMUTATIVE and len(operands) == 2 and operands[0] is not operands[1]
        for order in (operands, operands[::-1]) if commutes else (operands,):
            yield from self._match_inputs(node, order, 0, found)

    def _has_other_attributes(self, node: Node) -> bool:
        defaults = standard.defaults if (standard := signature(node.op)) else {}
        return any(k not in self.attributes and v != defaults.get(k) for k, v in node.attributes.items())

    def _match_inputs(
        self, node: Node, operands: Sequence[Value | None], position: int, found: Match
    ) -> Iterator[Match]:
        if position == len(self.inputs):
            yield found
            return
        for partial in _match(self.inputs[position], operands[position], found, node):
            yield from self._match_inputs(node, operands, position + 1, partial)


def _match(term: Any, value: Any, found: Match, reader: Node | None) -> Iterator[Match]:
    if isinstance(term, _Either):
        for choice in term.choices:
            yield from _match(choice, value, found, reader)
    elif isinstance(term, Term):
        yield from term._match(value, found)
    elif _is_literal(value, term, reader) if isinstance(value, Value) else _attribute_equals(value, term):
        yield found


def _attribute_equals(actual: object, wanted: object) -> bool:
    if isinstance(wanted, float) and isinstance(actual, float):
        return bool(np.float32(actual) == np.float32(wanted))
    return actual == (tuple(wanted) if isinstance(wanted, list) else wanted)


def _is_literal(value: Value, literal: Any, reader: Node | None) -> bool:
    """Whether a value is a constant that `literal` could stand for. No large tensor is read."""
    fact = value.fact
    if literal is None or fact.type is None or fact.shape is None:
        return False
    if isinstance(literal, list | tuple):
        actual: Any = value.array() if fact.shape == (len(literal),) else None
    else:
        actual = fact.uniform if not fact.shape or _is_absorbed(value, reader) else None
    if actual is None:
        return False
    with np.errstate(all="ignore"):
        wanted = np.asarray(literal, float).astype(fact.type.dtype) if fact.type.is_float else literal
    return bool(np.array_equal(actual, wanted))


def _is_absorbed(constant: Value, reader: Node | None) -> bool:
    """Whether broadcasting a constant leaves the shape of another operand as it is."""
    if reader is None or reader.op_type not in _BROADCASTING:
        return False
    shape = reader.outputs[0].fact.shape
    return shape is not None and any(x and x is not constant and x.fact.shape == shape for x in reader.inputs)


class PatternBuilder:
    """The `p` of a pattern. Each op is a method, as on a Builder: `p.Add(x, 1)`, `p.ir.MatMul(a, b, ...)`.

    A node matches only if the pattern mentions all its inputs, and all its attributes that differ from
    their defaults. A last input of `...` allows any others. `p.Split(x, ...)[1]` is a second output.
    """

    def __init__(self, domain: str = "") -> None:
        self._prefix = domain and f"{domain}."

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        op = self._prefix + name
        return functools.partial(self.call, op) if name[0].isupper() else PatternBuilder(op)

    def call(self, op: str | Collection[str], /, *inputs: Any, **attributes: Any) -> Term:
        """An op by its full name, or any of several."""
        is_open = bool(inputs) and inputs[-1] is ...
        ops = dict.fromkeys([op] if isinstance(op, str) else op)
        return _Call(ops, inputs[:-1] if is_open else inputs, attributes, is_open)

    def either(self, *choices: Any) -> Term:
        """The first of several terms that fits. None stands for an omitted input or attribute."""
        return _Either(choices)

    def optional(self, call: Term) -> Term:
        """An op, or else its first input alone: `p.optional(p.Cast(x, ...))`."""
        if not isinstance(call, _Call) or not call.inputs:
            raise PluginError("p.optional takes an op with an input, as in p.optional(p.Cast(x, ...))")
        return _Either((call, call.inputs[0]))

    def through(self, ops: Collection[str] | Callable[[Node], bool], term: Term) -> Term:
        """A term behind any number of `ops`, along their inputs that are not constant. Nearest first."""
        return _Through(ops, term)

    def bind(self, variable: Term, term: Term) -> Term:
        """A term whose value a variable stands for too."""
        if not isinstance(variable, _Variable):
            raise PluginError("p.bind takes one of the pattern's parameters first")
        return _Variable(variable.name, term)


class Pattern:
    """A function `pattern(p, *variables)` that returns a term, made ready for matching."""

    def __init__(self, function: Callable[..., Term]) -> None:
        self.variables = list(inspect.signature(function).parameters)[1:]
        self._term = function(PatternBuilder(), *map(_Variable, self.variables))
        if not isinstance(self._term, Term):
            raise PluginError(f"the pattern {function.__name__} must return what an op of `p` gave")

    def matches(self, value: Value) -> Iterator[Match]:
        """Each way in which the pattern fits a value."""
        return self._term._match(value, Match({}, ()))

    def match(self, value: Value) -> Match | None:
        """The first way in which the pattern fits a value, if any does."""
        return next(self.matches(value), None)
