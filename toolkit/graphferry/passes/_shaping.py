"""The changes that a caller can ask for as a model is loaded."""

from typing import TypedDict

from graphferry.graph import Model
from graphferry.opset import OpSet


class Shaping(TypedDict, total=False):
    """The keyword arguments of `load`, `convert`, `inspect` and `verify` that shape a model."""


def shape_model(model: Model, shaping: Shaping, ops: OpSet) -> None:
    """Apply them to a model fresh from its frontend. Facts are inferred afterwards."""
