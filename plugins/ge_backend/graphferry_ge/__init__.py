"""Writes and reads GraphEngine's .air files. The public API is in `graphferry_ge.opdesc`."""
