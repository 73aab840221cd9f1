"""The storage of a value that an op computes from other tensors, when it is read."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import TypeVar

import numpy as np

from graphferry._support.plugin_errors import blaming
from graphferry.errors import GraphferryError, InvalidModelError, PluginError, Unsupported
from graphferry.graph import Array, ElementType, Fact, Node, Tensor, _boxes
from graphferry.graph._boxes import Box
from graphferry.graph._graph import POSTPONED
from graphferry.graph._runtime_info import Mark
from graphferry.graph._tensor import PIECE_ELEMENTS, Lazy
from graphferry.opset._folding.piecewise import PIECEWISE, RESHAPES, Steps, broadcast_box
from graphferry.opset._folding.sharing import Results, shared_results
from graphferry.opset._rules import Rule

DEFERRED = "graphferry.Deferred"
"""The op of a postponed node with no operands, whose attribute `value` is a lazy tensor."""
MAX_WHOLE_BYTES = 64 << 20
"""The most that folding reads or makes with an op that cannot work piece by piece."""
_THREADS = 2
_REDUCING = 8  # An op that reads this many elements for each that it makes is not run again for each piece.
_LEAST_PIECE = 1 << 16
_STRIDED_BYTES = 16 << 20
_FLIP_DEPTH = 6
_MAX_ROUTES = 64
_RECENT = 3  # Pieces kept, so that a value which feeds both sides of an op is computed once.
_A = TypeVar("_A")
_B = TypeVar("_B")


def deferred_node(tensor: Tensor) -> Node:
    """A postponed node that holds a lazy tensor, not yet in a graph."""
    domain, _, op_type = DEFERRED.partition(".")
    node = Node(op_type, (), {"value": tensor}, domain=domain)
    node.rt_info[POSTPONED] = Mark()
    node.outputs[0].fact = Fact.of(tensor)
    return node


def evaluate(rule: Rule, node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """Run an evaluation rule. Overflow and division by zero give what they give at run time."""
    with np.errstate(all="ignore"):
        results = rule.call(node, arrays)
    return [np.asarray(r) for r in results] if isinstance(results, list | tuple) else [np.asarray(results)]


def conform(array: Array, fact: Fact, rule: Rule, node: Node) -> Array:
    """Check a result against its fact. NumPy may have widened it, which is undone."""
    found, type = ElementType.of(array.dtype), fact.type
    widened = type and ((found.is_float and type.is_float) or (found.is_integer and type.is_integer))
    if (type not in (None, found) and not widened) or fact.static_shape not in (None, array.shape):
        problem = f"evaluates to {found}{list(array.shape)}, but is declared as {fact}"
        if rule.plugin:
            raise PluginError(f"plugin {rule.plugin!r}: {node} {problem}")
        raise InvalidModelError(f"it {problem}")
    with np.errstate(all="ignore"):
        return array.astype((type or found).dtype, copy=False)


def is_piecewise(rule: Rule, node: Node) -> bool:
    return rule.elementwise or rule.kind == "pieces" or node.op in PIECEWISE


def check_pieces(rule: Rule, node: Node, inputs: Sequence[Tensor | None], facts: Sequence[Fact]) -> None:
    """Run a rule up to its first request, so that it declines now, while the node can stay."""
    if len(facts) != 1:
        raise Unsupported("only one output can be evaluated in pieces")
    with _blaming(rule, node):
        next(
            rule.call(node, [tuple(range(min(dim, 1)) for dim in facts[0].static_shape or ()), *inputs]), None
        )


def _blaming(rule: Rule, node: Node) -> AbstractContextManager[None]:
    return blaming(rule.plugin, f"the pieces of {node}") if rule.plugin else nullcontext()


def is_tangled(tensor: Tensor) -> bool:
    """Whether it joins so many computed values that reading it could take exponential time."""
    storage = tensor.storage
    if not isinstance(storage, Derived):
        return False
    return storage._routes > max([_MAX_ROUTES, *(s._routes for s in _derived(storage._inputs))])


def _derived(tensors: Iterable[Tensor | None]) -> set[Derived]:
    return {t.storage for t in tensors if t and isinstance(t.storage, Derived)}


class Derived(Lazy):
    """Storage that is computed from other tensors, by steps that ask for boxes of them."""

    __slots__ = (
        "_costly",
        "_inputs",
        "_piecewise",
        "_readers",
        "_routes",
        "_strided",
        "_throughout",
        "_width",
    )

    def __init__(
        self, inputs: Sequence[Tensor | None], *, piecewise: bool, strided: bool = False, costly: bool = False
    ) -> None:
        self._inputs, self._piecewise = tuple(inputs), piecewise
        lazy = [t.storage for t in inputs if t and isinstance(t.storage, Lazy)]
        operands = _derived(inputs)
        self._readers = 0  # How many others are computed from it.
        for operand in operands:
            operand._readers += 1
        # By how many routes one of its elements may come from one source, which is computed anew for each.
        self._routes: int = max((s._routes for s in operands), default=1) if piecewise else 1
        self._throughout = piecewise and all(storage.is_piecewise for storage in lazy)
        self._costly = costly or any(storage.is_costly for storage in lazy)
        self._strided: bool = strided or any(s._strided for s in operands)
        widths = [t.type.dtype.itemsize for t in inputs if t and t.size > PIECE_ELEMENTS]
        self._width: int = max([2, *widths, *(s._width for s in operands)])

    @property
    def is_piecewise(self) -> bool:
        return self._throughout

    @property
    def is_costly(self) -> bool:
        return self._costly

    def read(self, tensor: Tensor, box: Box) -> Array:
        return _Reader().read(tensor, box)

    def pieces(self, tensor: Tensor) -> Iterator[Array]:
        # A piece of a transposed matrix visits every row of its source, so fewer pieces are cheaper.
        limit = _STRIDED_BYTES // self._width if self._strided else PIECE_ELEMENTS
        boxes = _boxes.partition(_boxes.whole(tensor.shape), limit)
        if tensor.size <= PIECE_ELEMENTS:
            return map(tensor.read, boxes)
        if not self._throughout:
            reader = _Reader()
            return (reader.read(tensor, box) for box in boxes)
        return map_ahead(tensor.read, boxes)

    @abstractmethod
    def _steps(self, tensor: Tensor, box: Box) -> Steps: ...


class Computed(Derived):
    """One output of a node whose operands are all tensors. It outlives the node's place in a graph."""

    __slots__ = ("_index", "_node", "_ratio", "_rule")

    def __init__(
        self, rule: Rule, node: Node, inputs: Sequence[Tensor | None], index: int, fact: Fact
    ) -> None:
        """`fact` is that of the output. A small result of a reduction is computed whole, from pieces."""
        size = max(math.prod(fact.static_shape or ()), 1)
        self._ratio = sum(t.size for t in inputs if t) // size if rule.kind == "pieces" else 1
        reduces = self._ratio >= _REDUCING and bool(fact.type and fact.type.nbytes(size) <= MAX_WHOLE_BYTES)
        piecewise = is_piecewise(rule, node) and not reduces
        super().__init__(inputs, piecewise=piecewise, strided=node.op == "Transpose", costly=reduces)
        self._rule, self._node, self._index = rule, node, index
        if rule.elementwise:
            self._routes = sum(s._routes for s in _derived(inputs)) or 1

    def relabels(self) -> Tensor | None:
        return self._inputs[0] if self._node.op in RESHAPES else None

    def transposes(self, tensor: Tensor, depth: int = _FLIP_DEPTH) -> Tensor | None:
        """The transpose of this matrix, if that can be read without moving any element."""
        if self._rule.elementwise and self._strided and depth and len(tensor.shape) == 2:
            flipped = [x and _flipped(x, depth - 1) for x in self._inputs]
            if flipped.count(None) > self._inputs.count(None):
                return None
            storage = Computed(self._rule, self._node, flipped, self._index, Fact.of(tensor))
            return Tensor(tensor.type, tensor.shape[::-1], storage)
        source = self._inputs[0]
        is_swap = self._node.op == "Transpose" and self._node.attributes.get("perm") in (None, (1, 0))
        return source if is_swap and source and len(source.shape) == 2 else None

    def _steps(self, tensor: Tensor, box: Box) -> Steps:
        node, rule = self._node, self._rule
        try:
            if rule.kind == "pieces":
                return (yield from self._by_rule(tensor, box))
            if node.op in PIECEWISE:
                return (yield from PIECEWISE[node.op](box, node, tensor.shape, self._index, *self._inputs))
            arrays: list[Array | None] = []
            for operand in self._inputs:
                if operand is None:
                    arrays.append(None)
                else:
                    part = (
                        broadcast_box(box, operand.shape) if rule.elementwise else _boxes.whole(operand.shape)
                    )
                    arrays.append((yield operand, part))
            result = evaluate(rule, node, arrays)[self._index]
            return conform(result, Fact(tensor.type, _boxes.extent(box)), rule, node)
        except PluginError:
            raise
        except (GraphferryError, IndexError) as error:
            raise InvalidModelError(f"{node} cannot be evaluated: {error}") from error

    def _by_rule(self, tensor: Tensor, box: Box) -> Steps:
        """Ask a `pieces` rule for a box, in parts for which it need not read much at once."""
        parts, rule, node = [], self._rule, self._node
        for part in _boxes.partition(box, max(PIECE_ELEMENTS // max(self._ratio, 1), _LEAST_PIECE)):
            with _blaming(rule, node):
                result = np.asarray((yield from rule.call(node, [part, *self._inputs])))
            parts.append(conform(result, Fact(tensor.type, _boxes.extent(part)), rule, node).reshape(-1))
        return np.concatenate(parts).reshape(_boxes.extent(box))


def _flipped(operand: Tensor, depth: int) -> Tensor | None:
    """An operand of an elementwise op on matrices, transposed, if that moves no element."""
    shape, storage = (1, 1, *operand.shape)[:-3:-1], operand.storage
    if isinstance(storage, Lazy):
        return storage.transposes(operand, depth) if isinstance(storage, Computed) else None
    if 1 not in shape:
        return None
    return Tensor(operand.type, shape, storage.reshape(shape) if isinstance(storage, np.ndarray) else storage)


def mapped(source: Tensor, type: ElementType, function: Callable[[Array, Box], Array]) -> Tensor:
    """A lazy tensor of the source's shape, each box of which is a function of that box of the source."""
    return Tensor(type, source.shape, _Mapped(source, function))


class _Mapped(Derived):
    __slots__ = ("_function", "_source")

    def __init__(self, source: Tensor, function: Callable[[Array, Box], Array]) -> None:
        super().__init__([source], piecewise=True)
        self._source, self._function = source, function

    def _steps(self, tensor: Tensor, box: Box) -> Steps:
        return self._function((yield self._source, box), box)


class _Reader:
    """Reads boxes of computed tensors. What must be computed whole is kept while pieces still need it."""

    def __init__(self) -> None:
        self._wholes: dict[Tensor, Array] = {}

    def read(self, tensor: Tensor, box: Box) -> Array:
        earlier, self._wholes = self._wholes, {}
        recent: deque[tuple[Tensor, Box, Array]] = deque(maxlen=_RECENT)
        stack: list[tuple[Steps, Tensor, Box]] = []
        answer = self._begin(tensor, box, stack, earlier, recent)
        while stack:
            try:
                request = next(stack[-1][0]) if answer is None else stack[-1][0].send(answer)
            except StopIteration as stop:
                answer = stop.value
                _, done, part = stack.pop()
                recent.append((done, part, stop.value))
                _share(done, stop.value)
            else:
                answer = self._begin(*request, stack, earlier, recent)
        assert answer is not None
        return answer

    def _begin(
        self,
        tensor: Tensor,
        box: Box,
        stack: list[tuple[Steps, Tensor, Box]],
        earlier: dict[Tensor, Array],
        recent: Iterable[tuple[Tensor, Box, Array]],
    ) -> Array | None:
        """Answer a request, or push the steps that will."""
        storage = tensor.storage
        if (tensor.is_piecewise and not isinstance(storage, Derived)) or not all(box):
            return tensor.read(box)
        for known, part, array in recent:
            if known is tensor and part == box:
                return array
        if (shared := _results_for(tensor)) and (whole := shared.get(tensor)) is not None:
            return whole[_boxes.index(box)]
        if isinstance(storage, Derived) and storage._piecewise:
            steps = storage._steps(tensor, box)
        else:
            steps = self._through_whole(tensor, box, earlier)
        stack.append((steps, tensor, box))
        return None

    def _through_whole(self, tensor: Tensor, box: Box, earlier: dict[Tensor, Array]) -> Steps:
        array = self._wholes.get(tensor, earlier.get(tensor))
        if array is None and isinstance(tensor.storage, Derived):
            if shared := _results_for(tensor):
                shared.trim()
            array = yield from tensor.storage._steps(tensor, _boxes.whole(tensor.shape))
            _share(tensor, array)
        elif array is None:
            array = tensor.numpy()
        self._wholes[tensor] = array
        return array[_boxes.index(box)]


def _results_for(tensor: Tensor) -> Results | None:
    return shared_results(tensor.storage._readers) if isinstance(tensor.storage, Derived) else None


def _share(tensor: Tensor, array: Array) -> None:
    if array.shape == tensor.shape and (shared := _results_for(tensor)):
        shared.add(tensor, array)


def map_ahead(function: Callable[[_A], _B], items: Iterable[_A], threads: int = _THREADS) -> Iterator[_B]:
    """`map` on a few threads, each of which runs at most one item ahead of the consumer."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(threads, "graphferry") as pool:
        pending: deque[Future[_B]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
