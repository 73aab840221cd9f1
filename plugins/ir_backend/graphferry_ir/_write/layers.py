"""Spells <layer> elements.

A tree of the whole document would cost 7 KB a layer, and even one element for each is slow. So lxml
writes each form of layer once, with blanks for its values, and a layer only fills in the blanks.
"""

import functools
import re
from collections.abc import Sequence

from lxml import etree

from graphferry.graph import Fact
from graphferry_ir._vocabulary import PRECISIONS, VERSIONS

END = b"</layer>\n"
_BLANK = "%s"
_PLAIN = bytes(c for c in range(0x20, 0x100) if c not in b'&<>"')  # What needs no escaping, in UTF-8.


def layer_text(
    id: int,
    name: str,
    type: str,
    data: dict[str, str],
    inputs: int,
    outputs: Sequence[tuple[Fact, str]],
    fused_names: str = "",
    marks: tuple[str, ...] = (),
    layout: str = "",
) -> bytes:
    """Spell one element, which ends in END.

    `outputs` has each port's fact and its list of names. `marks` are entries of runtime info without a
    value, and `layout` is that of the one output.
    """
    version = data.pop("version", None) or VERSIONS.get(type, "opset1")
    values = [str(id), name, type, version, *data.values()]
    if fused_names:
        values.append(fused_names)
    ports = []
    for fact, names in outputs:
        shape = fact.shape or ()
        ports.append((len(shape), not names))
        values.append(PRECISIONS.get(fact.type, "UNSPECIFIED"))
        if names:
            values.append(names)
        for dim in shape:
            values.append(str(dim) if isinstance(dim, int) else "-1")
    if "".join(values).encode().translate(None, _PLAIN):
        values = list(map(_escaped, values))
    parts = _form(tuple(data), inputs, tuple(ports), not fused_names, marks, layout).copy()
    parts[1::2] = values
    return "".join(parts).encode()


def result_text(id: int, name: str, output_names: str) -> bytes:
    """Spell a Result. Only those of the main graph have `output_names`."""
    head = {"id": str(id), "name": name, "type": "Result", "version": "opset1"}
    root = etree.Element("layer", head | ({"output_names": output_names} if output_names else {}))
    etree.SubElement(etree.SubElement(root, "input"), "port", id="0")
    return etree.tostring(root, encoding="utf-8") + b"\n"


def _escaped(value: str) -> str:
    return etree.tostring(etree.Element("a", b=value), encoding="unicode")[len('<a b="') : -len('"/>')]


@functools.lru_cache(maxsize=512)
def _form(
    data: Sequence[str],
    inputs: int,
    ports: Sequence[tuple[int, bool]],
    lacks_sources: bool,
    marks: Sequence[str],
    layout: str,
) -> list[str]:
    """Spell a layer, with every second part a blank. Each port is its rank, and whether it is nameless."""
    root = etree.Element("layer", dict.fromkeys(["id", "name", "type", "version"], _BLANK))
    root.text, root.tail = "", "\n"
    if data:
        etree.SubElement(root, "data", dict.fromkeys(data, _BLANK))
    if marks or not lacks_sources:
        info = etree.SubElement(root, "rt_info")
        for mark in marks:
            etree.SubElement(info, "attribute", name=mark, version="0")
        if not lacks_sources:
            etree.SubElement(info, "attribute", name="fused_names", version="0", value=_BLANK)
    side = etree.SubElement(root, "input") if inputs else root
    for k in range(inputs):
        etree.SubElement(side, "port", id=str(k))
    side = etree.SubElement(root, "output") if ports else root
    for k, (rank, is_nameless) in enumerate(ports, inputs):
        port = etree.SubElement(side, "port", id=str(k), precision=_BLANK)
        if not is_nameless:
            port.set("names", _BLANK)
        for _ in range(rank):
            etree.SubElement(port, "dim").text = _BLANK
        if layout:
            etree.SubElement(
                etree.SubElement(port, "rt_info"), "attribute", name="layout", version="0", layout=layout
            )
    return re.split(f"({_BLANK})", etree.tostring(root, encoding="unicode"))
