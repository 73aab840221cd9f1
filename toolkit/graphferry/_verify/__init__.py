"""Runs a model and its conversion on the same inputs, and compares what they give."""
