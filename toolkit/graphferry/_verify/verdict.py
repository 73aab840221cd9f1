"""What `verify` found. It is plain data, so it pickles, and `dataclasses.asdict` makes it JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """One tensor of the converted model beside the source's. A figure is None where it has no meaning."""

    name: str
    problem: str = ""
    """Why the two count as different; empty if they agree."""
    max_error: float | None = None
    relative_error: float | None = None
    """The largest error as a share of the source's largest value. The tolerance bounds this."""
    cosine: float | None = None


@dataclass(frozen=True)
class Divergence:
    """The first node of the source whose value differs, and the layers that were made from it."""

    node: str
    op: str
    tensor: Comparison
    layers: tuple[str, ...]


@dataclass(frozen=True)
class Verdict:
    """Whether a converted model computes what its source does. It is true if so."""

    outputs: tuple[Comparison, ...]
    divergence: Divergence | None
    inputs: dict[str, str]
    """The type and shape of each input, in the run that differed or else in the last."""
    precision: str
    tolerance: float
    runtimes: tuple[str, str]
    notes: tuple[str, ...]
    """What the run does not show."""

    @property
    def ok(self) -> bool:
        return not any(output.problem for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok
