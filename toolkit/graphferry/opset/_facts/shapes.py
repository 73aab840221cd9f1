"""Shape arithmetic that many rules share."""

import math
from collections.abc import Iterable, Sequence

from graphferry.errors import InvalidModelError, Unknown
from graphferry.graph import Dim, Expr, Shape, Value, bounds
from graphferry.graph._dim import is_capped


def normal_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normal_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given."""
    found = tuple(normal_axis(axis, rank) for axis in axes)
    if len(set(found)) < len(found):
        raise InvalidModelError(f"the axes {list(found)} repeat")
    return found


def unknown_shape(rank: int) -> Shape:
    """A shape of fresh unknown dims."""
    return tuple(Expr.unknown() for _ in range(rank))


def size_of(shape: Iterable[Dim]) -> Dim:
    """The number of elements."""
    size: Dim = 1
    for dim in shape:
        size = size * dim
    return size


def broadcast(*shapes: Shape) -> Shape:
    """The shape to which NumPy's rules broadcast these."""
    result = shapes[0]
    for shape in shapes[1:]:
        if not shape or shape == result[-len(shape) :]:
            continue
        rank = max(len(result), len(shape))
        pairs = zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True)
        dims = [_broadcast_dim(a, b) for a, b in pairs]
        if None in dims:
            raise InvalidModelError(f"the shapes {list(result)} and {list(shape)} do not match")
        result = tuple(dim for dim in dims if dim is not None)
    return result


def _broadcast_dim(a: Dim, b: Dim) -> Dim | None:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int):
        return None if isinstance(b, int) else a
    if isinstance(b, int) or is_capped(a, b) or bounds(b)[0] > 1:
        return b
    return a if is_capped(b, a) or bounds(a)[0] > 1 else Expr.unknown()


def same_dim(a: Dim, b: Dim, what: str) -> Dim:
    """The more telling of two dims that must be equal. `what` names them if they cannot be."""
    if a != b:
        (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
        if a_high < b_low or b_high < a_low:
            raise InvalidModelError(f"{what} do not match: {a} against {b}")
    return b if isinstance(a, Expr) and (isinstance(b, int) or "" in a.symbols) else a


def length_of(vector: Value) -> int:
    """The number of elements of an operand such as a shape or a list of axes."""
    size = size_of(vector.shape)
    if not isinstance(size, int):
        raise Unknown(f"the length of {vector.name!r} is not known")
    if size > MAX_ELEMENTS:
        raise Unknown(f"{vector.name!r} has {size} elements, more than the {MAX_ELEMENTS} that are supported")
    return size


MAX_ELEMENTS = 64
"""The longest integer tensor whose elements are tracked as dims, and the greatest rank."""


def dims_in(vector: Value) -> Shape:
    """The elements of a small integer operand, with fresh unknowns where they are not known."""
    length = length_of(vector)
    if vector.fact.dims is not None:
        return vector.fact.dims
    return vector.ints() or tuple(Expr.unknown(-math.inf) for _ in range(length))


def as_shape(dims: Sequence[Dim]) -> Shape:
    """Dims that an operand gives for a result, which therefore are not negative."""
    if any(bounds(dim)[1] < 0 for dim in dims):
        raise InvalidModelError(f"the shape {list(dims)} has a negative dim")
    return tuple(
        dim if bounds(dim)[0] > -math.inf or "" not in _symbols(dim) else Expr.unknown() for dim in dims
    )


def _symbols(dim: Dim) -> frozenset[str]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def known_ints(value: Value) -> tuple[int, ...]:
    """The elements of an operand that the current rule needs to be constant."""
    ints = value.ints()
    if ints is None:
        raise Unknown(f"{value.name!r} is known only at run time")
    return ints


def known_dim(value: Value, axis: int) -> int:
    """A dim that the current rule needs to be static."""
    dim = value.shape[normal_axis(axis, value.rank)]
    if not isinstance(dim, int):
        raise Unknown(f"axis {axis} of {value.name!r} has no fixed size")
    return dim
