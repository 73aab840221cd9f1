"""Spells <layer> elements.

A tree of the whole document would cost 7 KB a layer, and even one element for each is slow. So lxml
writes each form of layer once, with blanks for its values, and a layer only fills in the blanks.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lxml import etree

from graphferry.graph import Fact
from graphferry_ir._vocabulary import PRECISIONS

END = b"</layer>\n"
_BLANK = "%s"
_MARKUP = re.compile('[&<>"]')


class Layer(NamedTuple):
    head: Mapping[str, str]
    """The attributes of <layer> itself."""
    data: Mapping[str, str]
    inputs: int
    outputs: Sequence[tuple[Fact, str]]
    """Each port's fact, and its list of names."""
    fused_names: str = ""
    is_decompression: bool = False
    is_precise: bool = False
    layout: str = ""
    """That of its one output."""

    def encode(self) -> bytes:
        """Its element, which ends in END."""
        head, data, inputs, outputs, fused_names, is_decompression, is_precise, layout = self
        values = [*head.values(), *data.values()]
        if fused_names:
            values.append(fused_names)
        ports = []
        for fact, names in outputs:
            shape = fact.shape or ()
            ports.append((len(shape), bool(names)))
            values.append(PRECISIONS.get(fact.type, "UNSPECIFIED"))
            if names:
                values.append(names)
            for dim in shape:
                values.append(str(dim) if isinstance(dim, int) else "-1")
        if not (text := "".join(values)).isprintable() or _MARKUP.search(text):
            values = list(map(_escaped, values))
        marks = ("decompression",) * is_decompression + ("precise",) * is_precise
        form = _form(tuple(head), tuple(data), inputs, tuple(ports), bool(fused_names), marks, layout)
        return (form % tuple(values)).encode()


def _escaped(value: str) -> str:
    return etree.tostring(etree.Element("a", b=value), encoding="unicode")[len('<a b="') : -len('"/>')]


@functools.lru_cache(maxsize=512)
def _form(
    head: Sequence[str],
    data: Sequence[str],
    inputs: int,
    ports: Sequence[tuple[int, bool]],
    is_fused: bool,
    marks: Sequence[str],
    layout: str,
) -> str:
    """A layer with these attributes and ports. Each port is its rank, and whether it has names."""
    root = etree.Element("layer", dict.fromkeys(head, _BLANK))
    root.text, root.tail = "", "\n"
    if data:
        etree.SubElement(root, "data", dict.fromkeys(data, _BLANK))
    if is_fused or marks:
        info = etree.SubElement(root, "rt_info")
        for mark in marks:
            etree.SubElement(info, "attribute", name=mark, version="0")
        if is_fused:
            etree.SubElement(info, "attribute", name="fused_names", version="0", value=_BLANK)
    side = etree.SubElement(root, "input") if inputs else root
    for k in range(inputs):
        etree.SubElement(side, "port", id=str(k))
    side = etree.SubElement(root, "output") if ports else root
    for k, (rank, is_named) in enumerate(ports, inputs):
        port = etree.SubElement(side, "port", id=str(k), precision=_BLANK)
        if is_named:
            port.set("names", _BLANK)
        for _ in range(rank):
            etree.SubElement(port, "dim").text = _BLANK
        if layout:
            etree.SubElement(
                etree.SubElement(port, "rt_info"), "attribute", name="layout", version="0", layout=layout
            )
    return etree.tostring(root, encoding="unicode")
