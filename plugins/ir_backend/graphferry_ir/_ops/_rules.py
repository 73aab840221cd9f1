"""Registers the meanings of IR's ops as ordinary decompositions, and holds what many of them need."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Node, Value
from graphferry.opset import Builder, OpRules, known_ints, normal_axis
from graphferry_ir._vocabulary import DOMAIN

Ints: TypeAlias = tuple[int, ...]
INT64 = ElementType.INT64
FAR = 2**63 - 1
"""The end of a slice that takes all."""
_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


class IrRules(OpRules):
    def reads(self, *op_types: str, **defaults: Any) -> Callable[[_F], _F]:
        """Register a decomposition that is applied at once. It takes each of `defaults` only as given."""
        return self.decomposes(*(f"{DOMAIN}.{name}" for name in op_types), at_once=True, defaults=defaults)


def chosen(name: str, value: object, choices: dict[Any, _T]) -> _T:
    """What an attribute's value stands for. Any other value is refused."""
    if value not in choices:
        raise Unsupported(f"{name}={value!r:.60} is not supported")
    return choices[value]


def converted(op: Builder, x: Value, type: ElementType | str) -> Value:
    """`x` in the type that an attribute names."""
    if not isinstance(type, ElementType):
        raise Unsupported(f"ONNX has no element type like {type!r:.40}")
    return op.cast(x, type)


def made_by(x: Value, op: str) -> Node | None:
    """The node that makes a value, if it is that op."""
    return x.node if x.node and x.node.op == op else None


def before_cast(x: Value) -> Value:
    """What a Cast makes `x` of, or else `x`."""
    return ((cast := made_by(x, "Cast")) and cast.inputs[0]) or x


def rearranged(op: Builder, x: Value, change: Callable[[Value], Value]) -> Value:
    """`change(x)`. Narrow weights are changed as they are stored, unless they would be stored twice."""
    if not x.fact.value and (stored := before_cast(x)).fact.value and set(x.consumers) == {op.node}:
        return op.decompress(change(stored), x.type)
    return change(x)


def scalar(op: Builder, x: Value) -> Value:
    """A tensor of one element, with no axes."""
    return x if x.fact.shape == () else op.Reshape(x, [])


def number(x: Value) -> float:
    """The one element of an operand that must be constant."""
    if x.fact.value is None or x.fact.value.size != 1:
        raise Unsupported(f"{x.name!r} must be one constant number")
    return float(x.fact.value.numpy().item())


def seed_of(global_seed: int, op_seed: int) -> float | None:
    """IR's two seeds as ONNX's one, which is a float32. Two zeros are no seed."""
    return float((global_seed * 1_000_003 + op_seed) % 16_777_213) if global_seed or op_seed else None


def axis_of(axis: Value, x: Value) -> int:
    """A constant operand as an axis of `x`, from the front if the rank is known."""
    (found,) = known_ints(axis)
    return found if x.fact.shape is None else normal_axis(found, x.rank)


def moved(op: Builder, x: Value, start: int, count: int, place: int) -> Value:
    """`x` with `count` axes from `start` on moved, so that they begin at `place`."""
    rest = [*range(start), *range(start + count, x.rank)]
    return op.Transpose(x, perm=[*rest[:place], *range(start, start + count), *rest[place:]])
