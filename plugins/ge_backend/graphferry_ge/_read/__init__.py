"""Reads .air files into the toolkit's graph."""
