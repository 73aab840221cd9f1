"""Finds what exporters spell out in many nodes, and puts the standard op in its place."""
