"""Gives inputs their shapes, and symbols their values.

Only the inputs' facts change. All other facts are inferred from those, in subgraphs and in tensors that
hold dims too, so a bound symbol is bound everywhere.
"""

import graphlib
from collections.abc import Mapping

from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Dim, ElementType, Expr, Graph, Value, bounds
from graphferry.passes._shaping.formulas import MAX_DIM
from graphferry.passes._shaping.syntax import Span, Spans


def symbols_of(graph: Graph) -> list[str]:
    """The names of the inputs' free dims, in the order in which they first occur."""
    dims = (dim for value in graph.inputs for dim in value.fact.shape or () if isinstance(dim, Expr))
    return list(dict.fromkeys(name for dim in dims for name in sorted(dim.symbols) if name))


def resolve(bindings: Mapping[str, Span | Dim], symbols: list[str]) -> dict[str, Dim]:
    """The value of each bound symbol, in terms of those that stay free."""
    needs = {name: dim.symbols if isinstance(dim, Expr) else frozenset() for name, dim in bindings.items()}
    for name in [*needs, *sorted(frozenset().union(*needs.values()))]:
        if name not in symbols:
            known = f"its symbols are {', '.join(map(repr, symbols))}"
            hint = known if symbols else "its inputs name none of their dims, so give their whole shapes"
            raise InvalidModelError(f"the model has no dim {name!r}; {hint}")
    values: dict[str, Dim] = {}
    try:
        for name in graphlib.TopologicalSorter(needs).static_order():
            if name in bindings:
                values[name] = _value(name, bindings[name], values)
    except graphlib.CycleError as error:
        raise UsageError(f"dims are set from themselves: {' from '.join(error.args[1][::-1])}") from None
    return values


def _value(name: str, given: Span | Dim, values: Mapping[str, Dim]) -> Dim:
    if isinstance(given, Span):
        return _dim(given, name)
    try:
        dim = given.substitute(values) if isinstance(given, Expr) else given
    except ZeroDivisionError:
        raise UsageError(f"the dim {name!r}: {given} divides by zero") from None
    if bounds(dim)[1] < 0 or bounds(dim)[0] > MAX_DIM:
        raise UsageError(f"the dim {name!r} cannot be {dim}")
    return dim


def bind(value: Value, values: Mapping[str, Dim]) -> None:
    """Put the symbols' values into an input's shape."""
    if value.fact.shape is None:
        return
    shape = tuple(dim.substitute(values) if isinstance(dim, Expr) else dim for dim in value.shape)
    for axis, (old, new) in enumerate(zip(value.shape, shape, strict=True)):
        (low, high), (least, most) = bounds(old), bounds(new)
        if most < low or least > high:
            raise InvalidModelError(f"axis {axis} of {value.name!r} is {low}..{high}, so it cannot be {new}")
        if isinstance(new, Expr) and new.name and new.name == getattr(old, "name", None):
            narrowed = _dim(Span(int(max(low, least)), min(high, most)), new.name)
            shape = (*shape[:axis], narrowed, *shape[axis + 1 :])
    value.fact = value.fact._replace(shape=shape)


def set_shape(value: Value, spans: Spans) -> None:
    """Replace an input's shape. An axis that stays free keeps its name."""
    declared = value.fact.shape or ()
    names = [dim.name if isinstance(dim, Expr) else None for dim in declared]
    pairs = zip(spans, names if len(names) == len(spans) else [None] * len(spans), strict=True)
    value.fact = value.fact._replace(shape=tuple(_dim(span, name) for span, name in pairs))


def set_type(value: Value, type: ElementType) -> None:
    """Say what an input's type is where the model does not. It is never changed."""
    if value.fact.type not in (None, type):
        raise InvalidModelError(f"{value.name!r} is {value.fact.type}, not {type}")
    value.fact = value.fact._replace(type=type)


def _dim(span: Span, name: str | None) -> Dim:
    if span.low == span.high:
        return span.low
    return Expr.symbol(name, *span) if name else Expr.unknown(*span)
