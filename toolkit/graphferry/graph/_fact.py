"""Facts: what is known of a value before the model runs."""

from __future__ import annotations

from typing import Literal, NamedTuple

from graphferry.graph._dim import Shape
from graphferry.graph._layout import Layout
from graphferry.graph._tensor import Tensor
from graphferry.graph._types import ElementType


class Fact(NamedTuple):
    """What holds for a value on every run. None always means unknown; a guess is never allowed.

    For a sequence or an optional, `type` and `shape` describe the tensors that it holds.
    """

    type: ElementType | None = None
    shape: Shape | None = None
    value: Tensor | None = None
    """The whole value. It may be large and lazy."""
    dims: Shape | None = None
    """The flat elements of a small integer tensor, such as a shape, when some are symbolic."""
    fill: float | None = None
    """The number in every element of a value that is not known whole. Read it through `uniform`."""
    kind: Literal["tensor", "sequence", "optional", "map"] = "tensor"
    stored: Layout | None = None
    """The layout of the constants that it is dequantized from. Read it through `layout`."""

    @staticmethod
    def of(tensor: Tensor) -> Fact:
        """The fact of a constant."""
        return Fact(tensor.type, tensor.shape, tensor)

    @property
    def uniform(self) -> float | None:
        """The number that all elements share, which can be known when the shape is not."""
        return self.value.uniform if self.fill is None and self.value else self.fill

    @property
    def layout(self) -> Layout | None:
        """How a packed or quantized constant is stored. Every such constant has one, and nothing else."""
        return self.stored or (self.value.layout if self.value else None)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every dim is an integer."""
        if self.shape is None:
            return None
        for dim in self.shape:
            if not isinstance(dim, int):
                return None
        return self.shape  # type: ignore[return-value]

    def without_value(self) -> Fact:
        """Only the kind, type and shape."""
        return Fact(self.type, self.shape, kind=self.kind)

    def __str__(self) -> str:
        text = f"{self.type or '?'}{'[...]' if self.shape is None else list(self.shape)}"
        return text if self.kind == "tensor" else f"{self.kind} of {text}"
