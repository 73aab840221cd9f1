"""What the report says of each weight that is compressed."""

from dataclasses import dataclass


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
