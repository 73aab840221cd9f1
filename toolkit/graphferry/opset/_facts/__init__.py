"""Infers the types, shapes and known values of nodes."""
