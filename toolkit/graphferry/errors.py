"""The errors that a user can cause. All derive from GraphferryError, and all pickle."""

from collections.abc import Iterable
from typing import Any, NamedTuple

__all__ = [
    "Cancelled",
    "GraphferryError",
    "InvalidModelError",
    "OutputError",
    "PluginError",
    "Refusal",
    "Unsupported",
    "UnsupportedModelError",
    "UsageError",
]

_NODES_NAMED = 5


class GraphferryError(Exception):
    """The base of every error that a user can cause."""


class UsageError(GraphferryError):
    """The call is wrong whatever the model: an unknown format, a malformed option."""


class InvalidModelError(GraphferryError):
    """The source cannot be read, or contradicts itself or the options given."""


class OutputError(GraphferryError):
    """The result could not be written. Earlier files are as they were."""


class PluginError(GraphferryError):
    """A plugin failed or broke a hook's contract; the message names it."""


class Cancelled(GraphferryError):
    """Raised by a progress callback to stop a conversion."""


class Unsupported(GraphferryError):
    """Raised by a rule that declines a node, with the reason. The toolkit adds the node's name."""


class Unknown(Unsupported):
    """A rule asked for a type, rank or value that is known only at run time."""


class Misjudged(GraphferryError):
    """A weight that is being written does not fit the form chosen for it, so the conversion starts again."""


class Refusal(NamedTuple):
    """One node that a backend cannot express."""

    node: str
    op: str
    reason: str


class UnsupportedModelError(GraphferryError):
    """A backend cannot express some nodes; `refusals` lists every one of them."""

    def __init__(self, backend: str, refusals: Iterable[Refusal]) -> None:
        self.backend = backend
        self.refusals = tuple(refusals)
        groups: dict[tuple[str, str], list[str]] = {}
        for node, op, reason in self.refusals:
            groups.setdefault((op, reason), []).append(repr(node))
        lines = [f"unsupported ops for the {backend} backend:"]
        for (op, reason), nodes in groups.items():
            more = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
            lines.append(f"  {op} at {', '.join(nodes[:_NODES_NAMED])}{more}: {reason}")
        lines.append("A plugin can add an op (--plugin), and --input or --output can cut around one.")
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.backend, self.refusals), {**vars(self), "args": self.args}
