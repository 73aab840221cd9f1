"""Reads a dim that is written in terms of others, such as `2*past + 1`."""

import operator
import re
from collections.abc import Callable

from graphferry.errors import UsageError
from graphferry.graph import Dim, Expr

MAX_DIM = 2**63 - 1
_MAX_TOKENS = 100  # Bounds the recursion.
_TOKEN = re.compile(r"""[0-9]+|[^\W\d][\w.]*|"[^"]+"|'[^']+'|//|\S""")
_LEVELS: tuple[dict[str, Callable[[Dim, Dim], Dim]], ...] = (
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.floordiv, "//": operator.floordiv, "%": operator.mod},
)


def parse_formula(text: str) -> Dim:
    """Integers, symbols, `+ - * // %` and parentheses. A symbol with an odd name goes in quotes."""
    tokens = _TOKEN.findall(text)[::-1]
    try:
        dim = _operation(tokens, 0) if len(tokens) <= _MAX_TOKENS else None
    except (ValueError, IndexError, ZeroDivisionError):
        dim = None
    if dim is None or tokens or (isinstance(dim, Expr) and "" in dim.symbols):
        raise UsageError(f"{text!r:.60} is not a size, a range such as 1..8 or a formula such as 2*past")
    return dim


def _operation(tokens: list[str], level: int) -> Dim:
    if level == len(_LEVELS):
        return _operand(tokens)
    result = _operation(tokens, level + 1)
    while tokens and tokens[-1] in _LEVELS[level]:
        result = _LEVELS[level][tokens.pop()](result, _operation(tokens, level + 1))
    return result


def _operand(tokens: list[str]) -> Dim:
    token = tokens.pop()
    if token == "(":
        inner = _operation(tokens, 0)
        if tokens.pop() != ")":
            raise ValueError(token)
        return inner
    if len(token) > 2 and token[0] in "\"'":
        return Expr.symbol(token[1:-1])
    return Expr.symbol(token) if token[0].isidentifier() else int(token)
