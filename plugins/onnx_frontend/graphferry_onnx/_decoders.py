"""The interface that the frontend translates from. The protobuf reader is one implementation of it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from graphferry.formats import block_record, number_record, text_record
from graphferry.graph import ElementType, FileRange

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class ExternalLocation(NamedTuple):
    """Bytes in a side file, whose path is relative to the model's folder."""

    path: str
    offset: int = 0
    length: int | None = None


@dataclass(slots=True, eq=False)
class TensorMetaInfo:
    """A tensor's description. It is a constant if one of `data`, `external` and `any_data` is set."""

    name: str
    type: ElementType | None = None
    shape: Sequence[int | str | None] | None = None
    """A dim is a size, a symbol's name, or None. A shape of None has no known rank."""
    data: bytes | bytearray | memoryview | FileRange | None = None
    """Row-major little-endian bytes, with sub-byte elements packed. They are borrowed, not copied."""
    external: ExternalLocation | None = None
    any_data: Any = None
    """Elements with no flat bytes: a list of strings, a list or array of numbers, or a Tensor."""
    kind: Literal["tensor", "sequence", "optional", "map"] = "tensor"

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.external is not None or self.any_data is not None


class TensorDecoder(NamedTuple):
    """A graph's input, output or weight, or an inner tensor's description. An index of -1 means neither."""

    info: TensorMetaInfo
    input_index: int = -1
    output_index: int = -1


class AttributeReference(NamedTuple):
    """In a function's body: the value of the caller's attribute with this name."""

    name: str


class OperationDecoder(NamedTuple):
    """One node. Tensor names link it to the others, and an empty name is an omitted operand.

    An attribute is a number, a string, a sequence of those, a TensorMetaInfo or a GraphIterator.
    """

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = _NOTHING
    name: str = ""
    domain: str = ""
    overload: str = ""


class Function(NamedTuple):
    """A model-local function. Its body's iterator gives its inputs, outputs and opset imports."""

    domain: str
    name: str
    body: GraphIterator
    defaults: Mapping[str, Any] = _NOTHING
    overload: str = ""


class GraphIterator(ABC):
    """A graph, as decoders in any order. Iterating must be repeatable.

    Only `__iter__` is asked of a subgraph.
    """

    @abstractmethod
    def __iter__(self) -> Iterator[TensorDecoder | OperationDecoder]: ...

    def opset_imports(self) -> Mapping[str, int]:
        """The version of each domain. "ai.onnx" and "" are the same."""
        return _NOTHING

    def name(self) -> str:
        return ""

    def metadata(self) -> Mapping[str, str]:
        return _NOTHING

    def functions(self) -> Sequence[Function]:
        return ()

    def model_dir(self) -> Path | None:
        """The folder that holds external data. Without one, external data is refused."""
        return None

    def _origin(self) -> Callable[[], bytes]:
        """Gives a ModelProto without weights, from which the writer takes what the graph cannot hold."""
        imports = self.opset_imports().items()
        records = [block_record(8, text_record(1, name) + number_record(2, n)) for name, n in imports]
        return functools.partial(b"".join, records)
