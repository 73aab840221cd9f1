"""Writes <layer> elements.

A tree of the whole document would cost 7 KB a layer, and a new element for each is slow. So there is
one element for each form of layer, which is filled in and written again.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lxml import etree

from graphferry.graph import Fact
from graphferry_ir._vocabulary import PRECISIONS


class Layer(NamedTuple):
    head: Mapping[str, str]
    """The attributes of <layer> itself."""
    data: Mapping[str, str]
    inputs: int
    outputs: Sequence[tuple[Fact, str]]
    """Each port's fact, and its list of names."""
    fused_names: str = ""
    is_decompression: bool = False


class _Form:
    def __init__(self, layer: Layer, ports: Sequence[tuple[str, tuple[int, ...], bool]]) -> None:
        self.root = etree.Element("layer")
        self.last = Layer({}, {}, 0, [])
        self.root.tail = "\n"
        self.data = etree.SubElement(self.root, "data") if layer.data else None
        self.fused = None
        if layer.fused_names or layer.is_decompression:
            info = etree.SubElement(self.root, "rt_info")
            if layer.is_decompression:
                etree.SubElement(info, "attribute", name="decompression", version="0")
            if layer.fused_names:
                self.fused = etree.SubElement(info, "attribute", name="fused_names", version="0")
        if layer.inputs:
            inputs = etree.SubElement(self.root, "input")
            for k in range(layer.inputs):
                etree.SubElement(inputs, "port", id=str(k))
        self.ports = []
        outputs = etree.SubElement(self.root, "output") if ports else self.root
        for k, (precision, dims, _) in enumerate(ports, layer.inputs):
            self.ports.append(etree.SubElement(outputs, "port", id=str(k), precision=precision))
            for dim in dims:
                etree.SubElement(self.ports[-1], "dim").text = str(dim)


def _update(element: etree._Element, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    for name, text in new.items():
        if old.get(name) != text:  # Comparing is far cheaper than setting.
            element.set(name, text)


class Layers:
    """Turns layers into elements. Each is valid until the next is asked for."""

    _MAX_FORMS = 2048

    def __init__(self) -> None:
        self._forms: dict[tuple[Any, ...], _Form] = {}

    def element(self, layer: Layer) -> etree._Element:
        ports = [
            (
                PRECISIONS.get(fact.type, "UNSPECIFIED"),
                tuple([dim if isinstance(dim, int) else -1 for dim in fact.shape or ()]),
                bool(names),
            )
            for fact, names in layer.outputs
        ]
        key = (
            len(layer.head),
            layer.inputs,
            bool(layer.fused_names),
            layer.is_decompression,
            *layer.data,
            *ports,
        )
        if (form := self._forms.get(key)) is None:
            if len(self._forms) >= self._MAX_FORMS:
                self._forms.clear()
            form = self._forms[key] = _Form(layer, ports)
        _update(form.root, form.last.head, layer.head)
        if form.data is not None:
            _update(form.data, form.last.data, layer.data)
        form.last = layer
        if form.fused is not None:
            form.fused.set("value", layer.fused_names)
        for port, (_, names) in zip(form.ports, layer.outputs, strict=True):
            if names:
                port.set("names", names)
        return form.root
