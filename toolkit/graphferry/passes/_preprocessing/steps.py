"""The steps that turn what is fed into what one input of a model takes."""

from dataclasses import dataclass

import numpy as np

from graphferry.graph import Array, ElementType


@dataclass(frozen=True)
class Steps:
    """They run in the order of the fields. A layout has a letter for each axis, or is empty if unknown."""

    fed_type: ElementType
    fed_layout: str
    layout: str
    size: tuple[int, int] | None
    """The height and width to resize to."""
    reverse: bool
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    type: ElementType

    @property
    def permutation(self) -> list[int]:
        return [self.fed_layout.index(letter) for letter in self.layout]

    @property
    def working_type(self) -> ElementType:
        """The type that the steps compute in."""
        computes = self.size or self.mean or self.scale
        return ElementType.FLOAT if computes and self.type is not ElementType.DOUBLE else self.type

    def along_channels(self, numbers: tuple[float, ...]) -> Array:
        """One number, or one for each channel, shaped to broadcast against the model's input."""
        shape = [-1 if letter == "C" else 1 for letter in self.layout] if len(numbers) > 1 else []
        return np.array(numbers, self.working_type.dtype).reshape(shape)

    def apply(self, fed: Array) -> Array:
        """Run the steps in NumPy, which gives `verify` a reference that shares no code with the graph's."""
        x = fed.astype(self.working_type.dtype)
        x = x.transpose(self.permutation) if self.layout else x
        for letter, size in zip("HW", self.size or (), strict=False):
            x = _resized(x, self.layout.index(letter), size)
        x = np.flip(x, self.layout.index("C")) if self.reverse else x
        x = x - self.along_channels(self.mean) if self.mean else x
        x = x / self.along_channels(self.scale) if self.scale else x
        return np.ascontiguousarray(x, self.type.dtype)

    def metadata(self, name: str) -> dict[str, str]:
        """What tools should know of the input: its layout, and the steps that they must not repeat."""
        entries = {
            f"layout.{name}": self.fed_layout,
            f"preprocessing.{name}.resize": " ".join(map(str, self.size or ())),
            f"preprocessing.{name}.reverse_channels": "true" if self.reverse else "",
            f"preprocessing.{name}.mean": " ".join(map(str, self.mean)),
            f"preprocessing.{name}.scale": " ".join(map(str, self.scale)),
        }
        return {key: text for key, text in entries.items() if text}


def _resized(x: Array, axis: int, size: int) -> Array:
    """Interpolate linearly between the centres of pixels."""
    old = x.shape[axis]
    centres = np.clip((np.arange(size) + 0.5) * old / size - 0.5, 0, old - 1)
    low = centres.astype(int)
    share = (centres - low).astype(x.dtype).reshape([-1] + [1] * (x.ndim - axis - 1))
    result: Array = x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, old - 1), axis) * share
    return result
