"""The declared types of inputs and outputs."""

from graphferry.formats import block_record
from graphferry.graph import Dim, Expr, Fact, Graph
from graphferry.plugin import Export
from graphferry_onnx._write.origin import Origin
from graphferry_onnx._write.records import string_record, type_message


def inner_port(name: str, fact: Fact) -> bytes:
    """A ValueInfoProto inside a model. What a fact does not settle is left to the runtime's inference."""
    if fact.type is None or fact.kind not in ("tensor", "sequence"):
        return string_record(1, name)
    shape = fact.shape if fact.kind == "tensor" else None
    sizes = None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]
    return string_record(1, name) + block_record(2, type_message(fact, sizes))


class Interface:
    """Describes the main graph's ports by their facts, and by the source's words where those say more."""

    def __init__(self, graph: Graph, origin: Origin, export: Export) -> None:
        self._origin, self._warn = origin, export.warn
        dims = [dim for value in graph.inputs for dim in value.fact.shape or () if isinstance(dim, Expr)]
        self._gone = origin.input_dims - {dim.name for dim in dims}

    def port(self, name: str, fact: Fact, *, is_input: bool) -> bytes:
        """The ValueInfoProto of an input or an output."""
        origin = self._origin
        if (fact.kind != "tensor" or fact.type is None) and origin.types.get(name):
            type = origin.types[name]
        else:
            shape = self._shape(fact, None if is_input else origin.shape(name))
            if fact.type is None or (shape is None and fact.kind == "tensor"):
                self._warn(f"the type or rank of {name!r} is not known, which ONNX's checker requires")
            type = type_message(fact, shape) + origin.denotation(name) if fact.type else b""
        return string_record(1, name) + (block_record(2, type) if type else b"") + origin.ports.get(name, b"")

    def _shape(self, fact: Fact, declared: list[int | str | None] | None) -> list[int | str | None] | None:
        """Declared sizes are often stale, so only the rank and the names of dims are taken from them."""
        names = [d if isinstance(d, str) and d not in self._gone else None for d in declared or ()]
        if fact.shape is None:
            return None if declared is None else list(names)
        if len(names) != len(fact.shape):
            names = [None] * len(fact.shape)
        return [
            dim if isinstance(dim, int) else name or _label(dim)
            for dim, name in zip(fact.shape, names, strict=True)
        ]


def _label(dim: Dim) -> str | None:
    return None if isinstance(dim, int) or "" in dim.symbols else dim.name or str(dim)
