"""The signatures of the standard ops, and the checks that follow from them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Fact, Graph, Node, Tensor

OPSET = 29
"""The version of ONNX's operator set that the graph speaks."""

_KINDS: dict[str, type] = {"int": int, "float": float, "str": str, "tensor": Tensor, "graph": Graph}


class Port(NamedTuple):
    name: str
    type: ElementType | str | None
    """A fixed type, a variable that equal types share, or None for any."""
    optional: bool
    variadic: bool


class Signature:
    """The operands, results and attributes of one op."""

    def __init__(self, inputs: str, outputs: str, attributes: str) -> None:
        self.inputs = [_port(word) for word in inputs.split()]
        self.outputs = [_port(word) for word in outputs.split()]
        self.kinds: dict[str, str] = {}
        self.defaults: dict[str, Any] = {}
        self.required: list[str] = []
        for word in attributes.split():
            head, _, default = word.partition("=")
            name, kind = head.removesuffix("!").split(":")
            self.kinds[name] = kind
            if head.endswith("!"):
                self.required.append(name)
            elif default:
                items = tuple(map(_KINDS[kind.removesuffix("s")], default.split(",")))
                self.defaults[name] = items if kind.endswith("s") else items[0]
        self._least = sum(not port.optional and not port.variadic for port in self.inputs)
        self._variadic = bool(self.inputs) and self.inputs[-1].variadic

    def input(self, index: int) -> Port | None:
        if index < len(self.inputs):
            return self.inputs[index]
        return self.inputs[-1] if self._variadic else None

    def check(self, node: Node) -> dict[ElementType | str | None, ElementType]:
        """Refuse a malformed node and fill in its defaults. Returns what its type variables stand for."""
        if node.attributes or self.required:
            self._check_attributes(node)
        if self.defaults:
            node.attributes = self.defaults | node.attributes
        count = len(node.inputs) - node.captures
        if count < self._least or (not count and self._variadic and self.inputs[-1].type):
            raise InvalidModelError(f"it needs the input {self.inputs[count].name}")
        if len(node.outputs) > len(self.outputs) and not self.outputs[-1].variadic:
            raise InvalidModelError(f"it has {len(node.outputs)} outputs, the op has {len(self.outputs)}")
        bound: dict[ElementType | str | None, ElementType] = {}
        for k, value in enumerate(node.inputs[:count]):
            port = self.input(k)
            if value is None and (port or not node.captures):  # Captures must follow the op's own inputs.
                if port and not port.optional:
                    raise InvalidModelError(f"it needs the input {port.name}")
            elif port is None or value is None:
                raise InvalidModelError(f"it has {count} inputs, the op takes {len(self.inputs)}")
            elif port.type and (found := value.fact.type):
                expected = bound.setdefault(port.type, found) if isinstance(port.type, str) else port.type
                if found is not expected and not (isinstance(port.type, int) and _alike(found, expected)):
                    raise InvalidModelError(f"type mismatch: {value.name!r} is {found}, not {expected}")
        return bound

    def output_facts(self, node: Node, bound: dict[ElementType | str | None, ElementType]) -> list[Fact]:
        """The facts that the signature alone gives: types, and no shapes."""
        ports = (self.outputs[min(k, len(self.outputs) - 1)] for k in range(len(node.outputs)))
        return [Fact(p.type if isinstance(p.type, ElementType) else bound.get(p.type)) for p in ports]

    def _check_attributes(self, node: Node) -> None:
        for name in self.required:
            if name not in node.attributes:
                raise InvalidModelError(f"it needs the attribute {name}")
        for name, value in node.attributes.items():
            kind = self.kinds.get(name)
            if kind is None:
                raise InvalidModelError(f"the op has no attribute {name!r}")
            if not _fits(value, kind):
                raise InvalidModelError(f"its attribute {name} is not of the kind '{kind}'")


def _alike(found: ElementType, expected: ElementType) -> bool:
    """Exporters and float16 tools leave int32 shapes and float16 scales, whose meaning is plain."""
    return (found.is_integer and expected.is_integer) or (found.is_float and expected.is_float)


def _fits(value: object, kind: str) -> bool:
    if kind.endswith("s"):
        return isinstance(value, tuple) and (not value or _fits(value[0], kind[:-1]))
    return isinstance(value, (int, float) if kind == "float" else _KINDS.get(kind, object))


def _port(word: str) -> Port:
    name, type = word.split(":")
    resolved = None if type == "any" else ElementType.__members__.get(type, type)
    return Port(name.rstrip("?*"), resolved, name.endswith("?"), name.endswith("*"))


@functools.cache
def _table() -> dict[str, str]:
    lines = Path(__file__).with_name("signatures.txt").read_text("ascii").splitlines()
    return dict(line.split(" |", 1) for line in lines if not line.startswith("#"))


def standard_ops() -> list[str]:
    """The names of all ops that have a signature."""
    return list(_table())


@functools.lru_cache(maxsize=1024)
def signature(op: str) -> Signature | None:
    line = _table().get(op)
    return None if line is None else Signature(*line.split("|"))
