"""Operands that are single numbers."""

from graphferry.graph import Value


def number_in(x: Value | None) -> float | None:
    """The number that a constant of one element holds."""
    tensor = x and x.fact.value
    return float(tensor.numpy().item()) if tensor and tensor.size == 1 else None
