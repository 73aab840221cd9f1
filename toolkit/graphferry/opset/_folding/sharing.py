"""Keeps a computed value from one read to the next, since several constants may be made from it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from graphferry.graph import Array, Tensor

_FEW_READERS = 8
_BUDGETS = 4 << 20, 64 << 20  # Bytes for the values with few readers, and for those with many.


class Results:
    """The values that were last computed whole: the newest, and as many others as fit in a budget."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._arrays: dict[Tensor, Array] = {}
        self._nbytes = 0
        self._lock = threading.RLock()

    def get(self, tensor: Tensor) -> Array | None:
        with self._lock:
            if (array := self._arrays.pop(tensor, None)) is not None:
                self._arrays[tensor] = array
            return array

    def add(self, tensor: Tensor, array: Array) -> None:
        with self._lock:
            if tensor not in self._arrays:
                self.trim()
                self._arrays[tensor] = array
                self._nbytes += _footprint(array)

    def trim(self) -> None:
        """Drop those that were not used for longest, until the rest fit."""
        with self._lock:
            while self._nbytes > self._budget:
                self._nbytes -= _footprint(self._arrays.pop(next(iter(self._arrays))))


def _footprint(array: Array) -> int:
    """A view keeps all of its base alive."""
    return max(array.nbytes, getattr(array.base, "nbytes", 0))


_shared = ContextVar[Sequence[Results]]("results", default=())


@contextmanager
def sharing_results() -> Iterator[None]:
    """Let the reads that are made inside the block share their results."""
    token = _shared.set([Results(budget) for budget in _BUDGETS])
    try:
        yield
    finally:
        _shared.reset(token)


def shared_results(readers: int) -> Results | None:
    """Find where to keep a value from which so many others are computed."""
    stores = _shared.get()
    return stores[readers > _FEW_READERS] if stores and readers else None
