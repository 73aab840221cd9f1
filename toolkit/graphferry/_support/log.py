"""The library's one way out to `logging`."""

import sys
from typing import Literal


def log(level: Literal["debug", "info", "warning"], message: str) -> None:
    """Log to "graphferry" if the host listens. With no handler, `logging` itself would print warnings."""
    if "logging" not in sys.modules:  # Then there is no handler, and the command is spared the import.
        return
    import logging

    if (logger := logging.getLogger("graphferry")).hasHandlers():
        getattr(logger, level)("%s", message, stacklevel=2)
