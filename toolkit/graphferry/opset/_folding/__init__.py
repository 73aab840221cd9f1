"""Evaluates nodes whose operands are constant: at once, or piece by piece when they are read."""
