"""Patterns in the builder's syntax, and the rewrites that replace what they match."""

from graphferry.errors import Unsupported
from graphferry.rewrite._patterns import Match, Pattern, PatternBuilder, Term
from graphferry.rewrite._rewrites import Rewrites

__all__ = ["Match", "Pattern", "PatternBuilder", "Rewrites", "Term", "Unsupported"]
