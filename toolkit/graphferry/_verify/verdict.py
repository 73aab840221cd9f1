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
    top1: float | None = None
    """For class scores: the share of rows, in all runs, whose best class is the source's."""
    kl: float | None = None
    """For logits and probabilities: the mean KL divergence of a row from the source's, in nats."""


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
    """What the run does not show, and how the two interfaces differ."""
    inner_tensors: int = 0
    """How many were compared as well, because the outputs could hide a fault."""
    runs: int = 1
    """The number of sets of inputs."""

    @property
    def ok(self) -> bool:
        return not any(output.problem for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok
