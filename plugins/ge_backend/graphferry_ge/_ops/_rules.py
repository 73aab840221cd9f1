"""Registers the meanings of GE's ops as ordinary decompositions."""

from collections.abc import Callable
from typing import Any, TypeVar

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules
from graphferry_ge._format import DOMAIN
from graphferry_ge.opdesc import Prototype

_F = TypeVar("_F", bound=Callable[..., Any])


class GeRules(OpRules):
    def reads(self, *op_types: str) -> Callable[[_F], _F]:
        """Register a decomposition that is applied at once, with the defaults of each op's prototype."""

        def register(function: _F) -> _F:
            for op_type in op_types:
                attributes = prototype.attributes if (prototype := Prototype.find(op_type)) else {}
                defaults = {name: declared.default for name, declared in attributes.items()}
                self.decomposes(f"{DOMAIN}.{op_type}", at_once=True, defaults=defaults)(function)
            return function

        return register


def int8_zero_point(op: Builder, offset: float) -> Value:
    """The offset of an AscendQuant, as the zero point of the product that reads it."""
    if offset not in range(-128, 128):
        raise Unsupported(f"the offset {offset} of its AscendQuant is no int8")
    return op.constant(int(offset), ElementType.INT8)
