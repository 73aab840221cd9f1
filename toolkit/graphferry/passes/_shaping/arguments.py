"""The arguments that shape a model."""

import os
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
    input_type: Any
    """The element type that will be fed. It and the next five also take a mapping from inputs' names."""
    layout: str | Iterable[str] | Mapping[str, str] | None
    """The layout that will be fed, such as "NHWC"."""
    resize: bool | str | Iterable[str] | None
    """Whether images of any height and width are stretched to the model's."""
    reverse_channels: bool | str | Iterable[str] | None
    """Whether the three channels are reversed, before `mean` and `scale` apply."""
    mean: Any
    """What is subtracted: one number, or one for each channel in the model's order."""
    scale: Any
    """What the difference is then divided by."""
    labels: str | os.PathLike[str] | Iterable[str] | None
    """The names of the classes, or a file with one on each line."""


def wants_preprocessing(shaping: Shaping) -> bool:
    keys = "input_type", "layout", "resize", "reverse_channels", "mean", "scale"
    return any((value := shaping.get(key)) is not None and value is not False for key in keys)
