"""Computes the part of a decoder that does not depend on its tokens: its masks and its positions.

That part is a function of three sizes. It can change its behaviour only at a number that it holds, so
it is run on small sizes, on both sides of each such number, and on one long sequence.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, Graph, Node, Tensor, Value, bounds
from graphferry.opset import OpSet
from graphferry.opset._folding.lazy import evaluate
from graphferry.passes._states.ports import Ports

_LONG = 1 << 14
_MAX_LENGTH = 1 << 20  # A greater number only stands for "to the end".
_MAX_ELEMENTS = 1 << 23
_MAX_TABLE_BYTES = 64 << 20
_MAX_NUMBERS = 64


class Sizes(NamedTuple):
    batch: int
    past: int
    length: int

    @property
    def total(self) -> int:
        return self.past + self.length

    @property
    def positions(self) -> Array:
        return np.arange(self.past, self.total, dtype=np.int64)


class _TooLarge(Unsupported):
    """A value would be too large to compute at some sizes."""


class Prober:
    """Knows which values of a graph are independent of its tokens, and computes them without padding."""

    def __init__(self, graph: Graph, ports: Ports, ops: OpSet) -> None:
        self._ports, self._ops = ports, ops
        self._order = {node: k for k, node in enumerate(graph)}
        self.independent = {ports.mask, ports.positions}
        self.counts_past = {ports.mask}
        """The independent values that read the mask, if only for its length."""
        for node in graph:
            operands = [x for x in node.inputs if x]
            if self.independent.issuperset(operands) or (node.op == "Shape" and operands == [ports.tokens]):
                self.independent.update(node.outputs)
                if not self.counts_past.isdisjoint(operands):
                    self.counts_past.update(node.outputs)

    def nodes(self, value: Value) -> list[Node]:
        """The nodes that an independent value is computed by, in order."""
        if value not in self.independent:
            raise Unsupported("it depends on the tokens or on a cache")
        queue = [value.node] if value.node else []
        found = set(queue)
        for node in queue:
            fresh = {x.node for x in node.inputs if x and x.node} - found
            found |= fresh
            queue += fresh
        return sorted(found, key=self._order.__getitem__)

    def samples(
        self, value: Value, fit: Callable[[Array, Sizes], Array], keep: Callable[[Sizes], bool] = bool
    ) -> Iterable[tuple[Sizes, Array]]:
        """The value at each size that matters, longest first. `fit` raises ValueError for a wrong shape.

        Sizes at which the source itself fails lie beyond its context, and are left out.
        """
        nodes = self.nodes(value)
        for sizes in sorted(filter(keep, self._sizes(nodes)), key=lambda sizes: (-sizes.total, sizes)):
            try:
                array = fit(self.compute(value, sizes, nodes), sizes)
            except _TooLarge:
                if sizes.past != _LONG:
                    raise
            except (InvalidModelError, ValueError, IndexError) as error:
                if sizes.total <= 5:
                    raise Unsupported(f"it fails for {sizes.length} tokens after {sizes.past}") from error
            else:
                yield sizes, array

    def always(self, value: Value, test: Callable[[Array, Sizes], Array]) -> bool:
        """Whether all elements of a value pass a test at each size that matters."""
        return all(passed.all() for _, passed in self.samples(value, test))

    def _sizes(self, nodes: list[Node]) -> set[Sizes]:
        numbers: set[int] = set()
        for node in nodes:
            if node.is_constant and (tensor := node.outputs[0].fact.value):
                numbers.update(_whole_numbers(tensor) if tensor.size <= _MAX_NUMBERS else tensor.shape)
        lengths = [(0, 1), (0, 2), (0, 7), (0, 131), (1, 1), (3, 2), (6, 1), (9, 33), (_LONG, 1), (_LONG, 3)]
        for number in numbers:
            if 4 < number < _MAX_LENGTH:
                lengths += [(number - 4, 4), (number - 2, 4), (number - 1, 1), (number + 2, 1)]
        batch = 1 if self._ports.batch == 1 else 2
        return {Sizes(batch if past + length < 64 else 1, past, length) for past, length in lengths}

    def compute(self, value: Value, sizes: Sizes, nodes: list[Node] | None = None) -> Array:
        """An independent value, for sequences with no padding."""
        nodes = nodes or self.nodes(value)
        positions = np.broadcast_to(sizes.positions, (sizes.batch, sizes.length))
        arrays = {self._ports.tokens: positions, self._ports.positions: positions}
        arrays[self._ports.mask] = np.ones((sizes.batch, sizes.total), np.int64)
        readers = Counter([value, *(x for node in nodes for x in node.inputs if x)])
        for node in nodes:
            _check_size(node, sizes)
            results = self._run(node, [x and arrays[x] for x in node.inputs])
            with np.errstate(all="ignore"):
                for y, array in zip(node.outputs, results, strict=False):
                    arrays[y] = array.astype(y.type.dtype, copy=False)
            for x in filter(None, node.inputs):
                readers[x] -= 1
                if not readers[x]:
                    del arrays[x]
        return arrays[value]

    def _run(self, node: Node, operands: list[Array | None]) -> list[Array]:
        if node.is_constant and (tensor := node.outputs[0].fact.value):
            if tensor.nbytes > _MAX_TABLE_BYTES:
                raise Unsupported("it reads a very large table")
            return [tensor.numpy()]
        if node.op == "Shape":
            span = slice(node.attributes.get("start"), node.attributes.get("end"))
            return [np.array(np.shape(operands[0])[span])]  # type: ignore[arg-type]
        if not (rules := self._ops.own("evaluation", node.op)):
            raise Unsupported(f"it uses {node.op}, which cannot be computed ahead")
        return evaluate(rules[0], node, operands)


def _whole_numbers(tensor: Tensor) -> list[int]:
    """The magnitudes of those elements that may be lengths. A mask may count in floats."""
    numbers = tensor.numpy().astype(np.float64).ravel().tolist()
    return [int(abs(number)) for number in numbers if number.is_integer()]


def _check_size(node: Node, sizes: Sizes) -> None:
    shape = () if node.is_constant else node.outputs[0].fact.shape or ()
    dims = (dim if isinstance(dim, int) else dim.substitute(sizes._asdict()) for dim in shape)
    if math.prod(max(bounds(dim)[0], 1) for dim in dims) > _MAX_ELEMENTS and node.op != "Slice":
        raise _TooLarge(f"it is too large to check at {sizes.total} tokens")
