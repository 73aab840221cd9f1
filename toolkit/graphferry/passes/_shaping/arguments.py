"""The arguments that shape a model."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict


class Shaping(TypedDict, total=False):
    """The keyword arguments of `load`, `convert`, `inspect` and `verify` that shape a model.

    Each takes the text of the command's flag, a list of such texts, or the values described here.
    A dim is an integer, None or -1 for any size, or a `range` or a pair `(least, most)` for a bounded one.
    """

    dims: str | Iterable[str] | Mapping[str, Any] | None
    """Symbols of the inputs, each with its dim or with a formula such as "2*past"."""
    inputs: str | Iterable[Any] | Mapping[str, Any] | None
    """Inputs or inner tensors, in order: names, `(name, shape[, type])`, or a shape for every input."""
    input_shape: str | Iterable[str] | Mapping[str, Any] | None
    """Inputs with their shapes. The order of the inputs stays."""
    outputs: str | Iterable[str] | None
    """The names of outputs or inner tensors, in order."""
    freeze: str | Iterable[str] | Mapping[str, Any] | None
    """Inputs that become constants, each with a number, nested lists or an array."""
