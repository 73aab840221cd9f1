"""Writes a lowered graph as an .air file."""
