"""Rewrites from graph to graph."""

from graphferry.passes._fold import fold, simplify
from graphferry.passes._prune import prune

__all__ = ["fold", "prune", "simplify"]
