"""Names that must not repeat."""

from collections.abc import Container


class UniqueNames:
    """Hands out names, with a number added to repeats. Many equal names cost linear time."""

    def __init__(self) -> None:
        self._claimed: dict[str, None] = {}  # Half the size of a set.
        self._last_numbers: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """A name that no earlier call has returned."""
        name = self.outside(self._claimed, wanted) if wanted in self._claimed else wanted
        self._claimed[name] = None
        return name

    def outside(self, taken: Container[str], wanted: str) -> str:
        """A name that is not in `taken`, for a caller that keeps the names itself."""
        name = wanted
        while name in taken:
            number = self._last_numbers[wanted] = self._last_numbers.get(wanted, 0) + 1
            name = f"{wanted}_{number}"
        return name
