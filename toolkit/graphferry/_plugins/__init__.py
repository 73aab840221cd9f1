"""Finds and loads plugins, and gathers what they offer."""
