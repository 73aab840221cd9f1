"""Rewrites from graph to graph. They are the pipeline's own, and export no names."""
