"""Postponed constants: values that are computed only while they are written, piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphferry.errors import GraphferryError, InvalidModelError
from graphferry.graph import Array, ElementType, FileRange, Graph, Node, Tensor, Value, _boxes
from graphferry.graph._graph import POSTPONED
from graphferry.graph._packing import pack
from graphferry.graph._runtime_info import Mark
from graphferry.graph._tensor import PIECE_ELEMENTS, Lazy
from graphferry.hookspecs import hookimpl
from graphferry.opset._folding.lazy import deferred_node

__all__ = ["ConstantData", "is_postponed", "make_postponed_constant", "make_postponed_constant_from_node"]

Piece: TypeAlias = bytes | bytearray | memoryview | FileRange
_CHUNK_BYTES = 4 << 20
_SMALL = 4096  # Elements. Copying so few is quicker than walking their pieces.


def make_postponed_constant_from_node(node: Node) -> Value:
    """Mark a node, so that it is evaluated when saved and written as a plain constant.

    It keeps its op and its inputs, which may be any chain of ops that starts from constants. Producers
    that feed only postponed nodes are not written.
    """
    if len(node.outputs) != 1:
        raise InvalidModelError(f"{node} cannot be postponed: it has {len(node.outputs)} outputs")
    node.rt_info[POSTPONED] = Mark()
    return node.outputs[0]


def make_postponed_constant(
    graph: Graph,
    type: ElementType,
    shape: Sequence[int],
    maker: Callable[[], ArrayLike],
    name: str = "postponed",
) -> Value:
    """Add a constant that `maker` produces whenever it is read. The result must have this type and shape."""
    node = deferred_node(Tensor(type, shape, _Made(maker, name)))
    node.name, node.outputs[0].names = name, (name,)
    return graph.insert(node, next(iter(graph), None)).outputs[0]


def is_postponed(node: Node) -> bool:
    """Whether a node carries the mark."""
    return POSTPONED in node.rt_info


@dataclass(frozen=True, eq=False)
class ConstantData:
    """The bytes of one constant: row-major, little-endian, with sub-byte elements packed.

    The size comes first, so that a backend can write a header. `pieces` can be walked once; each is of
    bounded size, or is an untouched range of a file, which the kernel can copy.
    """

    nbytes: int
    pieces: Iterable[Piece]
    strings: Sequence[bytes] | None = None
    """The flat elements of a string tensor, which has no pieces: each format encodes them its own way."""

    def chunks(self) -> Iterator[bytes | bytearray | memoryview]:
        """The pieces, with file ranges read into memory a few megabytes at a time."""
        for piece in self.pieces:
            if isinstance(piece, FileRange):
                yield from map(FileRange.read, piece.split(_CHUNK_BYTES))
            else:
                yield piece


@hookimpl(trylast=True)
def resolve_constant(constant: Value) -> ConstantData:
    """The toolkit's own answer to the hook. It keeps nothing once the pieces have been walked."""
    tensor = constant.fact.value
    if tensor is None:
        raise InvalidModelError(f"{constant.name!r} is not a constant")
    tensor = tensor.before_reshapes()
    if tensor.type is ElementType.STRING:
        return ConstantData(0, (), [text.encode("utf-8", "surrogateescape") for text in tensor.numpy().flat])
    if isinstance(tensor.storage, FileRange):
        return ConstantData(tensor.nbytes, [tensor.storage])
    if isinstance(tensor.storage, np.ndarray) and tensor.size <= _SMALL and tensor.type.bits >= 8:
        return ConstantData(tensor.nbytes, [tensor.storage.tobytes()])
    return ConstantData(tensor.nbytes, _encode(tensor))


def _encode(tensor: Tensor) -> Iterator[memoryview]:
    if tensor.type.bits >= 8:
        for piece in tensor.pieces():
            yield np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
        return
    rest = np.empty(0, np.uint8)
    flat = (
        piece.view(np.uint8).reshape(-1) for piece in tensor.pieces()
    )  # NumPy is faster on its own types.
    for elements in (run[k : k + PIECE_ELEMENTS] for run in flat for k in range(0, len(run), PIECE_ELEMENTS)):
        elements = np.concatenate([rest, elements]) if len(rest) else elements
        whole = len(elements) // 8 * 8  # Eight elements always end on a byte.
        yield pack(elements[:whole], tensor.type).data
        rest = elements[whole:]
    yield pack(rest, tensor.type).data


class _Made(Lazy):
    __slots__ = ("_maker", "_name")

    def __init__(self, maker: Callable[[], ArrayLike], name: str) -> None:
        self._maker, self._name = maker, name

    def read(self, tensor: Tensor, box: _boxes.Box) -> Array:
        label = f"the postponed constant {self._name!r}"
        try:
            made = Tensor.of(self._maker())
        except GraphferryError:
            raise
        except Exception as error:
            raise InvalidModelError(f"{label} could not be made: {error!r}") from error
        if (made.type, made.shape) != (tensor.type, tensor.shape):
            raise InvalidModelError(f"{label} is declared as {tensor}, but was made as {made}")
        return made.read(box)
