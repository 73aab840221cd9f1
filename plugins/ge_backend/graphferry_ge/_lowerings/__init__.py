"""From standard ops to GE's, one module for each family. Each module has `lowers`."""

from graphferry.opset import Lowerings
from graphferry_ge._lowerings import (
    casts,
    control,
    elementwise,
    images,
    indexing,
    layers,
    movement,
    reductions,
)


def all_lowerings() -> list[Lowerings]:
    families = casts, control, elementwise, images, indexing, layers, movement, reductions
    return [family.lowers for family in families]
