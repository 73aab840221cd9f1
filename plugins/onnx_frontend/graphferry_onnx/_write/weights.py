"""Initializers. Large ones are streamed, into the model's file or into one beside it."""

from collections.abc import Sequence
from typing import NamedTuple

from graphferry.formats import block_header, number_record
from graphferry.graph import Tensor, Value
from graphferry.plugin import Export, OutputFile
from graphferry_onnx._write.records import entries

LARGE = 1024
"""From this many bytes a tensor is streamed. Shape inference must find smaller ones in the model's file."""
_PAGE, _PAGED = 4096, 1 << 20  # Runtimes map a large tensor into memory if it starts on a page.
_ALIGNMENT = 64


class Weight(NamedTuple):
    value: Value
    tensor: Tensor
    head: bytes
    """All of its TensorProto but the data."""

    def opening(self) -> bytes:
        """What stands before its bytes in a graph."""
        head = self.head + block_header(9, self.tensor.nbytes)
        return block_header(5, len(head) + self.tensor.nbytes) + head


def embedded_size(weights: Sequence[Weight]) -> int:
    """The bytes that `embed` writes."""
    return sum(len(weight.opening()) + weight.tensor.nbytes for weight in weights)


def embed(weights: Sequence[Weight], export: Export, file: OutputFile) -> None:
    """Write weights as the last records of the main graph."""
    for weight in weights:
        file.write(weight.opening())
        file.write_constant(export.resolve_constant(weight.value))


def write_side_file(weights: Sequence[Weight], export: Export) -> bytes:
    """Write weights to MODEL.onnx.data. Returns the records of the initializers that point there."""
    path = export.path.with_name(f"{export.path.name}.data")
    file, records = export.open(path), []
    for value, tensor, head in weights:
        file.write(bytes(-file.tell() % (_PAGE if tensor.nbytes >= _PAGED else _ALIGNMENT)))
        place = {"location": path.name, "offset": str(file.tell()), "length": str(tensor.nbytes)}
        file.write_constant(export.resolve_constant(value))
        body = head + entries(13, place.items()) + number_record(14, 1)
        records.append(block_header(5, len(body)) + body)
    return b"".join(records)
