"""Every hook, with its contract.

A plugin is a module or object with some of these functions, each marked `@graphferry.hookimpl`. All
but `resolve_constant` only register things, and are called at most once for each toolkit, when what
they offer is first needed. So import heavy modules inside them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from graphferry.graph import Value
    from graphferry.opset import Lowerings, OpRules
    from graphferry.plugin import Backend, Frontend, Pass, Runner
    from graphferry.postponed import ConstantData

__all__: list[str] = []

hookimpl = pluggy.HookimplMarker("graphferry")
_hookspec = pluggy.HookspecMarker("graphferry")


@_hookspec
def graphferry_frontends() -> Iterable[Frontend] | None:
    """Offer formats to read."""


@_hookspec
def graphferry_backends() -> Iterable[Backend] | None:
    """Offer formats to write."""


@_hookspec
def graphferry_ops() -> Iterable[OpRules] | None:
    """Give ops their facts, evaluation, cost or decomposition. These come before the toolkit's own."""


@_hookspec
def graphferry_lowerings(backend: str) -> Iterable[Lowerings] | None:
    """Map ops to the own ops of the named backend; return None for other backends.

    Lowerings are tried in pluggy's call order until one does not decline. A backend marks its own
    `trylast`, so that other plugins override them.
    """


@_hookspec
def graphferry_passes() -> Iterable[Pass] | None:
    """Add graph rewrites, each at a stated stage."""


@_hookspec
def graphferry_runners() -> Iterable[Runner] | None:
    """Offer ways to run a format's files, for `verify`."""


@_hookspec(firstresult=True)
def resolve_constant(constant: Value) -> ConstantData | None:
    """Supply the bytes of a constant or postponed value, or None to leave it to others.

    Every backend gets all its constants here. The size must fit the value's type and shape. With
    `@hookimpl(wrapper=True)` a plugin sees, and may replace, what the others supplied.
    """
