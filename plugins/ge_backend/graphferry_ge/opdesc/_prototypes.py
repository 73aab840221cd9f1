"""Prototypes: the ports, attributes and element types that GE registers for an op."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Tensor
from graphferry_ge._format import prototype_lines
from graphferry_ge.opdesc._descs import Attribute, Floats, Strings

_PORT = re.compile(r"(\w+)([?*]?)(@?)(?::([\w,]+))?")
_ATTRIBUTE = re.compile(r"(\w+):(\w+)(?:!|=(.*))")
TYPE_NAMES = {
    re.sub("^(b?f|i|u)(loat|nt|int)", r"\1", str(type)): type for type in ElementType
}  # As in f32, bf16, i64, u8 and bool.
INTEGER_PRODUCTS = frozenset({"BatchMatMulV2", "Conv2D", "MatMulV2"})
_SCALARS: dict[str, type] = {"int": int, "float": float, "bool": bool, "str": str}
_KINDS = {**_SCALARS, "type": ElementType, "tensor": Tensor}
_LISTS: dict[str, Callable[[Any], Attribute]] = {"ints": tuple, "floats": Floats, "strs": Strings}


class PortSpec(NamedTuple):
    name: str
    optional: bool
    dynamic: bool
    is_image: bool
    """Whether its descriptor needs the format NCHW or NCDHW."""
    shared: bool
    """Whether it has the op's element type, T."""
    types: tuple[ElementType, ...]
    """What it takes; empty for anything."""


class AttributeSpec(NamedTuple):
    kind: str
    default: Attribute | None

    def fits(self, value: object) -> bool:
        if self.kind not in _LISTS:
            return type(value) is _KINDS[self.kind]
        if not isinstance(value, tuple) or (not value and type(value) is not _LISTS[self.kind]):
            return False
        return all(type(item) is _SCALARS[self.kind[:-1]] for item in value)

    def convert(self, value: Any) -> Attribute:
        """The value as the kind that GE expects, for example 1 as True."""
        if self.kind in _LISTS:
            return _LISTS[self.kind](map(_SCALARS[self.kind[:-1]], value))
        converted: Attribute = value if self.kind == "tensor" else _KINDS[self.kind](value)
        return converted


@dataclass(frozen=True, eq=False)
class Prototype:
    """What GE knows of one type of op."""

    type: str
    inputs: tuple[PortSpec, ...]
    outputs: tuple[PortSpec, ...]
    attributes: dict[str, AttributeSpec]
    subgraphs: tuple[str, ...]

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(line: str) -> Prototype:
        """Read "type | inputs | outputs | attributes | element types of T", as prototypes.txt explains."""
        try:
            (op_type,), inputs, outputs, attributes, types = map(str.split, line.split("|"))
            shared = tuple(TYPE_NAMES[name] for name in types)
            declared = [_attribute(text) for text in attributes if not text.endswith(":graph")]
            return Prototype(
                op_type,
                tuple(_port(text, shared) for text in inputs),
                tuple(_port(text, shared) for text in outputs),
                dict(declared),
                tuple(text.removesuffix(":graph") for text in attributes if text.endswith(":graph")),
            )
        except (ValueError, LookupError) as error:
            raise InvalidModelError(f"{line!r} is not a prototype: {error}") from error

    @staticmethod
    def find(op_type: str) -> Prototype | None:
        """The prototype that this package ships for a type."""
        line = _shipped().get(op_type)
        return None if line is None else Prototype.parse(line)

    def form(self, operand: ElementType | None, result: ElementType | None) -> Prototype:
        """Itself, or for a product that makes int32 of int8, the form that has these types."""
        if operand is not ElementType.INT8 or result is not ElementType.INT32:
            return self
        if self.type not in INTEGER_PRODUCTS:
            return self
        a, b, bias, offset = self.inputs
        pairs = (a, operand), (b, operand), (bias, result), (self.outputs[0], result)
        a, b, bias, sums = (port._replace(shared=False, types=(type,)) for port, type in pairs)
        return replace(self, inputs=(a, b, bias, offset), outputs=(sums,))


_shipped = functools.cache(prototype_lines)


@functools.lru_cache(maxsize=4096)
def spread(ports: tuple[PortSpec, ...], count: int) -> tuple[PortSpec, ...]:
    """The ports of an op that has `count` of them: a dynamic x becomes x0, x1 and so on."""
    found: list[PortSpec] = []
    for port in ports:
        width = count - len(ports) + 1
        found += [port._replace(name=f"{port.name}{k}") for k in range(width)] if port.dynamic else [port]
    return tuple(found)


def _groups(pattern: re.Pattern[str], text: str) -> tuple[Any, ...]:
    if not (match := pattern.fullmatch(text)):
        raise ValueError(f"cannot read {text!r}")
    return match.groups()


def _port(text: str, shared: tuple[ElementType, ...]) -> PortSpec:
    name, kind, image, types = _groups(_PORT, text)
    own = () if types in (None, "T") else tuple(TYPE_NAMES[type] for type in types.split(","))
    return PortSpec(
        name, kind == "?", kind == "*", bool(image), types == "T", shared if types == "T" else own
    )


def _attribute(text: str) -> tuple[str, AttributeSpec]:
    name, kind, default = _groups(_ATTRIBUTE, text)
    if kind not in _KINDS and kind not in _LISTS:
        raise ValueError(f"{kind!r} is no kind of attribute")
    if default is None:
        return name, AttributeSpec(kind, None)
    if kind in _LISTS:
        default = filter(None, default.split(","))
    elif kind in ("bool", "type"):
        default = TYPE_NAMES[default] if kind == "type" else {"true": True, "false": False}[default]
    return name, AttributeSpec(kind, AttributeSpec(kind, None).convert(default))
