"""Reads what `verify` needs to know of an IR file, without loading its weights."""

import contextlib
import math
import re
from collections import Counter
from pathlib import Path

from lxml import etree

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact
from graphferry.plugin import Outline
from graphferry_ir._vocabulary import TYPE_NAMES
from graphferry_ir._write.names import tensor_name

_TYPES = {name: type for type, name in TYPE_NAMES.items()} | {"nf4": ElementType.UINT4}
_SAMPLE = 4096


def outline(path: Path) -> Outline:
    inputs, outputs, types = {}, [], set()
    layers: dict[str, list[str]] = {}
    tensors, states, weights = set[str](), list[str](), Counter[ElementType]()
    try:
        with path.open("rb") as file:
            for _, layer in etree.iterparse(file, tag="layer", resolve_entities=False, huge_tree=True):
                data, kind = layer.find("data"), layer.get("type")
                type = (
                    None
                    if data is None
                    else _TYPES.get(data.get("element_type", data.get("destination_type")))
                )
                types |= {type} if type else set()
                if type and kind == "Const" and "," in data.get("shape", ""):
                    count = math.prod(map(int, data.get("shape").split(",")))
                    weights[_code_type(path, type, int(data.get("offset", 0)), count)] += count
                if len(list(layer.iterancestors())) == 2:  # Deeper ones belong to a body.
                    if kind == "Parameter":
                        names = _names(layer.xpath("string(output/port/@names)")) or [layer.get("name")]
                        inputs[names[0]] = Fact(type, _shape(layer.xpath("string(data/@shape)")))
                    outputs += _names(layer.get("output_names", ""))[:1]
                    tensors.update(n for text in layer.xpath("output/port/@names") for n in _names(text))
                    states += map(str, layer.xpath("self::*[@type='ReadValue']/data/@variable_id"))
                for source in layer.xpath("rt_info/attribute[@name='fused_names']/@value"):
                    for name in {str(source), *source.split(",")} if kind != "Const" else ():
                        layers.setdefault(name, []).append(layer.get("name"))
                layer.clear()
    except (etree.XMLSyntaxError, ValueError) as error:
        raise InvalidModelError(f"{path} is not valid IR: {error}") from error
    return Outline(inputs, outputs, layers, frozenset(types), frozenset(tensors), states, weights)


def _code_type(path: Path, type: ElementType, offset: int, count: int) -> ElementType:
    """A constant's type, but uint4 for bytes that hold 4-bit codes, as where a format lacks that type."""
    if type is not ElementType.UINT8:
        return type
    with contextlib.suppress(OSError), path.with_suffix(".bin").open("rb") as file:  # Running it will tell.
        file.seek(offset)
        if max(file.read(min(count, _SAMPLE)), default=0) == 15:
            return ElementType.UINT4
    return type


def _names(text: str) -> list[str]:
    return [_unescaped(name.replace("\\,", ",")) for name in re.split(r"(?<!\\),", text) if name]


def _unescaped(name: str) -> str:
    """The name that `tensor_name` was given."""
    plain = re.sub(r"%([01][0-9A-F]|5C$)", lambda match: chr(int(match[1], 16)), name)
    return plain if tensor_name(plain) == name else name


def _shape(text: str) -> tuple[Dim, ...] | None:
    return None if text == "..." else tuple(_dim(dim.strip()) for dim in text.split(",") if dim)


def _dim(text: str) -> Dim:
    low, dots, high = (".." if text in ("?", "-1") else text).partition("..")
    return Expr.unknown(int(low or 0), int(high) if high else math.inf) if dots else int(low)
