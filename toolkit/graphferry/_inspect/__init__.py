"""Describes a model without converting it."""
