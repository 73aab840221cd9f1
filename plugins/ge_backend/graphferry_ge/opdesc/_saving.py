"""Writes a model: the .air file, the side files of its weights, and the text dump."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from graphferry import Toolkit
from graphferry.errors import OutputError
from graphferry.graph import ElementType, Value, constant_node
from graphferry.plugin import Export, OutputFile
from graphferry.postponed import ConstantData
from graphferry_ge.opdesc._encoding import Gap, Part, Storage, encode, string_bytes
from graphferry_ge.opdesc._graph import GeModel, OpDesc
from graphferry_ge.opdesc._prototypes import Prototype
from graphferry_ge.opdesc._validation import validate
from graphferry_ge.opdesc._weights import CONST_TYPES, get_weights

MAX_BYTES = 2**31 - 1
"""The largest message that protobuf reads."""
_SMALL = 1024  # Shapes and axes stay in the model and in its dump, where shape inference finds them.
_BATCH = 4096


def save(
    model: GeModel,
    path: str | os.PathLike[str],
    *,
    external_weights: bool = False,
    text_dump: bool = False,
    prototypes: Iterable[Prototype] = (),
) -> None:
    """Validate a model and write it. As with any conversion, the files appear together or not at all."""
    validate(model.graph, prototypes)
    with Toolkit().export(path, protected=model.source_files) as export:
        writer = Writer(model, export, lambda const: constant_node(get_weights(const)[0]).outputs[0])
        writer.write(external_weights=external_weights, text_dump=text_dump)


class Writer:
    """Streams a valid model. `constant` gives the value under which the shared hook knows a Const."""

    def __init__(self, model: GeModel, export: Export, constant: Callable[[OpDesc], Value]) -> None:
        self._model, self._export, self._constant = model, export, constant
        self._strings: dict[OpDesc, bytes] = {}
        consts = (op for graph in model.graph.graphs() for op in graph if op.type in CONST_TYPES)
        self._sizes = {const: self._size(const) for const in consts}

    def write(self, *, external_weights: bool, text_dump: bool) -> None:
        export, sizes = self._export, self._sizes
        locations = self._locations() if external_weights or sum(sizes.values()) > MAX_BYTES else {}
        parts, size = encode(self._model, lambda const: Storage(sizes[const], locations.get(const, "")))
        if size > MAX_BYTES and not locations:
            locations = self._locations()
            parts, size = encode(self._model, lambda const: Storage(sizes[const], locations.get(const, "")))
        if size > MAX_BYTES:
            raise OutputError(f"the graph takes {size} bytes without its weights; GE reads at most 2 GiB")
        self._stream(parts, export.open(export.path))
        for const, location in locations.items():
            file = export.open(export.path.parent / location)
            file.write_constant(self._data(const))
            file.close()
        if text_dump:
            self._dump(locations)

    def _size(self, const: OpDesc) -> int:
        tensor = get_weights(const)[0]
        if tensor.type is not ElementType.STRING:
            return tensor.nbytes
        strings = self._export.resolve_constant(self._constant(const)).strings
        self._strings[const] = string_bytes(strings or ())
        return len(self._strings[const])

    def _data(self, const: OpDesc) -> ConstantData:
        if const in self._strings:
            return ConstantData(self._sizes[const], [self._strings[const]])
        return self._export.resolve_constant(self._constant(const))

    def _locations(self) -> dict[OpDesc, str]:
        """GE's own scheme, with the folder named after the file so that neighbours do not clash."""
        folder = re.sub(r"\.air$|[\\:]", "", self._export.path.name).strip(".") or "model"
        large = [const for const, size in self._sizes.items() if size > _SMALL]
        return {const: f"air_weight/{folder}/Const_{k}_file" for k, const in enumerate(large)}

    def _stream(self, parts: Iterable[Part], file: OutputFile) -> None:
        records: list[bytes] = []
        for part in parts:
            if isinstance(part, bytes):
                records.append(part)
                if len(records) < _BATCH:
                    continue
            file.write(b"".join(records))
            records.clear()
            if isinstance(part, Gap):
                file.write_constant(self._data(part.const))
        file.write(b"".join(records))

    def _dump(self, locations: dict[OpDesc, str]) -> None:
        from graphferry_ge.opdesc._text import to_text

        def storage(const: OpDesc) -> Storage:
            size = self._sizes[const]
            return Storage(size if size <= _SMALL or const in locations else 0, locations.get(const, ""))

        parts = encode(self._model, storage)[0]
        pieces = (b"".join(self._data(p.const).chunks()) if isinstance(p, Gap) else p for p in parts)
        path = Path(f"{self._export.path}.txt")
        self._export.open(path).write(to_text(b"".join(pieces)))
