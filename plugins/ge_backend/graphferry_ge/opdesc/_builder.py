"""The short ways to make an OpDesc: port by port, or from a prototype."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from graphferry.errors import InvalidModelError
from graphferry_ge.opdesc._descs import Attribute, TensorDesc
from graphferry_ge.opdesc._graph import OpDesc, Output
from graphferry_ge.opdesc._prototypes import Prototype, spread

_NOTHING = TensorDesc()


class OpDescBuilder:
    """Declares an op's ports in order. An input is given as a descriptor, or as the output that feeds it.

    `OpDescBuilder("sum", "Add").input("x1", a).input("x2", b).output("y", desc).build()`
    """

    def __init__(self, name: str, type: str) -> None:
        self._name, self._type = name, type
        self._inputs: dict[str, tuple[Output | TensorDesc, bool]] = {}
        self._outputs: dict[str, TensorDesc] = {}
        self._attributes: dict[str, Attribute] = {}
        self._subgraphs: dict[str, None] = {}

    def input(self, name: str, source: Output | TensorDesc = _NOTHING) -> Self:
        return self._declare(self._inputs, name, (source, False))

    def optional_input(self, name: str, source: Output | TensorDesc = _NOTHING) -> Self:
        """An input that may stay unconnected. It keeps its position even so."""
        return self._declare(self._inputs, name, (source, True))

    def dynamic_input(self, name: str, sources: int | Sequence[Output | TensorDesc]) -> Self:
        """Several inputs, or a number of them, named x0, x1 and so on."""
        for k, source in enumerate([_NOTHING] * sources if isinstance(sources, int) else sources):
            self.input(f"{name}{k}", source)
        return self

    def output(self, name: str, desc: TensorDesc = _NOTHING) -> Self:
        return self._declare(self._outputs, name, desc)

    def dynamic_output(self, name: str, descs: int | Sequence[TensorDesc]) -> Self:
        """Several outputs, or a number of them, named y0, y1 and so on."""
        for k, desc in enumerate([_NOTHING] * descs if isinstance(descs, int) else descs):
            self.output(f"{name}{k}", desc)
        return self

    def subgraph(self, name: str) -> Self:
        """A place that `OpDesc.bind_subgraph` fills."""
        return self._declare(self._subgraphs, name, None)

    def attributes(self, **values: Attribute) -> Self:
        self._attributes.update(values)
        return self

    def build(self) -> OpDesc:
        """A new op, which is in no graph yet."""
        op = OpDesc(self._name, self._type, dict(self._attributes))
        for name, (source, optional) in self._inputs.items():
            if isinstance(source, Output):
                op.add_input(name, optional=optional).connect(source)
            else:
                op.add_input(name, source, optional=optional)
        for name, desc in self._outputs.items():
            op.add_output(name, desc)
        op.subgraphs.update(self._subgraphs)
        return op

    def _declare(self, declared: dict[str, Any], name: str, entry: object) -> Self:
        if name in declared:
            raise InvalidModelError(f"op {self._name!r} ({self._type}) declares {name!r} twice")
        declared[name] = entry
        return self


def instantiate(
    prototype: Prototype,
    name: str,
    sources: Sequence[Output | None],
    results: Sequence[TensorDesc],
    attributes: Mapping[str, Any],
) -> OpDesc:
    """An op with all the ports and attributes of its prototype, and image formats where they belong."""
    op = OpDesc(name, prototype.type)
    inputs, outputs = spread(prototype.inputs, len(sources)), spread(prototype.outputs, len(results))
    if len(sources) > len(inputs) or len(results) != len(outputs):
        raise InvalidModelError(f"{op} takes {len(inputs)} inputs and gives {len(outputs)} outputs")
    for k, spec in enumerate(inputs):
        port = op.add_input(spec.name, optional=spec.optional)
        if k < len(sources) and (source := sources[k]):
            type, shape = source.desc[:2]
            port.connect(source, TensorDesc(type, shape, _image_format(shape) if spec.is_image else "ND"))
    for spec, desc in zip(outputs, results, strict=True):
        op.add_output(spec.name, desc._replace(format=_image_format(desc.shape)) if spec.is_image else desc)
    for key, declared in prototype.attributes.items():
        if declared.default is not None:
            op.attributes[key] = declared.default
    for key, value in attributes.items():
        if value is not None:
            known = prototype.attributes.get(key)
            op.attributes[key] = known.convert(value) if known else value
    if prototype.subgraphs:
        op.subgraphs = dict.fromkeys(prototype.subgraphs)
    return op


def _image_format(shape: tuple[int, ...] | None) -> str:
    return {4: "NCHW", 5: "NCDHW"}.get(len(shape or ()), "ND")
