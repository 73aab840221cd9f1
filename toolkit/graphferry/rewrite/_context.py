"""What a pass is given besides the model, and what it can add to the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphferry.graph import Graph, Node
from graphferry.opset import Builder, OpSet


@dataclass
class CompressedWeight:
    """One compressed weight. A plugin's method may add its own to `PassContext.weights`."""

    name: str
    layer: str
    """The name of a node that reads it. Exporters often give weights no telling name."""
    format: str
    """Such as "int4"."""
    group_size: int
    """How many weights share a scale. 0 is all those of a channel, or that there are no scales."""
    nbytes_before: int
    nbytes: int
    """The size of its codes, scales and zero points."""
    error: float | None = None
    """The root mean square of the rounding error, relative to the weight's own, if it was measured."""


@dataclass(frozen=True, eq=False)
class PassContext:
    """What a pass needs besides the model."""

    ops: OpSet
    warn: Callable[[str], None]
    options: Mapping[str, Any] = field(default_factory=dict)
    """A value for each option of the backend and of its passes."""
    note: Callable[[str], None] = lambda message: None
    """Adds a line to the report that is no warning, such as what was assumed or chosen."""
    count: Callable[[str], None] = lambda name: None
    """Counts one use of a named rewrite, for `Report.rewrites`."""
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    """Reports progress to the caller, who may raise Cancelled."""
    weights: list[CompressedWeight] = field(default_factory=list)
    """The weights that passes have compressed, for `Report.weights`."""
    thorough: bool = True
    """Whether a weight must be read whole to be judged, as it cannot be judged again while it is written."""

    def builder(self, place: Graph | Node) -> Builder:
        """A builder that appends to a graph, or that inserts before a node and can `commit` in its place."""
        return Builder._replacing(place, self.ops) if isinstance(place, Node) else Builder(place, self.ops)
