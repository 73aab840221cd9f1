"""Puts operations in an order in which they can run. Tools that edit models often leave another."""

from collections.abc import Sequence

from graphferry.formats import topological_order
from graphferry_onnx._decoders import GraphIterator, OperationDecoder
from graphferry_onnx._read.faults import malformed
from graphferry_onnx._read.limits import check_nesting


def in_order(operations: Sequence[OperationDecoder]) -> Sequence[int]:
    """The positions of the operations: producers first, and otherwise as they came."""
    if _is_ordered(operations):
        return range(len(operations))
    producers = {name: k for k, operation in enumerate(operations) for name in operation.outputs if name}
    reads = [_reads(operation) for operation in operations]

    def cycle_error(ring: list[int]) -> Exception:
        names = ", ".join(repr(operations[k].name or operations[k].outputs[0]) for k in ring[:8])
        return malformed(f"the graph has a cycle, through {names}")

    return topological_order(
        range(len(operations)), lambda k: [producers[n] for n in reads[k] if n in producers], cycle_error
    )


def _is_ordered(operations: Sequence[OperationDecoder]) -> bool:
    later: set[str] = set()
    for operation in reversed(operations):
        later.update(operation.outputs)
        later.discard("")
        if not later.isdisjoint(_reads(operation) if operation.attributes else operation.inputs):
            return False
    return True


def _reads(operation: OperationDecoder, depth: int = 0) -> Sequence[str]:
    """The names that an operation reads, those that its subgraphs capture included."""
    names = operation.inputs
    for value in operation.attributes.values():
        if type(value) not in (int, float, str, tuple) and isinstance(value, GraphIterator):
            names = [*names, *_free_names(value, depth + 1)]
    return names


def _free_names(graph: GraphIterator, depth: int) -> list[str]:
    check_nesting(depth)
    read: list[str] = []
    defined: set[str] = set()
    for decoder in graph:
        if isinstance(decoder, OperationDecoder):
            read += _reads(decoder, depth)
            defined.update(decoder.outputs)
        elif decoder.input_index >= 0 or decoder.info.is_constant:
            defined.add(decoder.info.name)
        elif decoder.output_index >= 0:
            read.append(decoder.info.name)
    return [name for name in dict.fromkeys(read) if name not in defined]
