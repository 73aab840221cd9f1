"""Reads IR versions 10 and 11 into a model."""
