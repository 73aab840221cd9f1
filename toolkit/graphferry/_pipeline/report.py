"""What a conversion tells its caller."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from graphferry.plugin import CompressedWeight


class Progress(NamedTuple):
    """Passed to a progress callback, which may raise Cancelled. `total` is 0 where no size is known."""

    stage: str
    """One of "reading", "lowering", "compressing" and "writing"."""
    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class Report:
    """The outcome of `convert` or `save`."""

    format: str
    files: tuple[Path, ...]
    """Everything that was written, the destination first."""
    nbytes: int
    """The size of those files."""
    nodes: int
    """The ops written, constants aside."""
    compressed: int
    """The constants that were compressed to float16."""
    kept_float32: int
    """The constants that stayed float32 although compression was asked for."""
    warnings: tuple[str, ...]
    seconds: float
    failed_plugins: tuple[str, ...] = ()
    """The installed plugins that failed, in whole or in one hook. `Toolkit.plugins` says why."""
    rewrites: dict[str, int] = field(default_factory=dict, hash=False)
    """How often each named rewrite or work-around was applied."""
    notes: tuple[str, ...] = ()
    """What was assumed or chosen, and how to use the result."""
    weights: tuple[CompressedWeight, ...] = field(default=(), hash=False)
    """Each weight that was compressed, with its size before and after, and its error."""
