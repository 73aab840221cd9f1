"""Parses an .xml file into plain records. A tree of the whole would cost 7 KB a layer, so none is held."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from graphferry.errors import InvalidModelError

MAX_NESTING = 32
"""How deeply the bodies of If, Loop and TensorIterator may nest."""
_VERSIONS = ("10", "11")
_SPELLINGS = {"Relu": "ReLU", "PRelu": "PReLU", "Softmax": "SoftMax", "Xor": "LogicalXor"}
_BODIES = ("body", "then_body", "else_body")
_MAPS = ("port_map", "then_port_map", "else_port_map", "back_edges")


class Port(NamedTuple):
    """An output of a layer. Its precision and dims are notes, which the runtime does not trust either."""

    id: int
    names: tuple[str, ...]
    precision: str
    dims: tuple[str, ...]


@dataclass(eq=False, slots=True)
class Layer:
    id: int
    name: str
    type: str
    version: str
    data: dict[str, str]
    inputs: list[int]
    """The ids of its input ports, in the order of its operands."""
    outputs: list[Port]
    notes: Mapping[str, str]
    """Its `fused_names`, the `layout` of a Parameter, and the `output_names` of a Result."""
    bodies: dict[str, Network]
    maps: dict[str, list[tuple[str, dict[str, str]]]]
    """The tag and the attributes of each entry of its port maps and back edges."""

    def __str__(self) -> str:
        return f"the layer {self.name!r} ({self.type})"

    def result_name(self, index: int) -> str:
        """What the runtime calls an output whose port has no name."""
        return f"{self.name}.{index}" if len(self.outputs) > 1 else self.name


@dataclass(eq=False)
class Network:
    layers: list[Layer] = field(default_factory=list)
    edges: list[tuple[int, ...]] = field(default_factory=list)
    """From a layer and a port, to a layer and a port."""


class Document(NamedTuple):
    name: str
    version: int
    network: Network
    info: dict[tuple[str, ...], str]
    """The leaves of the model's rt_info, by their paths."""


def parse(path: Path) -> Document:
    """Read the file. No entity is resolved, and nothing else is opened."""
    try:
        with path.open("rb") as file:
            blank = re.match(rb"(\xef\xbb\xbf)?\s*(?=<\?xml)", file.read(1024))  # XML allows none there.
            file.seek(blank.end() if blank else 0)
            events = etree.iterparse(
                file, ("start", "end"), tag=("net", "layer", "edge"), resolve_entities=False, no_network=True
            )
            return _document(events)
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in str(error):
            raise InvalidModelError(f"its bodies or elements nest more than {MAX_NESTING} deep") from error
        raise InvalidModelError(
            f"its XML is damaged or truncated ({error.msg}); download it again"
        ) from error
    except OSError as error:
        raise InvalidModelError(f"{path} cannot be read: {error.strerror or error}") from error


def _document(events: Iterator[tuple[str, etree._Element]]) -> Document:
    _, root = next(events, ("", None))
    if root is None or root.tag != "net" or root.getparent() is not None:
        raise InvalidModelError("it is XML, but not OpenVINO IR: its root is not <net>")
    if root.getroottree().docinfo.doctype:  # type: ignore[attr-defined]
        raise InvalidModelError("it has a DOCTYPE, which IR never has; entities are not resolved")
    if (version := root.get("version", "").strip()) not in _VERSIONS:
        raise InvalidModelError(
            f"it is IR version {version or '?':.20}, and only versions 10 and 11 are read"
        )
    network = Network()
    for event, element in events:
        if event == "end" and (parent := element.getparent()) is not None and parent.getparent() is root:
            _add(network, element, parent, 0)
            element.clear()
            while element.getprevious() is not None:
                del parent[0]
    info = {path: text for group in root.iterchildren("rt_info") for path, text in _leaves(group, ())}
    return Document(root.get("name", ""), int(version), network, info)


def _add(network: Network, element: etree._Element, parent: etree._Element, depth: int) -> None:
    if (parent.tag, element.tag) == ("layers", "layer"):
        network.layers.append(_layer(element, depth))
    elif (parent.tag, element.tag) == ("edges", "edge"):
        keys = "from-layer", "from-port", "to-layer", "to-port"
        network.edges.append(tuple([_number(element, key) for key in keys]))


def _layer(element: etree._Element, depth: int) -> Layer:
    id, notes = _number(element, "id"), {"output_names": element.get("output_names", "")}
    type, version = (element.get(key, "").strip() for key in ("type", "version"))
    name = element.get("name") or f"{type}_{id}"
    layer = Layer(id, name, _SPELLINGS.get(type, type), version, {}, [], [], notes, {}, {})
    for child in element:
        if (tag := child.tag) == "data":
            layer.data = dict(child.items())  # type: ignore[arg-type]
        elif tag == "input":
            layer.inputs = [_number(port, "id") for port in child.iterchildren("port")]
        elif tag == "output":
            layer.outputs = list(map(_port, child.iterchildren("port")))
        elif tag in _MAPS:
            layer.maps[tag] = [(entry.tag, dict(entry.items())) for entry in child.iterchildren("*")]  # type: ignore[arg-type]
        elif tag in _BODIES:
            if depth >= MAX_NESTING:
                raise InvalidModelError(f"its bodies nest more than {MAX_NESTING} deep")
            body = layer.bodies[tag] = Network()
            for group in child:
                for item in group:
                    _add(body, item, group, depth + 1)
    for note in () if layer.bodies else element.iter("attribute"):
        if (key := note.get("name", "")) in ("fused_names", "layout"):
            notes[key] = note.get("layout") or note.get("value", "")
    return layer


def _port(port: etree._Element) -> Port:
    dims = tuple([dim.text or "" for dim in port.iterchildren("dim")])
    return Port(_number(port, "id"), split_names(port.get("names", "")), port.get("precision", ""), dims)


def split_names(text: str) -> tuple[str, ...]:
    """The names in a list. A comma inside one stands behind a backslash."""
    if "," not in text:
        return (text,) if text else ()
    return tuple(name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name)


def _number(element: etree._Element, key: str) -> int:
    try:
        return int(element.get(key, ""))
    except ValueError:
        line = element.sourceline
        raise InvalidModelError(f"the <{element.tag}> in line {line} has no number as its {key}") from None


def _leaves(parent: etree._Element, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for child in parent.iterchildren("*"):
        inner = (*path, child.get("name", "info") if child.tag == "info" else child.tag)
        if (text := child.get("value")) is not None:
            yield inner, text
        yield from _leaves(child, inner)
