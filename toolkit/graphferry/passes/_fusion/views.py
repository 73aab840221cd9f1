"""Looks behind the nodes that only rearrange or scale an operand of attention.

Exporters transpose keys and repeat shared heads in many ways. So no spelling is matched: the axes are
followed through the nodes, and what counts is where each of them ends up.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from graphferry.errors import Unsupported
from graphferry.graph import Dim, Shape, Value
from graphferry.opset import Builder, size_of
from graphferry.rewrite import Pattern

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVED = Pattern(lambda p, x: p.call([*_RESHAPES, "Cast", "Expand", "Tile", "Transpose"], x, ...))
_SCALED = Pattern(lambda p, x, factor: p.call(["Mul", "Div"], x, factor))
_MAX_STEPS = 12
_REPEAT = -1


class _Run(NamedTuple):
    """A factor of an axis of the source, or with the axis `_REPEAT`, a number of copies."""

    axis: int
    size: Dim
    rank: tuple[int, ...] = ()
    """Orders the factors into which an axis was cut."""


class View(NamedTuple):
    """Says that an operand is `source`, rearranged, times `factor`, with each head repeated in its place."""

    source: Value
    order: tuple[int, ...]
    shape: Shape
    """Batch, distinct heads, length and width."""
    length_axis: int | None
    factor: float

    def build(self, op: Builder, x: Value) -> Value:
        """Rearrange the source, or a value that differs from it only in length, into the view's shape."""
        y = x if self.order == tuple(range(x.rank)) else op.Transpose(x, perm=self.order)
        if tuple(self.source.shape[axis] for axis in self.order) == self.shape:
            return y
        length = 1 if self.length_axis is None else op.dim(x, self.length_axis)
        return op.Reshape(y, op.dims(-1, int(self.shape[1]), length, int(self.shape[3])))  # type: ignore[arg-type]


def unscaled(y: Value) -> tuple[Value, float] | None:
    """The value that was multiplied by a positive number to give `y`, and that number."""
    for match in _SCALED.matches(y):
        x, factor = match.bindings["x"], match.bindings["factor"].fact
        if factor.shape is not None and size_of(factor.shape) == 1 and (factor.uniform or 0) > 0:
            return x, factor.uniform if match.nodes[0].op == "Mul" else 1 / factor.uniform
    return None


def deepest_view(operand: Value, *, transposed: bool = False) -> View:
    """The earliest view of an operand of rank 4. If `transposed`, its length is its last axis."""
    chain, factors = [operand], [1.0]
    while len(chain) < _MAX_STEPS and not chain[-1].is_output:
        moved = _MOVED.match(chain[-1])
        x, factor = (moved.bindings["x"], 1.0) if moved else unscaled(chain[-1]) or (None, 1.0)
        if x is None or x.fact.shape is None or not x.type.is_float or x.type.bits < 16 or x.fact.value:
            break
        chain.append(x)
        factors.append(factors[-1] * factor)
    for depth in reversed(range(len(chain))):
        try:
            return _view(chain[depth::-1], factors[depth], transposed)
        except Unsupported:
            continue
    raise Unsupported("an operand is empty, or has no fixed number of heads or no fixed width")


def _view(path: Sequence[Value], factor: float, transposed: bool) -> View:
    source = path[0]
    runs = [_Run(axis, size) for axis, size in enumerate(source.shape) if size != 1]
    for x, y in pairwise(path):
        runs = [run for group in _moved(runs, x, y) for run in group]
    batch, heads, length, width = _grouped(runs, path[-1].shape)
    if transposed:
        length, width = width, length
    while heads and heads[-1].axis == _REPEAT:
        heads.pop()
    groups = batch, heads, length, width
    runs = [run for group in groups for run in group]
    order = list(dict.fromkeys(run.axis for run in runs))
    shape = tuple(size_of(run.size for run in group) for group in groups)
    is_whole = runs == sorted(runs, key=lambda run: (order.index(run.axis), run.rank))
    if _REPEAT in order or not is_whole or len(length) > 1 or any(run.rank for run in length):
        raise Unsupported("its axes are mixed")
    if not isinstance(shape[1], int) or not isinstance(shape[3], int):
        raise Unsupported("its heads are not fixed")
    units = [axis for axis, size in enumerate(source.shape) if size == 1]
    for place, axis in zip([k for k, group in enumerate(groups) if not group] + [4] * len(units), units):  # noqa: B905
        order.insert(place, axis)
    return View(source, tuple(order), shape, length[0].axis if length else None, factor)


def _moved(runs: list[_Run], x: Value, y: Value) -> Iterator[list[_Run]]:
    """The runs of `y`, outermost first, from those of the operand `x` of its node."""
    node = y.node
    if node and node.op == "Transpose":
        groups = _grouped(runs, x.shape)
        yield from (groups[axis] for axis in node.attributes.get("perm") or reversed(range(x.rank)))
    elif node and node.op in ("Expand", "Tile"):
        shape = (1,) * (y.rank - x.rank) + x.shape
        for group, before, after in zip(_grouped(runs, shape), shape, y.shape, strict=True):
            if before != after and before != 1:
                raise Unsupported("it may repeat an axis as a whole")
            yield group if before == after else [_Run(_REPEAT, after)]
    else:
        yield runs


def _grouped(runs: list[_Run], shape: Shape) -> list[list[_Run]]:
    """The runs that make up each axis of a shape. One that spans two axes is cut."""
    pending, groups = runs[::-1], []
    for size in shape:
        groups.append(group := list[_Run]())
        while size != 1:
            if not pending or 0 in (size, pending[-1].size):
                raise Unsupported("the shape does not follow from its source")
            run = pending.pop()
            if size // run.size * run.size != size:
                if run.size // size * size != run.size:
                    raise Unsupported("the shape does not follow from its source")
                pending.append(_Run(run.axis, run.size // size, (*run.rank, 1)))
                run = _Run(run.axis, size, (*run.rank, 0))
            group.append(run)
            size //= run.size
    if pending:
        raise Unsupported("the shape does not follow from its source")
    return groups
