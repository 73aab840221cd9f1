"""Forms: the ways in which a value crosses the border of a subgraph as a fixed list of tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from graphferry.errors import Unknown, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, unknown_shape
from graphferry.opset._sequences import MAYBE, STACKED, Stack, is_unpacked, items_of, listed, spelling


class TensorEncoding(NamedTuple):
    """A tensor or a sequence, which may be optional. What an empty one does not show is None."""

    kind: Literal["tensor", "sequence"] | None
    type: ElementType | None
    ranks: frozenset[int | None] = frozenset()
    """Those of the tensor or of the items."""
    length: int | None = None
    """That of a sequence which crosses item by item."""
    optional: bool = False
    sizes: tuple[int, ...] = ()
    """Those that the placeholder of an empty optional should have, for its readers to accept it."""

    def join(self, other: TensorEncoding) -> TensorEncoding:
        """The form that serves both."""
        if self.kind and other.kind and self.kind != other.kind:
            raise Unsupported(f"a result is a {self.kind} one way and a {other.kind} the other")
        length = self.length if self.length == other.length else None
        ranks, optional = self.ranks | other.ranks, self.optional or other.optional
        return TensorEncoding(self.kind or other.kind, self.type or other.type, ranks, length, optional)

    @property
    def rank(self) -> int:
        rank, *others = self.ranks or [0]
        if rank is None or others:
            raise Unknown("the tensors of a sequence or an optional have no one rank")
        return rank

    def parts(self, op: Builder, value: Value) -> list[Value]:
        """The tensors that stand for a value."""
        if self.optional:
            present, content = _opened(value)
            flag = op.constant(True) if present is None else present
            return [flag, *self._replace(optional=False).parts(op, content or self._placeholder(op))]
        if self.kind != "sequence":
            return [value]
        if self.length is not None:
            return items_of(value) or []
        stack = Stack.of(op, value, self.rank)
        if stack.data.rank != self.rank + 1:
            raise Unsupported("the tensors of a sequence differ in rank")
        return [stack.data, stack.rows(op)] if self.rank else [stack.data]

    def whole(self, op: Builder, parts: Iterator[Value]) -> Value:
        """The value for which the next tensors stand."""
        if self.optional:
            return op.call(MAYBE, next(parts), self._replace(optional=False).whole(op, parts))
        if self.kind != "sequence":
            return next(parts)
        if self.length is not None:
            return listed(op, [next(parts) for _ in range(self.length)], self._type)
        return Stack(next(parts), next(parts) if self.rank else None).sequence(op)

    def facts(self, fact: Fact) -> list[Fact]:
        """What holds of the parts on any iteration of a loop. `fact` is that of the whole."""
        if self.kind != "sequence" and not self.optional:
            return [fact]
        flag = [Fact(ElementType.BOOL, ())] if self.optional else []
        if self.kind != "sequence":
            return [*flag, Fact(self.type, unknown_shape(self.rank))]
        data, shapes = unknown_shape(self.rank + 1), (*unknown_shape(1), self.rank)
        return [*flag, Fact(self.type, data), *([Fact(ElementType.INT64, shapes)] if self.rank else [])]

    @property
    def _type(self) -> ElementType:
        return self.type or ElementType.FLOAT

    def _placeholder(self, op: Builder) -> Value:
        if self.kind == "sequence":
            return listed(op, [], self._type)
        zero = op.constant(0, self._type) if self.sizes else None
        return (
            op.Expand(zero, self.sizes) if zero else op.constant(np.zeros((1,) * self.rank, self._type.dtype))
        )


def _opened(value: Value) -> tuple[Value | None, Value | None]:
    """The flag and the content of an optional. Any other value is its own content."""
    if value.fact.kind != "optional":
        return None, value
    present, content = spelling(value).inputs
    return present, content


def _rank(value: Value) -> int | None:
    return None if value.fact.shape is None else value.rank


def form_of(value: Value) -> TensorEncoding:
    """The form of a tensor, or of a structure that is spelt."""
    present, content = _opened(value)
    if present is not None:
        return (form_of(content) if content else TensorEncoding(None, value.fact.type))._replace(
            optional=True
        )
    if value.fact.kind == "tensor":
        return TensorEncoding("tensor", value.fact.type, frozenset([_rank(value)]))
    if (items := items_of(value)) is not None:
        return TensorEncoding("sequence", value.fact.type, frozenset(map(_rank, items)), len(items))
    data = spelling(value).inputs[0]
    assert data is not None
    return TensorEncoding("sequence", value.fact.type, frozenset([data.rank - 1]))


def form_in_loop(initial: Value, result: Value) -> TensorEncoding:
    """The form of a carried value. An empty one has that of what the body puts into it."""
    form = form_of(initial)._replace(length=None)
    form = form._replace(optional=form.optional or result.fact.kind == "optional")
    if form.ranks:
        return form
    for source in _sources(result):
        if source.fact.kind == "sequence":
            form = form._replace(kind="sequence")
        if (source.fact.kind == "sequence" and is_unpacked(source)) or source.fact.shape is not None:
            ranks = form_of(source).ranks - {None}
            if ranks:
                sizes = tuple(dim if isinstance(dim, int) else 1 for dim in source.fact.shape or ())
                return form._replace(kind=form.kind or "tensor", ranks=ranks, sizes=sizes)
    return form


def _sources(result: Value) -> Iterator[Value]:
    """A structure, then the structures that it is made from and the tensors that are put into those."""
    pending, seen = [result], {result}
    while pending:
        yield (value := pending.pop())
        if (node := value.node) is None or node.op == STACKED:
            continue
        if value.fact.kind == "tensor" and node.op != "If":
            continue
        found = [v for v in node.inputs if v and v.fact.kind != "tensor" and value.fact.kind != "tensor"]
        if node.op in ("Optional", "SequenceInsert"):
            found += filter(None, node.inputs[:2])
        elif node.op == MAYBE:
            found += filter(None, node.inputs[1:])
        found += [graph.outputs[value.index + (node.op == "Loop")] for graph in node.subgraphs]
        pending += [v for v in found if v not in seen]
        seen.update(found)
