"""Writes a lowered graph as .xml and .bin files."""
