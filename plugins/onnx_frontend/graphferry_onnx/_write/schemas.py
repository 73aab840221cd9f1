"""What each version of a standard op takes, as schemas.txt records it."""

from __future__ import annotations

import functools
import struct
from pathlib import Path
from typing import Any, NamedTuple

from graphferry.graph import Fact

TABLE = Path(__file__).with_name("schemas.txt")
OLDEST, NEWEST = 7, 28
"""The opsets that onnxruntime loads."""
KINDS = {"sequence": 32, "optional": 33, "map": 34}
"""The bits of a type mask that stand for what is not a tensor."""

FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TENSORS = range(1, 10)
TYPE = 13


class Port(NamedTuple):
    variable: str
    valid: int
    """A mask of the types that the checker accepts."""
    runs: int
    """A mask of the types that onnxruntime has a CPU kernel for."""
    optional: bool
    variadic: bool


class Schema(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    kinds: dict[str, int]
    defaults: dict[str, Any]
    required: list[str]


def port_at(ports: list[Port], index: int) -> Port | None:
    """The port of an operand or a result, if the op has so many."""
    return ports[index] if index < len(ports) else ports[-1] if ports and ports[-1].variadic else None


def type_bit(fact: Fact) -> int:
    """A fact's bit in a type mask. An unknown type has every bit."""
    return 1 << KINDS[fact.kind] if fact.kind != "tensor" else 1 << fact.type if fact.type else -1


def same_attribute(value: object, default: object) -> bool:
    """Whether two values are equal in a file, where floats have 32 bits."""
    if isinstance(value, float) and isinstance(default, float) and abs(value) < 1e38:
        return struct.pack("f", value) == struct.pack("f", default)
    return value == default


@functools.cache
def _lines() -> dict[str, dict[int, str]]:
    found: dict[str, dict[int, str]] = {}
    for line in TABLE.read_text("ascii").splitlines():
        if not line.startswith("#"):
            head, _, rest = line.partition(" |")
            op, since = head.split()
            found.setdefault(op, {})[int(since)] = rest
    return found


def versions_of(op: str) -> list[int]:
    """The opsets in which an op changed, oldest first. An op that is not standard has none."""
    return list(_lines().get(op, ()))


@functools.lru_cache(maxsize=2048)
def schema_of(op: str, opset: int) -> Schema | None:
    """The version of an op that an opset holds, if it has the op."""
    line = next((line for since, line in reversed(_lines().get(op, {}).items()) if since <= opset), "")
    if not line:
        return None
    inputs, outputs, attributes, types = map(str.split, line.split("|"))
    masks = dict(word.split("=") for word in types)

    def port(word: str) -> Port:
        valid, _, runs = masks[variable := word.rstrip("?*")].partition("/")
        return Port(variable, int(valid, 16), int(runs or valid, 16), word[-1] == "?", word[-1] == "*")

    schema = Schema(list(map(port, inputs)), list(map(port, outputs)), {}, {}, [])
    for word in attributes:
        head, has_default, default = word.partition("=")
        name, number = head.removesuffix("!").split(":")
        kind = schema.kinds[name] = int(number)
        if head.endswith("!"):
            schema.required.append(name)
        elif has_default:
            items = tuple(map((float, int, str)[(kind - 1) % 5], default.split(",")))
            schema.defaults[name] = items if kind >= FLOATS else items[0]
    return schema
