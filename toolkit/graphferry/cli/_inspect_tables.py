"""Lays out an inspection for a terminal."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from graphferry._inspect.inspection import Inspection, Port
from graphferry.cli._common import human_size, printable
from graphferry.errors import Refusal

_NUMERIC = frozenset({"parameters", "size", "multiply-adds", "weights"})
_NODES_NAMED = 3
_PIPE_WIDTH = 400  # In a file, a name that is folded could not be searched for.


def show(inspection: Inspection) -> None:
    """Print the tables, with the totals last, where they stay in view."""
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        for table in _tables(inspection):
            if table.row_count:
                console.print(table, "")
    text = "\n".join(line.rstrip() for line in capture.get().rstrip().split("\n"))
    click.echo(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def _tables(found: Inspection) -> Iterator[Table]:
    yield _table(["input", "type", "shape"], map(_port, found.inputs))
    yield _table(["output", "type", "shape"], map(_port, found.outputs))
    yield _table(
        ["element type", "parameters", "size"],
        ((type, _number(entry.parameters), human_size(entry.bytes)) for type, entry in found.weights.items()),
    )
    yield _table(
        ["heaviest node", "op", "multiply-adds", "weights"],
        ((node.name, node.op, _number(node.macs), human_size(node.bytes)) for node in found.heaviest),
    )
    yield _table(
        ["backend", "refuses", "at", "because"],
        (row for backend, refusals in found.refusals.items() for row in _refused(backend, refusals)),
    )
    yield _table(["", ""], (row for row in _totals(found) if row[1]))


def _totals(found: Inspection) -> Iterator[tuple[str, str]]:
    yield "Symbols", ", ".join(found.symbols)
    yield "Ops", f"{sum(found.ops.values()):,}: {_counts(found.ops)}" if found.ops else "0"
    yield "Parameters", f"{_rounded(found.parameters)} in {human_size(found.bytes)}"
    yield "Multiply-adds", _rounded(found.macs)
    yield "Not counted", _counts(found.uncounted)
    yield "Converts to", ", ".join(name for name, refusals in found.refusals.items() if not refusals)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Cells are Text, so that nothing in a name is read as markup."""
    columns = (Column(h, justify="right" if h in _NUMERIC else "left", overflow="fold") for h in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_header=any(headers), show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell).replace("\n", "\\n")) for cell in row))
    return table


def _port(port: Port) -> tuple[str, str, str]:
    type = (port.type or "?") if port.kind == "tensor" else f"{port.kind} of {port.type or '?'}"
    return port.name, type, "[...]" if port.shape is None else f"[{', '.join(map(str, port.shape))}]"


def _refused(backend: str, refusals: Iterable[Refusal]) -> Iterator[tuple[str, str, str, str]]:
    groups: dict[tuple[str, str], list[str]] = {}
    for node, op, reason in refusals:
        groups.setdefault((op, reason), []).append(node)
    for (op, reason), nodes in groups.items():
        more = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
        yield backend, op or "the model", ", ".join(nodes[:_NODES_NAMED]) + more, reason


def _counts(ops: Mapping[str, int]) -> str:
    return ", ".join(f"{op} {count:,}" for op, count in ops.items())


def _number(count: int | str) -> str:
    return count if isinstance(count, str) else f"{count:,}"


def _rounded(count: int | str) -> str:
    for unit, size in ("trillion", 10**12), ("billion", 10**9), ("million", 10**6):
        if isinstance(count, int) and size <= count < 1000 * size:
            return f"{count / size:.1f} {unit} ({count:,})"
    return _number(count)
