"""The table in which each family collects its meanings."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from graphferry.graph import Value

_Meaning: TypeAlias = Callable[..., Value | Sequence[Value | None]]
_F = TypeVar("_F", bound=_Meaning)


class Meanings(dict[str, _Meaning]):
    """`@means("Add")` registers `meaning(builder, *inputs, **attributes)`. Every input is passed."""

    def __call__(self, *op_types: str) -> Callable[[_F], _F]:
        def register(meaning: _F) -> _F:
            self.update(dict.fromkeys(op_types, meaning))
            return meaning

        return register
