"""Dims: integers, or integer polynomials over symbols.

`==` is structural: True proves two dims equal, and False proves nothing. A dim that nobody can name
is a fresh symbol, so it still equals itself wherever it flows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

_MAX_WEIGHT = 64  # A longer expression becomes an unknown, which keeps all arithmetic constant-time.
_MAX_COEFFICIENT = 2**64
_serials = itertools.count(1)


class _Symbol(NamedTuple):
    name: str
    serial: int
    low: float
    high: float


class _Call(NamedTuple):
    function: str
    left: Dim
    right: Dim


_Monomial: TypeAlias = frozenset[tuple[_Symbol | _Call, int]]
_Terms: TypeAlias = dict[_Monomial, int]
_ONE: _Monomial = frozenset()


class Expr:
    """A dim that is not a plain integer. It supports `+`, `-`, `*`, `//` and `%`."""

    __slots__ = ("_bounds", "_hash", "_results", "_terms", "_weight")

    def __init__(self, terms: _Terms, weight: int = 1) -> None:
        self._terms = terms
        self._weight = weight
        self._hash: int | None = None
        self._bounds: tuple[float, float] | None = None
        self._results: dict[tuple[object, Dim], Dim] | None = None

    @staticmethod
    def symbol(name: str, low: int = 0, high: float = math.inf, *, distinct: bool = False) -> Expr:
        """A named dim. A `distinct` one equals no other, even of the same name."""
        return Expr({frozenset({(_Symbol(name, next(_serials) if distinct else 0, low, high), 1)}): 1})

    @staticmethod
    def unknown(low: float = 0, high: float = math.inf) -> Expr:
        """A fresh dim with no name."""
        return Expr({frozenset({(_Symbol("", next(_serials), low, high), 1)}): 1})

    @property
    def name(self) -> str | None:
        """The name, if this is one named symbol and nothing more."""
        atom = self._sole_atom()
        return (atom.name or None) if isinstance(atom, _Symbol) else None

    @property
    def symbols(self) -> frozenset[str]:
        """The names that occur in it; the empty name stands for any unknown."""
        return frozenset(symbol.name for symbol in self._leaves())

    def substitute(self, values: Mapping[str, Dim]) -> Dim:
        """Put dims in the place of named symbols."""

        def resolve(atom: _Symbol | _Call) -> Dim:
            if isinstance(atom, _Symbol):
                return values[atom.name] if atom.name in values else Expr({frozenset({(atom, 1)}): 1})
            left, right = (d if isinstance(d, int) else d.substitute(values) for d in atom[1:])
            return _FUNCTIONS[atom.function](left, right)

        result: Dim = 0
        for monomial, coefficient in self._terms.items():
            term: Dim = coefficient
            for atom, power in monomial:
                for _ in range(power):
                    term *= resolve(atom)
            result += term
        return result

    def _sole_atom(self) -> _Symbol | _Call | None:
        (monomial, coefficient), *others = self._terms.items()
        if others or coefficient != 1 or len(monomial) != 1:
            return None
        ((atom, power),) = monomial
        return atom if power == 1 else None

    def _leaves(self) -> Iterator[_Symbol]:
        for monomial in self._terms:
            for atom, _ in monomial:
                if isinstance(atom, _Symbol):
                    yield atom
                else:
                    yield from (leaf for d in atom[1:] if isinstance(d, Expr) for leaf in d._leaves())

    def _result(self, operator: Callable[[Expr, Dim], Dim], other: Dim) -> Dim:
        """Apply an operator, once for each operand. The layers of a network repeat their arithmetic."""
        if self._results is None:
            self._results = {}
        other = other if isinstance(other, Expr) else int(other)
        if (result := self._results.get(key := (operator, other))) is None:
            result = self._results[key] = operator(self, other)
        return result

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self._terms == other._terms)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self._terms.items()))
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return Expr, (self._terms, self._weight)  # A string's hash differs between processes.

    def __add__(self, other: Dim) -> Dim:
        return self._result(_add, other)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else self._result(_multiply, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return self._result(_floordiv, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        if "" in self.symbols:
            return "?"
        terms = sorted(
            ("*".join(sorted(_text(atom) for atom, power in monomial for _ in range(power))), coefficient)
            for monomial, coefficient in self._terms.items()
        )
        terms.sort(key=lambda term: (not term[0], term[1] < 0))
        texts = [{1: t, -1: f"-{t}"}.get(c, f"{c}*{t}") if t else str(c) for t, c in terms]
        return " + ".join(texts).replace("+ -", "- ")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and greatest value that a dim can take; either may be infinite."""
    if not isinstance(dim, Expr):
        return dim, dim
    if dim._bounds:
        return dim._bounds
    low: float = 0
    high: float = 0
    for monomial, coefficient in dim._terms.items():
        span: tuple[float, float] = (coefficient, coefficient)
        for atom, power in monomial:
            for _ in range(power):
                corners = [a * b if a and b else 0 for a in span for b in _atom_bounds(atom)]
                span = min(corners), max(corners)
        low, high = low + span[0], high + span[1]
    dim._bounds = low, high
    return low, high


def total(dims: Iterable[Dim]) -> Dim:
    """The sum of many dims. Unlike `+`, it stays exact however long it grows."""
    terms: _Terms = {}
    for dim in dims:
        for monomial, coefficient in _terms_of(dim).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return _from_terms(terms, capped=False)


def min_dim(a: Dim, b: Dim) -> Dim:
    """The smaller of two dims."""
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _call("min", a, b)


def max_dim(a: Dim, b: Dim) -> Dim:
    """The larger of two dims."""
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _call("max", a, b)


def is_capped(dim: Dim, original: Dim) -> bool:
    """Whether `dim` is `min(original, n)` for a number n above 1, as a slice of a table is."""
    atom = dim._sole_atom() if isinstance(dim, Expr) else None
    if not isinstance(atom, _Call) or atom.function != "min":
        return False
    pairs = (atom.left, atom.right), (atom.right, atom.left)
    return any(a == original and isinstance(b, int) and b > 1 for a, b in pairs)


def _add(a: Expr, b: Dim) -> Dim:
    terms = dict(a._terms)
    for monomial, coefficient in _terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return _from_terms(terms)


def _multiply(a: Expr, b: Dim) -> Dim:
    terms: _Terms = {}
    for (m, x), (n, y) in itertools.product(a._terms.items(), _terms_of(b).items()):
        monomial = _combine(m, n, 1)
        terms[monomial] = terms.get(monomial, 0) + x * y
    return _from_terms(terms)


def _floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        return _call("//", a, b) if exact is None else exact
    if isinstance(a, int):
        return a // b
    if b < 0:
        return _floordiv(-a, -b)
    if (merged := _merge_quotients(a, b)) is not None:
        return merged
    whole = {m: c // b for m, c in a._terms.items() if c % b == 0 or not m}
    rest = _from_terms({m: c if m else c % b for m, c in a._terms.items() if c % b})
    return _from_terms(whole) + (_call("//", rest, b) if isinstance(rest, Expr) else 0)


def _merge_quotients(a: Expr, b: int) -> Dim | None:
    """`(x // c + k) // b` is `(x + k*c) // (b*c)`, which keeps a chain of strided ops short."""
    offset = a._terms.get(_ONE, 0)
    inner = a - offset
    atom = inner._sole_atom() if isinstance(inner, Expr) else None
    if not isinstance(atom, _Call) or atom.function != "//" or not isinstance(atom.right, int):
        return None
    return (atom.left + offset * atom.right) // (b * atom.right)


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    divisor, factor = next(iter(b._terms.items()))
    parts = {_combine(m, divisor, -1): c // factor for m, c in _terms_of(a).items() if c % factor == 0}
    parts = {m: c for m, c in parts.items() if all(power > 0 for _, power in m)}
    for terms in (parts, *({m: c} for m, c in parts.items())):
        if (quotient := _from_terms(terms)) * b == a:
            return quotient
    return None


_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {"//": _floordiv, "min": min_dim, "max": max_dim}


def _call(function: str, left: Dim, right: Dim) -> Dim:
    return _from_terms({frozenset({(_Call(function, left, right), 1)}): 1})


def _terms_of(dim: Dim) -> _Terms:
    return dim._terms if isinstance(dim, Expr) else {_ONE: int(dim)}


def _combine(a: _Monomial, b: _Monomial, sign: int) -> _Monomial:
    if not b:
        return a
    powers = dict(a)
    for atom, power in b:
        powers[atom] = powers.get(atom, 0) + sign * power
    return frozenset(item for item in powers.items() if item[1])


def _from_terms(terms: _Terms, capped: bool = True) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get(_ONE, 0)
    weight = sum(_weight(atom) * power for monomial in terms for atom, power in monomial)
    expr = Expr(terms, weight)
    if capped and (weight > _MAX_WEIGHT or any(abs(c) > _MAX_COEFFICIENT for c in terms.values())):
        return Expr.unknown(0 if bounds(expr)[0] >= 0 else -math.inf)
    return expr


def _weight(atom: _Symbol | _Call) -> int:
    return 1 if isinstance(atom, _Symbol) else 1 + sum(d._weight for d in atom[1:] if isinstance(d, Expr))


def _atom_bounds(atom: _Symbol | _Call) -> tuple[float, float]:
    if isinstance(atom, _Symbol):
        return atom.low, atom.high
    (a, b), (c, d) = bounds(atom.left), bounds(atom.right)
    if atom.function == "min":
        return min(a, c), min(b, d)
    if atom.function == "max":
        return max(a, c), max(b, d)
    if a < 0 or c < 0:
        return -math.inf, math.inf
    return a // max(d, 1) if d < math.inf else 0, b // max(c, 1) if b < math.inf else b


def _text(atom: _Symbol | _Call) -> str:
    if isinstance(atom, _Symbol):
        return atom.name if atom.name.replace(".", "_").isidentifier() else f"({atom.name})"
    if atom.function != "//":
        return f"{atom.function}({atom.left}, {atom.right})"
    left, right = (str(d) if isinstance(d, int) or d._sole_atom() else f"({d})" for d in atom[1:])
    return f"({left}//{right})"
