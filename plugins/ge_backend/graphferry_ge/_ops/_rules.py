"""Registers the meanings of GE's ops as ordinary decompositions."""

from collections.abc import Callable
from typing import Any, TypeVar

from graphferry.opset import OpRules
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
